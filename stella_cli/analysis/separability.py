"""How far apart two classes lie (section 6.1): the Bhattacharyya distance, and MMD with a permutation test.

Windows of one recording resemble each other, and so do recordings of one person. Shuffling single windows would take
that likeness for a difference between classes. Here the unit is a block, one class's windows in one recording.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist
from scipy.special import gammaln
from sklearn.metrics.pairwise import rbf_kernel

ALPHA = 0.05
_FEWEST_PERMUTATIONS = 1000
_MOST_PERMUTATIONS = 20_000
_PERMUTATIONS_AT_ONCE = 1000
_RIDGE = 1e-6  # of a standardised variance; a constant channel has no inverse without it


@dataclass(frozen=True)
class Gaussian:
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray) -> "Gaussian":
        return cls(points.mean(0), np.cov(points.T) + _RIDGE * np.eye(points.shape[1]))


def bhattacharyya(a: Gaussian, b: Gaussian) -> float:
    shared, shift = (a.covariance + b.covariance) / 2, a.mean - b.mean
    volumes = np.linalg.slogdet(np.array([shared, a.covariance, b.covariance])).logabsdet
    return float(shift @ np.linalg.solve(shared, shift) / 8 + (volumes[0] - volumes[1:].mean()) / 2)


@dataclass(frozen=True)
class Comparison:
    mmd2: float | None  # None where a class lies in one recording
    p: float
    smallest_p: float  # that so few blocks, or so few permutations, could have shown


def kernel_gamma(points: np.ndarray) -> float:
    """The median heuristic, for the kernel exp(-gamma |x - y|^2)."""
    distances = pdist(points[:: len(points) // 1000 + 1], "sqeuclidean")
    return 0.5 / float(np.median(distances[distances > 0])) if distances.any() else 1.0


def permutations_for(pair_count: int) -> int:
    """The paper's 1,000 cannot pass Bonferroni's threshold beyond 50 pairs, however plain the difference."""
    needed = math.ceil(pair_count / ALPHA)
    if needed > _MOST_PERMUTATIONS:
        return _FEWEST_PERMUTATIONS
    return min(max(4 * needed, _FEWEST_PERMUTATIONS), _MOST_PERMUTATIONS)


def compare(
    points: np.ndarray,
    is_first: np.ndarray,
    recordings: np.ndarray,
    subjects: np.ndarray,
    gamma: float,
    permutations: int,
    random: np.random.Generator,
) -> Comparison:
    """Test whether the points where `is_first` holds come from the same distribution as the others."""
    blocks = _Blocks.of(is_first, recordings, subjects)
    similarity = _group_means(_group_means(rbf_kernel(points, gamma=gamma), blocks.of_window).T, blocks.of_window)
    mmd2 = _mmd2(similarity, blocks)

    units, strata = blocks.exchangeable()
    similarity = _group_means(_group_means(similarity, units).T, units)
    np.fill_diagonal(similarity, 0)
    representative = np.unique(units, return_index=True)[1]
    first, strata = blocks.is_first[representative], strata[representative]
    sizes, firsts = np.bincount(strata), np.bincount(strata, first)
    contrast = first - (firsts / sizes)[strata]  # sums to 0 in each stratum, so what a stratum shares cancels
    observed = contrast @ similarity @ contrast

    as_large = 0
    for done in range(0, permutations, _PERMUTATIONS_AT_ONCE):
        keys = random.random((min(_PERMUTATIONS_AT_ONCE, permutations - done), len(strata)))
        shuffled = contrast[np.argsort(strata + keys)]  # units are in order of stratum
        as_large += int((((shuffled @ similarity) * shuffled).sum(1) >= observed - 1e-9).sum())
    arrangements = (gammaln(sizes + 1) - gammaln(firsts + 1) - gammaln(sizes - firsts + 1)).sum()
    mirrored = (2 * firsts == sizes)[(firsts > 0) & (firsts < sizes)].all()  # swapping the classes changes nothing
    smallest_p = min(1.0, max((1 + mirrored) * math.exp(-arrangements), 1 / (permutations + 1)))
    return Comparison(mmd2, float(max((as_large + 1) / (permutations + 1), smallest_p)), float(smallest_p))


@dataclass(frozen=True)
class _Blocks:
    of_window: np.ndarray
    is_first: np.ndarray
    recordings: np.ndarray
    subjects: np.ndarray

    @classmethod
    def of(cls, is_first: np.ndarray, recordings: np.ndarray, subjects: np.ndarray) -> "_Blocks":
        _, one, of_window = np.unique(2 * recordings + is_first, return_index=True, return_inverse=True)
        return cls(of_window, is_first[one], _numbered(recordings[one]), _numbered(subjects[one]))

    def exchangeable(self) -> tuple[np.ndarray, np.ndarray]:
        """Each block's unit and stratum. Labels move between the units of a stratum, and nowhere else.

        A stratum is a recording that has both classes; else a person who has both; else all the people who have
        only one, each of whom is then a single unit.
        """
        count = len(self.is_first)
        paired_recording, paired_subject = self._has_both(self.recordings), self._has_both(self.subjects)
        strata = _numbered(
            np.select([paired_recording, paired_subject], [self.recordings, count + self.subjects], default=-1)
        )
        return _numbered(strata * count + np.where(paired_subject, np.arange(count), self.subjects)), strata

    def _has_both(self, groups: np.ndarray) -> np.ndarray:
        return np.isin(groups, groups[self.is_first]) & np.isin(groups, groups[~self.is_first])


def _mmd2(similarity: np.ndarray, blocks: _Blocks) -> float | None:
    """The unbiased estimate, from windows of different people or else recordings. It may fall a little below zero."""
    a, b = blocks.is_first, ~blocks.is_first
    for groups in (blocks.subjects, blocks.recordings):
        apart = groups[:, None] != groups
        terms = [similarity[apart & np.outer(rows, columns)] for rows, columns in ((a, a), (b, b), (a, b))]
        if all(map(len, terms)):
            return float(terms[0].mean() + terms[1].mean() - 2 * terms[2].mean())
    return None


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _group_means(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sizes = np.bincount(groups)
    weights = csr_array((1 / sizes[groups], (groups, np.arange(len(groups)))), dtype=rows.dtype)
    return (weights @ rows).astype(np.float64)
