"""The per-window ceiling (appendix C): five nearest neighbours on window statistics, with grouped folds."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

NEIGHBOURS = 5
_FOLDS = 5
_NEARER = 1e-3  # a tied vote goes to the nearer neighbour


@dataclass(frozen=True)
class Votes:
    """A classifier's held-out evidence for each label. Adding its columns merges labels."""

    truth: np.ndarray  # [windows]
    weights: np.ndarray  # [windows, labels]

    def confusion(self, groups: list[list[int]]) -> np.ndarray:
        """Rows are true groups of labels; columns are predicted ones."""
        members = np.zeros((self.weights.shape[1], len(groups)))
        for number, group in enumerate(groups):
            members[group, number] = 1
        cells = members.argmax(1)[self.truth] * len(groups) + (self.weights @ members).argmax(1)
        return np.bincount(cells, minlength=len(groups) ** 2).reshape(len(groups), len(groups))


@dataclass(frozen=True)
class Ceiling:
    votes: Votes
    grouped_by: str  # "subject", "recording" or "time"
    folds: int


def f1_scores(confusion: np.ndarray) -> np.ndarray:
    """Per label; NaN where a label neither occurs nor is predicted."""
    involved = confusion.sum(0) + confusion.sum(1)
    return 2 * np.diag(confusion) / np.where(involved, involved, np.nan)


def knn_ceiling(
    features: np.ndarray, labels: np.ndarray, label_count: int, subjects: np.ndarray, recordings: np.ndarray
) -> Ceiling | None:
    """None if the windows are too few for any folds. They come in order of time."""
    for grouped_by, names in (("subject", subjects), ("recording", recordings), ("time", _fifths(labels))):  # noqa: B007
        groups = np.unique(names, return_inverse=True)[1]
        spread = np.bincount(np.unique(groups * label_count + labels) % label_count, minlength=label_count)
        if (spread > 1).sum() > max(1, label_count / 2):
            break
    else:
        return None
    scored = spread[labels] > 1  # no fold could both learn and test a label of a single group
    features, labels, groups = features[scored], labels[scored], groups[scored]
    folds = int(min(_FOLDS, spread.max()))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a label with fewer windows than folds
        splits = [split for split in StratifiedGroupKFold(folds).split(features, labels, groups) if len(split[1])]
    weights = np.zeros((len(labels), label_count))
    for known, held in splits:
        scaled = StandardScaler().fit(features[known]).transform(features).astype(np.float32)
        search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(known)), algorithm="brute").fit(scaled[known])
        for rank, neighbours in enumerate(search.kneighbors(scaled[held], return_distance=False).T):
            weights[held, labels[known[neighbours]]] += 1 + _NEARER / 2**rank
    return Ceiling(Votes(labels, weights), grouped_by, len(splits))


def _fifths(labels: np.ndarray) -> np.ndarray:
    """Which unbroken fifth of its label's time each window lies in."""
    parts = np.zeros_like(labels)
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        parts[labels == label] = np.arange(count) * _FOLDS // count
    return parts
