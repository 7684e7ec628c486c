"""`evaluate --stream`: the bundle that a run or bundle stands for, scored on labelled timelines."""

import dataclasses
from typing import Any

from stella_cli.artifacts import BUNDLES, find_bundle
from stella_cli.compiling.compiler import Compiler
from stella_cli.compiling.schemes import Request
from stella_cli.config.data import DataSpec
from stella_cli.config.strict import shipped
from stella_cli.config.target import load_target
from stella_cli.data.recording import same_text
from stella_cli.progress import log
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.channels import listed
from stella_cli.runtime.decisions import Rules
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.stream import Stream
from stella_cli.training.evaluation import names_a_run
from stella_cli.training.runs import Run, find_run, run_behind
from stella_cli.training.stream_scores import stream_scores
from stella_cli.training.timelines import timelines_for
from stella_cli.training.train import train
from stella_cli.workspace import Workspace


def evaluate_stream(
    workspace: Workspace,
    reference: str | None,
    data: DataSpec | None,
    rules: Rules,
    stride_s: float | None = None,
    leave_out: str | None = None,
) -> dict[str, Any]:
    """With `leave_out`, the model is trained again without that activity, and then meets it."""
    bundle, run = _bundle_and_run(workspace, reference)
    if run is None and (data is None or leave_out):
        raise InputError(
            f"The bundle's run, {bundle.manifest.run}, is not in this workspace.",
            "Give its --workspace" + ("." if leave_out else ", or recordings with --data."),
        )
    if run and leave_out:
        bundle = _trained_without(workspace, run, bundle, leave_out)
    with Stream(bundle) as plain:
        labels = plain.labels
    timelines, left_out = timelines_for(workspace, bundle, labels, run, data)
    if left_out and bundle.manifest.familiar and not (rules.min_confidence or rules.reject_unfamiliar):
        log.info("The model does not know %s, so --reject-unfamiliar is on.", listed(left_out))
        rules = dataclasses.replace(rules, reject_unfamiliar=True)
    with workspace.machine(), Stream(bundle, stride_s=stride_s, rules=rules, check_scale=False) as stream:
        scores = stream_scores(stream, timelines)
    return {
        "run": bundle.manifest.run,
        "bundle": str(bundle.folder),
        "scheme": bundle.manifest.scheme,
        "data": str(data.path) if data else run and run.record["held_out"],
        "stride_s": stream.stride_s,
        "rules": dataclasses.asdict(rules),
        "left_out": left_out,
        "validation": bundle.manifest.accuracy.get("validation"),
        **scores,
    }


def _bundle_and_run(workspace: Workspace, reference: str | None) -> tuple[Bundle, Run | None]:
    """A run is streamed as its newest bundle, or else as an fp32 file."""
    if reference is not None and not names_a_run(workspace, reference):
        bundle = find_bundle(workspace, reference)
        return bundle, run_behind(workspace, bundle)
    run = find_run(workspace, reference)
    for bundle in workspace.readable(BUNDLES, Bundle.open):
        if bundle.manifest.run == run.id and bundle.manifest.gate_passed:
            return bundle, run
    return Compiler(workspace, run).candidate(Request(), load_target()), run


def _trained_without(workspace: Workspace, run: Run, like: Bundle, label: str) -> Bundle:
    if run.is_personal:
        raise InputError(f"Run {run.id} is personal.", f"Leave an activity out of its parent, {run.record['parent']}.")
    if same_text(label) not in map(same_text, run.signature.labels):
        raise InputError(f"The model has no label {label!r}.", f"Choose from: {listed(run.signature.labels, 40)}.")
    sources = [label, *(raw for raw, name in run.profile.data.labels.items() if same_text(name) == same_text(label))]
    reduced = train(workspace, run.profile.changed({"data.labels": dict.fromkeys(sources, "")}), newest=False)
    target = load_target(like.manifest.target if like.manifest.target in shipped("targets") else None)
    return Compiler(workspace, reduced).candidate(Request(like.manifest.scheme), target)
