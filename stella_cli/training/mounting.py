"""Noticing that some people wore a device the other way round: upside down, or back to front."""

import numpy as np

from stella_cli.data.prepare import Prepared, Signature
from stella_cli.data.windows import Windows
from stella_cli.progress import log

# No turn, then half a turn about each axis: the ways in which a box fits the same strap.
HALF_TURNS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)
_MOST_WINDOWS, _MOST_SUBJECTS = 4000, 64
_FAR_APART = 1.0  # between unit vectors: 60 degrees
_STEADY = 0.7  # the least that readings add up to, as a share of their sizes, when they are mostly gravity


def turns_to_train(data: Prepared, asked: bool | None) -> list[np.ndarray]:
    """For each device, rows of HALF_TURNS. They cost a point or two of F1 where nobody needs them."""
    if asked is not None:
        return [HALF_TURNS if asked else HALF_TURNS[:1] for _ in data.signature.devices]
    turns = turns_needed(data.signature, data.train, data.validation)
    if any(len(own) > 1 for own in turns):
        log.info("Some subjects wore the sensor the other way round, so training turns it that way too.")
    return turns


def turns_needed(signature: Signature, *parts: Windows) -> list[np.ndarray]:
    parts = tuple(part.subset(slice(None, None, len(part) // _MOST_WINDOWS + 1)) for part in parts)
    _, subjects = np.unique(np.concatenate([part.subjects for part in parts]), return_inverse=True)
    labels = np.concatenate([part.labels for part in parts])
    # A window's middle sample will do, since motion averages out over many windows.
    middles = np.concatenate([part.samples[part.starts + part.length // 2] for part in parts])
    sums = np.zeros((subjects.max() + 1, len(signature.labels), 2, middles.shape[1]))
    np.add.at(sums, (subjects, labels), np.stack([middles, np.abs(middles)], 1))
    sums = sums[:: len(sums) // _MOST_SUBJECTS + 1]
    return [_turns(sums[:, :, 0][..., device[0]], sums[:, :, 1][..., device[0]]) for device in signature.devices]


def _turns(totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Both are [subjects, labels, 3]: the sums of an accelerometer's readings, and of their absolute values.

    Gravity cannot show a turn about itself, so one turn that is seen brings all, unless some would merge two labels.
    """
    length = np.linalg.norm(totals, axis=-1)
    steady = length > _STEADY * np.linalg.norm(sizes, axis=-1)
    down = totals / np.maximum(length, 1e-12)[..., None]
    seen = _between_people(down, steady)
    if not seen:
        return HALF_TURNS[:1]
    harmful = _between_labels(down, steady)
    return HALF_TURNS[[0, *sorted(seen - harmful)[:1]]] if harmful else HALF_TURNS


def _between_people(down: np.ndarray, steady: np.ndarray) -> set[int]:
    """The turns after which two people, far apart in the same activities, feel gravity alike."""
    shared = steady[:, None] & steady
    apart = np.array([(np.linalg.norm(down[:, None] * turn - down, axis=-1) * shared).sum(-1) for turn in HALF_TURNS])
    apart /= np.maximum(shared.sum(-1), 1)
    most_labels = 2 * shared.sum(-1) >= np.maximum(steady.sum(1)[:, None], steady.sum(1))
    return set(apart.argmin(0)[most_labels & (apart[0] > _FAR_APART) & (apart.min(0) < apart[0] / 2)].tolist())


def _between_labels(down: np.ndarray, steady: np.ndarray) -> set[int]:
    """The turns that, for most people, make one posture look like another: lying face up like lying face down."""
    shared = steady[:, :, None] & steady[:, None]
    apart = [np.sqrt(np.maximum(0, 2 - 2 * (down * turn) @ down.swapaxes(1, 2))) for turn in HALF_TURNS]
    merged = [(shared & (apart[0] > _FAR_APART) & (turned < _FAR_APART / 2)).sum(0) for turned in apart]
    return {turn for turn, people in enumerate(merged) if (2 * people > shared.sum(0)).any()}
