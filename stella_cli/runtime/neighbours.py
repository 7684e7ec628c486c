"""Cosine search among enrolled windows and the centres of the training data."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from .bundle import Manifest
from .knowledge import label_key

_K = 9
_TEMPERATURE = 0.02  # a neighbour this much less similar counts 1/e as much
_VOTE_SHARE = 0.8  # enough for a new activity to overrule a confident model


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)).astype(np.float32)


class Neighbours:
    """The centres of activities that were not enrolled compete with the enrolled windows, and vote as the model does.
    Otherwise one enrolled activity would be everything's nearest neighbour."""

    def __init__(self, manifest: Manifest, enrolled: Sequence[tuple[str, np.ndarray]]) -> None:
        self.labels = list(manifest.labels)
        index = {label_key(label): number for number, label in enumerate(self.labels)}
        voters: list[int] = []
        for label, embeddings in enrolled:
            if index.setdefault(label_key(label), len(self.labels)) == len(self.labels):
                self.labels.append(label)
            voters += [index[label_key(label)]] * len(embeddings)
        self.enrolled = len(voters)
        own, self._model = set(voters), len(self.labels)
        voters += [label if label in own else self._model for label in manifest.familiar.get("labels", ())]
        rows = [embeddings for _, embeddings in enrolled]
        rows += [np.array(manifest.familiar["centres"])] if manifest.familiar else []
        self._keys = unit_rows(np.concatenate(rows)) if rows else np.empty((0, 0), np.float32)
        self._voters = np.array(voters, np.intp)

    def consult(self, odds: np.ndarray, embedding: np.ndarray) -> tuple[np.ndarray, float]:
        """The model's probabilities after the vote, and the similarity of the nearest neighbour."""
        similarity = self._keys @ (embedding / np.float32(max(float(embedding @ embedding) ** 0.5, 1e-12)))
        best = float(similarity.max())
        if not self.enrolled:
            return odds, best
        nearest = similarity.argpartition(-min(_K, len(similarity)))[-_K:]
        weights = np.exp((similarity[nearest] - best) / _TEMPERATURE, dtype=np.float64)
        vote = np.bincount(self._voters[nearest], weights * (_VOTE_SHARE / weights.sum()), self._model + 1)
        vote[: len(odds)] += odds * (1 - _VOTE_SHARE + vote[-1])
        return vote[:-1], best
