"""Finding recordings that are copies of each other, whole or trimmed: in two splits, they would inflate the score."""

import functools
import hashlib
import itertools
from collections import Counter

import numpy as np

from stella_cli.data.recording import Recording

_PASSAGE_ROWS = 16
_ONE_IN = 32
_CHUNK_ROWS = 1 << 18
_MOST_PASSAGES = 2000


def find_copies(recordings: list[Recording]) -> list[tuple[int, int]]:
    """Pairs of (the longer, its copy), as indices: half or more of the copy's passages are in the other too."""
    holders: dict[int, list[int]] = {}
    counts = []
    for number, recording in enumerate(recordings):
        passages = _passages(recording.values)
        counts.append(len(passages))
        for passage in passages:
            holders.setdefault(passage, []).append(number)
    shared: Counter[tuple[int, int]] = Counter()
    for numbers in holders.values():
        if len(numbers) > 1:
            numbers.sort(key=lambda number: -len(recordings[number].values))
            shared.update(itertools.combinations(numbers, 2) if len(numbers) < 30 else itertools.pairwise(numbers))
    return sorted(pair for pair, count in shared.items() if count >= counts[pair[1]] / 2)


@functools.cache
def _weights(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 62, size=count, dtype=np.uint64) * 2 + 1


def _passages(values: np.ndarray) -> set[int]:
    """Hashes of short runs of rows. Where they start depends on the values, so a trimmed copy has the same ones."""
    found = [np.empty(0, dtype=np.uint64)]
    weights = _weights(_PASSAGE_ROWS * values.shape[1])
    one_in = _ONE_IN * _ONE_IN if len(values) > _CHUNK_ROWS else _ONE_IN  # the rarer starts are among the commoner
    for first in range(0, len(values), _CHUNK_ROWS):
        bits = np.ascontiguousarray(values[first : first + _CHUNK_ROWS]).view(np.uint32)
        mixed = (bits[:-_PASSAGE_ROWS, 0] ^ (bits[1 : 1 - _PASSAGE_ROWS, -1] >> 7)) * np.uint32(2654435761)
        starts = np.flatnonzero(mixed < (1 << 32) // one_in)[:_MOST_PASSAGES]
        rows = bits[starts[:, None] + np.arange(_PASSAGE_ROWS)]
        lively = (rows[:, 1:] != rows[:, :-1]).mean(axis=(1, 2)) > 0.6  # still sensors repeat each other by chance
        found.append(rows[lively].reshape(-1, len(weights)).astype(np.uint64) @ weights)
    passages = set(np.concatenate(found).tolist())
    if len(passages) < 3 and len(values) >= _PASSAGE_ROWS and (values != values[0]).any():
        return {int.from_bytes(hashlib.sha256(np.ascontiguousarray(values).data).digest()[:8])}
    return passages
