"""Runs and bundles in a workspace: their records, and finding the one that the user means."""

from pathlib import Path

from stella_cli.progress import log
from stella_cli.runtime.bundle import MANIFEST_FILE, MODEL_FILE, Bundle
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace

RUNS = "runs"
BUNDLES = "bundles"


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
