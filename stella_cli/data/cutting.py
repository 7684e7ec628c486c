"""Cutting bouts into windows."""

import numpy as np

from stella_cli.data.corpus import Bouts, Corpus
from stella_cli.data.recording import UNLABELLED
from stella_cli.data.windows import Context, Windows


def spans(bouts: Bouts, labelled_share: float) -> tuple[Bouts, np.ndarray, np.ndarray]:
    """The bouts that windows may cover, and the first and last bout of each unbroken run of them."""
    if labelled_share == 1:
        bouts = bouts[bouts.labels != UNLABELLED]
    breaks = (bouts.starts[1:] != bouts.ends[:-1]) | (np.diff(bouts.stretches) != 0)
    edge = np.ones(min(1, len(bouts)), dtype=bool)
    return bouts, np.flatnonzero(np.append(edge, breaks)), np.flatnonzero(np.append(breaks, edge))


def cut(corpus: Corpus, bouts: Bouts, length: int, step: int, labelled_share: float = 1.0) -> Windows:
    owned = bouts
    bouts, first, last = spans(bouts, labelled_share)
    counts = np.maximum(0, (bouts.ends[last] - bouts.starts[first] - length) // step + 1)
    starts = np.repeat(bouts.starts[first] - step * (counts.cumsum() - counts), counts) + step * np.arange(counts.sum())
    home = np.searchsorted(bouts.ends, starts, side="right")
    labels = bouts.labels[home]
    mixed = np.flatnonzero(starts + length > bouts.ends[home])
    if len(mixed):
        labels[mixed] = _commonest(bouts, starts[mixed], length, labelled_share)
    subjects, context = corpus.subjects_of(bouts)[home], _context(corpus, owned, starts, length)
    windows = Windows(corpus.samples, length, starts, labels, subjects, bouts.stretches[home], context)
    return windows.subset(labels != UNLABELLED) if (labels == UNLABELLED).any() else windows


def _context(corpus: Corpus, bouts: Bouts, starts: np.ndarray, length: int) -> Context:
    _, first, last = spans(bouts, 0)
    span = np.searchsorted(bouts.ends[last], starts, side="right")
    # Only this split's own, or a scenario of test videos alone would shape the model.
    scenarios = sorted({corpus.recordings[number].scenario for number in np.unique(bouts.recordings)} - {""})
    numbers = np.array([scenarios.index(r.scenario) if r.scenario in scenarios else -1 for r in corpus.recordings])
    # A window is as sure as the labelled bout nearest to its middle.
    labelled = bouts[bouts.labels != UNLABELLED]
    nearest = np.searchsorted((labelled.ends[:-1] + labelled.starts[1:]) / 2, starts + length / 2)
    confidence = 1 - np.append(labelled.doubts, 0)[nearest] / 100
    return Context(
        bouts.starts[first][span],
        bouts.ends[last][span],
        confidence,
        numbers[bouts.recordings[first][span]],
        tuple(scenarios),
    )


def _commonest(bouts: Bouts, starts: np.ndarray, length: int, labelled_share: float) -> np.ndarray:
    best, most, labelled = np.full(len(starts), UNLABELLED), np.zeros(len(starts)), np.zeros(len(starts))
    for label in np.unique(bouts.labels[bouts.labels != UNLABELLED]):
        own = bouts[bouts.labels == label]
        edges = np.column_stack([own.starts, own.ends]).ravel()
        so_far = np.column_stack([own.sizes.cumsum() - own.sizes, own.sizes.cumsum()]).ravel()
        rows = np.interp(starts + length, edges, so_far) - np.interp(starts, edges, so_far)
        best[rows > most] = label
        most = np.maximum(most, rows)
        labelled += rows
    return np.where(labelled >= labelled_share * length, best, UNLABELLED)
