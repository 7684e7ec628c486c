"""How alike two wordings are: the cosine between their TF-IDF vectors of character trigrams."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
from scipy.sparse import csr_array

_CELLS_AT_ONCE = 10_000_000
_SET_ASIDE = 0.5  # of the least cosine: how long the commonest part of a vector may be, which a first pass leaves out
_ROUNDING = 1e-4


def trigram_vectors(wordings: list[str]) -> csr_array:
    """Unit rows, with the commonest trigram first. They are scikit-learn's for `char_wb`, in a fraction of its time,
    since each word is cut up only once."""
    in_wordings, words = _counts(map(str.split, wordings))
    in_words, _ = _counts([f" {word} "[start : start + 3] for start in range(len(word))] for word in words)
    counts = in_wordings @ in_words
    holders = np.bincount(counts.indices, minlength=counts.shape[1])
    weights = counts.data * (np.log((1 + len(wordings)) / (1 + holders)) + 1).astype(np.float32)[counts.indices]
    weights /= np.repeat(np.sqrt(np.add.reduceat(weights**2, counts.indptr[:-1])), np.diff(counts.indptr))
    ranks = np.argsort(np.argsort(-holders, kind="stable")).astype(counts.indices.dtype)
    vectors = csr_array((weights, ranks[counts.indices], counts.indptr), counts.shape)
    vectors.sort_indices()
    return vectors


def _counts(rows: Iterable[list[str]]) -> tuple[csr_array, list[str]]:
    """How often each text occurs in each row, and the texts."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    columns: list[int] = []
    edges = [0]
    for row in rows:
        columns += map(numbers.__getitem__, row)
        edges.append(len(columns))
    parts = np.ones(len(columns), np.float32), np.array(columns, np.int32), np.array(edges, np.int32)
    return csr_array(parts), list(numbers)


def most_alike(vectors: csr_array, members: list[int], sources: list[int], least: float) -> Iterator[tuple[int, int]]:
    """Each member that has another row among `sources` with a cosine of `least` or more, and the closest such.

    Common trigrams link every pair and weigh little. The product over the others is sparse, and it shows which few
    pairs could still reach `least`.
    """
    known, size = vectors[sources].T.tocsr(), _CELLS_AT_ONCE // len(sources) + 1
    for batch in np.split(np.array(members), range(size, len(members), size)):
        rare = vectors[batch]
        squares = np.square(rare.data, dtype=np.float64).cumsum()
        squares -= np.repeat(np.append(0, squares)[rare.indptr[:-1]], np.diff(rare.indptr))
        rare.data[squares < (_SET_ASIDE * least) ** 2] = 0
        rare.eliminate_zeros()
        length = np.sqrt(np.add.reduceat(rare.data**2, rare.indptr[:-1])).clip(max=1)
        # Angles obey the triangle inequality: a match is within both of these of the rare part.
        needed = length * np.cos(np.arccos(least) + np.arccos(length)) - _ROUNDING
        partial = rare @ known
        likely = np.flatnonzero(partial.data >= np.repeat(needed.astype(np.float32), np.diff(partial.indptr)))
        rows = batch[np.searchsorted(partial.indptr, likely, side="right") - 1]
        others = np.array(sources)[partial.indices[likely]]
        cosines = (vectors[rows] * vectors[others]).sum(axis=1) * (rows != others)
        close = np.flatnonzero(cosines >= least)
        close = close[np.lexsort((others[close], -cosines[close]))]
        best = close[np.unique(rows[close], return_index=True)[1]]
        yield from zip(rows[best].tolist(), others[best].tolist(), strict=True)
