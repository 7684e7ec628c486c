"""Labelled recordings as the unbroken timelines that a stream would meet."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data.corpus import Bouts, Corpus, load_corpus
from stella_cli.data.cutting import spans
from stella_cli.data.prepare import corpus_of, windows_for
from stella_cli.data.recording import UNLABELLED, same_text
from stella_cli.data.windows import Windows
from stella_cli.runtime.bundle import Bundle
from stella_cli.training.evaluation import bundle_signature
from stella_cli.training.runs import Run
from stella_cli.training.stream_scores import Timeline
from stella_cli.workspace import Workspace


def timelines_for(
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
    rows = _row_labels(corpus_of(run.profile, workspace), labels + dropped)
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
    converted = windows_for(
        bundle_signature(bundle).model_copy(update={"labels": tuple(names)}), spec, workspace
    ).samples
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
