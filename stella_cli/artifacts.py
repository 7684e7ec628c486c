"""Runs and bundles in a workspace: their records, and finding the one that the user means."""

from pathlib import Path
from typing import Any

from stella_cli.progress import log
from stella_cli.runtime.bundle import MANIFEST_FILE, MODEL_FILE, Bundle, is_id
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import FORMAT_VERSION, Workspace, damaged, read_json

RUNS = "runs"
BUNDLES = "bundles"
CANDIDATES = "cache/candidates"
RECORD_FILE = "run.json"
PROFILE_FILE = "profile.json"  # apart from the record, since the stride and the data's path can change later
_RECORD_KEYS = ("id", "parent", "profile", "model", "data", "signature", "weights_sha256", "validation", "created")


def read_record(run_folder: Path) -> dict[str, Any]:
    path = run_folder / RECORD_FILE
    record = read_json(path, _RECORD_KEYS, FORMAT_VERSION)
    if not (is_id(record["id"]) and is_id(record["parent"] or "")):
        raise damaged(path, " (its id or its parent is not a run's id)")
    return record


def find_bundle(workspace: Workspace, reference: str | None = None) -> Bundle:
    """A bundle by path, id or the start of an id; by default the newest that passed its accuracy gate."""
    if reference is not None:
        path = Path(reference)
        if path.name in (MODEL_FILE, MANIFEST_FILE) and path.is_file():
            return Bundle.open(path.parent)
        return Bundle.open(path if path.exists() else find_entry(workspace, BUNDLES, reference))
    for folder in workspace.entries(BUNDLES):
        bundle = Bundle.open(folder)
        if bundle.manifest.gate_passed:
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
    """Every run and bundle, newest first."""
    return {
        "workspace": str(workspace.root),
        RUNS: list(workspace.readable(RUNS, _run_row)),
        BUNDLES: list(workspace.readable(BUNDLES, _bundle_row)),
    }


def _run_row(folder: Path) -> dict[str, Any]:
    record = read_record(folder)
    window_s = record["signature"]["window_samples"] / record["signature"]["rate_hz"]
    row = {"run": record["id"], "window_s": window_s, "model": record["model"] + ", personal" * ("personal" in record)}
    recordings = read_json(folder / PROFILE_FILE, ["data"])["data"].get("path")
    row["recordings"] = recordings and Path(recordings).name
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
        "gate_passed": manifest.gate_passed,
    }
