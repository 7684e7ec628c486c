"""`evaluate --stream`: the bundle that a run or bundle stands for, and the labelled timelines to play to it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from stella_cli.artifacts import BUNDLES, find_bundle
from stella_cli.compiling.compiler import Compiler
from stella_cli.compiling.schemes import Request
from stella_cli.config.data import DataSpec
from stella_cli.config.strict import shipped
from stella_cli.config.target import load_target
from stella_cli.data.corpus import Bouts, Corpus, load_corpus
from stella_cli.data.cutting import spans
from stella_cli.data.prepare import Signature, windows_for
from stella_cli.data.recording import UNLABELLED, same_text
from stella_cli.data.windows import Windows
from stella_cli.progress import log
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.channels import listed
from stella_cli.runtime.decisions import Rules
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.stream import Stream
from stella_cli.training.evaluation import names_a_run
from stella_cli.training.runs import Run, find_run, run_behind
from stella_cli.training.stream_scores import Timeline, stream_scores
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
    timelines, left_out = _timelines(workspace, bundle, labels, run, data)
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


def _timelines(
    workspace: Workspace, bundle: Bundle, labels: list[str], run: Run | None, data: DataSpec | None
) -> tuple[list[Timeline], list[str]]:
    """All of `data`, or else the test split and its subjects' left-out activities; and the names of those."""
    if data is not None:
        corpus, names = _with_left_out(workspace, bundle, labels, run.reading(data) if run else data)
        return _played(corpus, corpus.bouts, names), names[len(labels) :]
    assert run is not None
    test, spec = run.data(workspace).test, run.profile.data
    if run.is_personal:
        rows = np.full(len(test.samples), UNLABELLED)
        rows[test.starts[:, None] + np.arange(test.length)] = test.labels[:, None]
        return _cut(test, rows), []
    dropped = [name for name in run.signature.labels if name not in labels]
    rows = _row_labels(load_corpus(spec, run.profile.window.rate, workspace), labels + dropped)
    if all(spec.labels.values()):
        return _cut(test, rows), dropped
    corpus, names = _with_left_out(workspace, bundle, labels + dropped, spec)
    extra = names[len(labels + dropped) :]
    theirs = np.isin(corpus.bouts.labels, [corpus.labels.index(name) for name in extra])
    bouts = corpus.bouts[theirs & np.isin(corpus.subjects_of(corpus.bouts), test.subjects)]
    left_out = dropped + [corpus.labels[label] for label in np.unique(bouts.labels)]
    return _cut(test, rows) + _played(corpus, bouts, names), left_out


def _with_left_out(workspace: Workspace, bundle: Bundle, labels: list[str], spec: DataSpec) -> tuple[Corpus, list[str]]:
    """The recordings in the model's units, even of activities that the profile drops, whose names follow `labels`."""
    manifest = bundle.manifest
    kept = {raw: name for raw, name in spec.labels.items() if name}
    spec = spec.model_copy(update={"labels": kept, "channels": tuple(manifest.channels)})
    corpus, known = load_corpus(spec, manifest.rate_hz, workspace), set(map(same_text, labels))
    names = labels + [name for name in corpus.labels if same_text(name) not in known]
    own = {name: getattr(manifest, name) for name in Signature.model_fields if name not in ("devices", "labels")}
    converted = windows_for(Signature(**own, labels=tuple(names), devices=()), spec, workspace).samples
    return dataclasses.replace(corpus, samples=converted), names


def _played(corpus: Corpus, bouts: Bouts, names: Sequence[str]) -> list[Timeline]:
    """The unbroken runs of labelled rows among these bouts."""
    bouts, first, last = spans(bouts, labelled_share=1)
    rows, edges = _row_labels(corpus, names), zip(bouts.starts[first], bouts.ends[last], strict=True)
    return [Timeline(corpus.samples[a:b], rows[a:b]) for a, b in edges]


def _row_labels(corpus: Corpus, names: Sequence[str]) -> np.ndarray:
    index = {same_text(name): number for number, name in enumerate(names)}
    numbers = np.array([*(index.get(same_text(name), UNLABELLED) for name in corpus.labels), UNLABELLED], np.int16)
    return np.repeat(numbers[corpus.bouts.labels], corpus.bouts.sizes)


def _cut(windows: Windows, row_labels: np.ndarray) -> list[Timeline]:
    """The unbroken runs of rows that these windows cover."""
    windows = windows.subset(np.argsort(windows.starts))
    apart = (np.diff(windows.starts) > windows.length) | (np.diff(windows.stretches) != 0)
    firsts, ends = windows.starts[np.append(True, apart)], windows.starts[np.append(apart, True)] + windows.length
    return [Timeline(windows.samples[a:b], row_labels[a:b]) for a, b in zip(firsts, ends, strict=True)]
