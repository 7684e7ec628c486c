"""Cosine search among enrolled windows and the centres of the training data."""

from __future__ import annotations

import contextlib
from typing import Sequence

import numpy as np

from .bundle import REBUILD, Manifest
from .errors import InputError
from .knowledge import label_key

_SHARPNESS = 4  # an activity's share falls with this power of its distance
_PRIOR = 0.2  # added to the model's probability of each enrolled activity, so that neighbours can overrule it
_NEAR = 0.6  # of the distance to any other activity: an enrolled window this near takes half of what they had
_NO_DISTANCE = 1e-3
_DAMAGED = "The manifest's `familiar` does not describe this model's embeddings."
_FAR = 3.0  # further than any two directions


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)).astype(np.float32)


def _centres(manifest: Manifest) -> np.ndarray:
    familiar = manifest.familiar
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
        centres, labels = np.array(familiar["centres"], np.float64), familiar["labels"]
        known = len(labels) == len(centres) and all(label in range(len(manifest.labels)) for label in labels)
        if known and centres.ndim == 2 and (abs(centres) < 1e6).all() and -2 < familiar["least_similarity"] < 2:
            return centres
    raise InputError(_DAMAGED, REBUILD)


class Neighbours:
    """Enrolled activities share out their probability by their nearest neighbours. They take from the others only
    when they are clearly nearer than those others' centres; else one enrolment would be everything's neighbour."""

    def __init__(self, manifest: Manifest, enrolled: Sequence[tuple[str, np.ndarray]]) -> None:
        self.labels = list(manifest.labels)
        index = {label_key(label): number for number, label in enumerate(self.labels)}
        owners: list[int] = []
        for label, embeddings in enrolled:
            if index.setdefault(label_key(label), len(self.labels)) == len(self.labels):
                self.labels.append(label)
            owners += [index[label_key(label)]] * len(embeddings)
        self.entries, count = len(owners), len(self.labels)
        self._enrolled = np.isin(np.arange(count), owners)
        rows = [embeddings for _, embeddings in enrolled]
        rows += [_centres(manifest)] if manifest.familiar else []
        # Rows are sorted into groups: each label's enrolled windows, and then each label's centres.
        groups = np.array(owners + [count + label for label in manifest.familiar.get("labels", ())], np.intp)
        order = groups.argsort(kind="stable")
        self._keys = unit_rows(np.concatenate(rows))[order] if rows else np.empty((0, 0), np.float32)
        self._groups, self._firsts = np.unique(groups[order], return_index=True)

    def consult(self, odds: np.ndarray, embedding: np.ndarray) -> tuple[np.ndarray, float]:
        """The model's probabilities after the vote, and the similarity of the nearest neighbour."""
        if self._keys.shape[1] != len(embedding):
            raise InputError(_DAMAGED, REBUILD)
        length = max(float(embedding @ embedding) ** 0.5, 1e-12)
        similarity = np.maximum.reduceat(self._keys @ embedding, self._firsts) / length
        if not self.entries:
            return odds, float(similarity.max())
        distances = np.full(2 * len(self.labels), _FAR)
        distances[self._groups] = 1 + _NO_DISTANCE - similarity
        own, centres = distances.reshape(2, -1)
        after, enrolled = np.zeros(len(self.labels)), self._enrolled
        after[: len(odds)] = odds
        shares = enrolled * (after + _PRIOR) / np.minimum(own, centres) ** _SHARPNESS
        taken = 1 / (1 + (own.min() / (_NEAR * centres.min(where=~enrolled, initial=_FAR))) ** (2 * _SHARPNESS))
        after *= ~enrolled * (1 - taken)
        return after + shares * ((1 - after.sum()) / shares.sum()), float(similarity.max())
