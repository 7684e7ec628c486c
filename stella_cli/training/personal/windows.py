"""A wearer's windows: dividing them, and keeping them apart from the recordings that they came from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stella_cli.data.windows import Windows
from stella_cli.runtime.knowledge import UNREADABLE_NPZ
from stella_cli.workspace import damaged

CONTEXT_SHARE, HELD_BACK_SHARE = 0.2, 0.16  # of what is not for testing: 10% and 8% of all, in the paper's split
_ARRAYS = ("samples", "length", "starts", "labels", "subjects", "stretches")


@dataclass(frozen=True)
class Split:
    """Indices of windows that share no sample. `held_back` is the end of the tuning share, and is never tuned on."""

    context: np.ndarray
    tuning: np.ndarray
    held_back: np.ndarray
    test: np.ndarray

    @property
    def learnt(self) -> np.ndarray:
        return np.union1d(self.context, self.tuning)


def split(labels: np.ndarray, test_share: float, seed: int | None = None, share: float = 1.0) -> Split:
    """Within each activity: in the order of recording, or at random if there is a seed.

    With `share`, only that much of the context and tuning windows has been recorded so far.
    """
    random, parts = np.random.default_rng(seed), []
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        own = own if seed is None else random.permutation(own)
        known = len(own) - int(test_share * len(own))
        learnt = known - (max(1, round(HELD_BACK_SHARE * known)) if known > 1 else 0)
        so_far = max(1, round(share * learnt))
        context = max(1, round(share * CONTEXT_SHARE * known))
        parts.append((own[:context], own[context:so_far], own[learnt:known], own[known:]))
    return Split(*(np.sort(np.concatenate(part)) for part in zip(*parts, strict=True)))


def packed(*parts: Windows) -> Windows:
    """A copy of these windows' samples and of no others. A stretch becomes a run of touching windows of one label,
    so that no crop or time warp can reach a sample of another part of the split."""
    pieces, rows, stretches, length = [], 0, 0, parts[0].length
    for part in filter(len, parts):
        part = part.subset(np.argsort(part.starts))
        steps = np.diff(part.starts)
        apart = (steps > length) | (np.diff(part.labels) != 0) | (np.diff(part.stretches) != 0)
        sizes = np.append(np.minimum(steps, length), length)
        starts = sizes.cumsum() - sizes
        samples = part.samples[np.repeat(part.starts - starts, sizes) + np.arange(sizes.sum())]
        numbers = np.append(0, apart.cumsum())
        pieces.append((samples, starts + rows, part.labels, part.subjects, numbers + stretches))
        rows, stretches = rows + len(samples), stretches + numbers[-1] + 1
    samples, starts, labels, subjects, numbers = map(np.concatenate, zip(*pieces, strict=True))
    return Windows(samples, length, starts, labels, subjects, numbers)


def cropped(windows: Windows, per_window: int = 10) -> Windows:
    """The same samples as overlapping windows."""
    own = packed(windows)
    first = np.flatnonzero(np.diff(own.stretches, prepend=-1))
    last, step = np.append(first[1:], len(own)) - 1, max(1, own.length // per_window)
    starts = [np.arange(own.starts[a], own.starts[b] + 1, step) for a, b in zip(first, last, strict=True)]
    like = own.subset(np.repeat(first, [len(crops) for crops in starts]))
    return Windows(own.samples, own.length, np.concatenate(starts), like.labels, like.subjects, like.stretches)


def digests(windows: Windows) -> list[str]:
    return [
        hashlib.sha256(windows.samples[start : start + windows.length].data).hexdigest() for start in windows.starts
    ]


def accumulated(earlier: Windows, new: Windows) -> Windows:
    """The earlier windows, then the new. One that is given again counts once, with its new label."""
    again = np.isin(digests(earlier), digests(new))
    return packed(earlier.subset(~again), new)


def sample_by_label(windows: Windows, each: int, labels: np.ndarray) -> Windows:
    """Up to `each` evenly spaced windows of each of these labels."""
    chosen = [np.flatnonzero(windows.labels == label) for label in labels]
    spaced = [own[:: max(1, -(-len(own) // each))] for own in chosen]
    return windows.subset(np.sort(np.concatenate([np.empty(0, np.int64), *spaced])))


def save(path: Path, windows: Windows) -> None:
    own = packed(windows)
    np.savez(path, **{name: getattr(own, name) for name in _ARRAYS})


def load(path: Path) -> Windows:
    try:
        with path.open("rb") as handle, np.load(handle) as file:
            samples, length, *columns = (file[name] for name in _ARRAYS)
    except UNREADABLE_NPZ as error:
        raise damaged(path) from error
    return Windows(samples, int(length), *columns)
