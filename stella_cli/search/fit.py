"""Choosing or rebuilding a bundle for a target. Loads torch only when something must be built."""

from dataclasses import dataclass
from typing import Any

from stella_cli.artifacts import BUNDLES, RUNS
from stella_cli.compiling.loadable import nearest_schemes
from stella_cli.config.target import Target
from stella_cli.profiling.model_file import ModelFile
from stella_cli.progress import log
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace


@dataclass(frozen=True)
class Fitted:
    bundle: Bundle
    original: Bundle | None = None  # the one that did not suit
    reason: str = ""

    @property
    def facts(self) -> dict[str, Any]:
        """What a command adds to its result."""
        if self.original is None:
            return {}
        return {"substituted_from": str(self.original.folder), "substitution": self.reason}


def bundle_for_target(workspace: Workspace, bundle: Bundle, target: Target) -> Fitted:
    """The bundle itself if the target loads it, else the nearest one that it does and that passes the gate."""
    manifest, model = bundle.manifest, ModelFile.open(workspace, bundle)
    try:
        model.check_loads_on(target)
    except InputError as refusal:
        faults = refusal.cause.rpartition("which has: ")[2].removesuffix(".")
        problem = f"{target.name} cannot load the {manifest.scheme} bundle {bundle.folder.name}, which has: {faults}."
    else:
        return Fitted(bundle)
    if not manifest.run or not (workspace.root / RUNS / manifest.run).is_dir():
        raise InputError(
            f"{problem} Its run is not in {workspace.root}, so no other can be built.",
            f"Run `stella quantize --target {target.name}` in the workspace where it was trained.",
        )
    log.info("%s", problem)
    substitute = _nearest(workspace, bundle, target)
    change = f"Using its run as {substitute.manifest.scheme} for {target.name} instead: {substitute.folder.name}."
    log.info("%s", change)
    return Fitted(substitute, bundle, f"{problem} {change}")


def _nearest(workspace: Workspace, bundle: Bundle, target: Target) -> Bundle:
    from stella_cli.compiling.compiler import Compiler, publish
    from stella_cli.compiling.schemes import MAX_DROP, Request
    from stella_cli.training.runs import Run

    manifest = bundle.manifest
    run = Run.open(workspace.root / RUNS / manifest.run)
    compiler, max_drop = Compiler(workspace, run), manifest.quantization.get("max_drop", MAX_DROP)
    for scheme in nearest_schemes(manifest.scheme, target, run.profile.model.uses_llm):
        candidate = compiler.candidate(Request(scheme, max_drop), target)
        if candidate.manifest.quantization["gate_passed"]:
            break
        log.info("As %s it loses more accuracy than the gate allows.", scheme)
    newest = workspace.entries(BUNDLES)[:1]
    substitute = publish(workspace, candidate, manifest.stride_s, run)
    # Asking about one device must not change which bundle the next command picks.
    for folder in newest:
        folder.touch()
    return substitute
