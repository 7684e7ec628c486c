"""Runs and bundles in a workspace: their records, and finding the one that the user means."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stella_cli.progress import log
from stella_cli.runtime.bundle import MANIFEST_FILE, MODEL_FILE, Bundle
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, read_json, require_known_format

RUNS = "runs"
BUNDLES = "bundles"
CANDIDATES = "cache/candidates"
RECORD_FILE = "run.json"
_RECORD_KEYS = ("id", "parent", "profile", "model", "data", "signature", "weights_sha256", "validation", "created")


def read_record(run_folder: Path) -> dict[str, Any]:
    path = run_folder / RECORD_FILE
    require_known_format(path, read_json(path, ["format"]))
    return read_json(path, _RECORD_KEYS)


def find_bundle(workspace: Workspace, reference: str | None = None) -> Bundle:
    """A bundle by path, id or the start of an id; by default the newest that passed its accuracy gate."""
    if reference is not None:
        path = Path(reference)
        if path.name in (MODEL_FILE, MANIFEST_FILE) and path.is_file():
            return Bundle.open(path.parent)
        return Bundle.open(path if path.exists() else find_entry(workspace, BUNDLES, reference))
    for folder in workspace.entries(BUNDLES):
        bundle = Bundle.open(folder)
        if bundle.manifest.quantization.get("gate_passed", True):
            log.info("Using the newest bundle, %s (%s).", folder.name, bundle.manifest.scheme)
            return bundle
    raise InputError(f"There is no usable bundle in {workspace.root}.", "Run `stella train`, then `stella quantize`.")


def find_entry(workspace: Workspace, kind: str, reference: str) -> Path:
    matches = [folder for folder in workspace.entries(kind) if folder.name.startswith(reference)]
    if len(matches) != 1:
        problem = f"matches {len(matches)} {kind}" if matches else f"is neither a folder nor one of the {kind}"
        raise InputError(f"{reference!r} {problem} in {workspace.root}.", "`stella runs` lists runs and bundles.")
    return matches[0]


def inventory(workspace: Workspace) -> dict[str, Any]:
    """Every run and bundle, newest first. A damaged one is named in a warning and does not hide the rest."""

    def rows(kind: str, row: Callable[[Path], dict[str, Any]]) -> list[dict[str, Any]]:
        found = []
        for folder in workspace.entries(kind):
            try:
                found.append(row(folder))
            except InputError as error:
                log.warning("%s", error.cause)
        return found

    return {"workspace": str(workspace.root), RUNS: rows(RUNS, _run_row), BUNDLES: rows(BUNDLES, _bundle_row)}


def _run_row(folder: Path) -> dict[str, Any]:
    record = read_record(folder)
    window_s = record["signature"]["window_samples"] / record["signature"]["rate_hz"]
    row = {"run": record["id"], "window_s": window_s, "model": record["model"] + ", personal" * ("personal" in record)}
    return row | {key: record[key] for key in ("profile", "parent", "validation", "created")}


def _bundle_row(folder: Path) -> dict[str, Any]:
    bundle = Bundle.open(folder)
    manifest = bundle.manifest
    return {
        "id": folder.name,
        "bundle": str(folder),
        "run": manifest.run,
        "scheme": manifest.scheme,
        "target": manifest.target,
        "size_bytes": bundle.size_bytes,
        "validation": manifest.accuracy.get("validation"),
        "gate_passed": manifest.quantization.get("gate_passed", True),
    }
