"""Choosing or rebuilding a bundle for a target. Loads torch only when something must be built."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stella_cli.compiling.compiler import Compiler, publish
from stella_cli.compiling.loadable import nearest_schemes
from stella_cli.compiling.schemes import MAX_DROP, Request
from stella_cli.config.target import Target
from stella_cli.profiling.model_file import ModelFile
from stella_cli.progress import log
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.errors import InputError
from stella_cli.training.runs import Run, run_behind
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
    faults = ModelFile.open(workspace, bundle).faults_on(target)
    if not faults:
        return Fitted(bundle)
    problem = f"{target.name} cannot load {named(bundle)}, which has: {', '.join(faults)}."
    uses_llm = run_of(workspace, bundle, problem).profile.model.uses_llm
    return substitute(workspace, bundle, target, nearest_schemes(bundle.manifest.scheme, target, uses_llm), problem)


def substitute(workspace: Workspace, bundle: Bundle, target: Target, schemes: Sequence[str], problem: str) -> Fitted:
    """The bundle's run in the first of `schemes` that passes the gate. The last is fp32, which always does."""
    manifest, run = bundle.manifest, run_of(workspace, bundle, problem)
    log.info("%s", problem)
    compiler, max_drop = Compiler(workspace, run), manifest.quantization.get("max_drop", MAX_DROP)
    for scheme in schemes:
        candidate = compiler.candidate(Request(scheme, max_drop), target)
        if candidate.manifest.quantization["gate_passed"]:
            break
        log.info("As %s it loses more accuracy than the gate allows.", scheme)
    # Asking about one device must not change what the next command picks.
    built = publish(workspace, candidate, manifest.stride_s, run, newest=False)
    change = f"Using {named(built)} instead, built from the same run for {target.name}."
    log.info("%s", change)
    return Fitted(built, bundle, f"{problem} {change}")


def run_of(workspace: Workspace, bundle: Bundle, problem: str) -> Run:
    """The run that a bundle was built from; `problem` says why it is needed."""
    if bundle.manifest.model.get("random_weights"):
        raise InputError(f"{problem} It has random weights.", "Time another with `stella profile --random-weights`.")
    if (run := run_behind(workspace, bundle)) is None:
        raise InputError(
            f"{problem} Its run, {bundle.manifest.run}, is not in {workspace.root}.",
            "Give the --workspace where it was trained.",
        )
    return run


def named(bundle: Bundle) -> str:
    return f"the {bundle.manifest.scheme} bundle {bundle.folder.name}"
