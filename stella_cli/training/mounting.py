"""Noticing that some people wore a device the other way round: upside down, or back to front."""

import numpy as np

from stella_cli.data.prepare import Prepared, Signature
from stella_cli.data.windows import Windows
from stella_cli.progress import log

# No turn, then half a turn about each axis: the ways in which a box fits the same strap.
HALF_TURNS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)
_MOST_WINDOWS, _MOST_SUBJECTS = 4000, 64
_FAR_APART = 1.0  # between unit vectors: 60 degrees


def devices_to_reverse(data: Prepared, asked: bool | None) -> tuple[bool, ...]:
    """Half turns cost a point or two of F1 where nobody needs them, and are worth twenty where somebody does."""
    if asked is not None:
        return (asked,) * len(data.signature.devices)
    found = worn_both_ways(data.signature, data.train, data.validation)
    if any(found):
        log.info("Some subjects wore the sensor the other way round, so training turns it that way too.")
    return found


def worn_both_ways(signature: Signature, *parts: Windows) -> tuple[bool, ...]:
    """For each device: do two people feel gravity far apart in the same activities, and alike after a half turn?"""
    parts = tuple(part.subset(slice(None, None, len(part) // _MOST_WINDOWS + 1)) for part in parts)
    _, subjects = np.unique(np.concatenate([part.subjects for part in parts]), return_inverse=True)
    labels = np.concatenate([part.labels for part in parts])
    # A window's middle sample will do, since motion averages out over many windows.
    middles = np.concatenate([part.samples[part.starts + part.length // 2] for part in parts])
    totals = np.zeros((subjects.max() + 1, len(signature.labels), middles.shape[1]))
    np.add.at(totals, (subjects, labels), middles)
    sizes = np.zeros_like(totals)
    np.add.at(sizes, (subjects, labels), np.abs(middles))
    kept = slice(None, None, len(totals) // _MOST_SUBJECTS + 1)
    return tuple(_reversed(totals[kept][..., device[0]], sizes[kept][..., device[0]]) for device in signature.devices)


def _reversed(totals: np.ndarray, sizes: np.ndarray) -> bool:
    """Both are [subjects, labels, 3]: the sums of an accelerometer's readings, and of their absolute values."""
    length = np.linalg.norm(totals, axis=-1)
    steady = length > 0.7 * np.linalg.norm(sizes, axis=-1)  # false without gravity, or without such windows
    down = totals / np.maximum(length, 1e-12)[..., None]
    shared = steady[:, None] & steady
    apart = np.array(
        [(np.linalg.norm(down[:, None] * turn - down, axis=-1) * shared).sum(-1) for turn in HALF_TURNS]
    ) / np.maximum(shared.sum(-1), 1)
    most_labels = 2 * shared.sum(-1) >= np.maximum(steady.sum(1)[:, None], steady.sum(1))
    return bool((most_labels & (apart[0] > _FAR_APART) & (apart.min(0) < apart[0] / 2)).any())
