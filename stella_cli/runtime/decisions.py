"""From each window's probabilities to what is reported: smoothed, "unknown" where in doubt, merged into segments."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import Iterable, Iterator, NamedTuple

import numpy as np

from .errors import InputError

UNKNOWN = "unknown"
_LONGEST_SMOOTHING_S = 600


class Prediction(NamedTuple):
    start_s: float  # since the first sample
    end_s: float
    label: str
    confidence: float
    probabilities: np.ndarray  # in the order of the stream's labels
    embedding: np.ndarray | None
    first: bool = False  # of a recording, or after a gap
    scenario: str | None = None


class Segment(NamedTuple):
    start_s: float
    end_s: float
    label: str
    confidence: float  # the mean of its windows'


@dataclass(frozen=True)
class Rules:
    smooth_s: float = 0.0  # probabilities are averaged with those of the windows that ended this recently
    min_confidence: float = 0.0
    reject_unfamiliar: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.smooth_s <= _LONGEST_SMOOTHING_S:
            raise InputError(f"Cannot smooth over {self.smooth_s:g} s.", f"Give 0 to {_LONGEST_SMOOTHING_S} s.")
        if not 0 <= self.min_confidence <= 1:
            raise InputError(f"{self.min_confidence:g} is not a confidence.", "Give a fraction, as in 0.6.")


class Decider:
    """It looks only at the past, so a live stream and a file get the same answers."""

    def __init__(self, rules: Rules, stride_s: float, least_similarity: float) -> None:
        self._min_confidence = rules.min_confidence
        self._least_similarity = least_similarity if rules.reject_unfamiliar else -math.inf
        self._recent: deque[tuple[np.ndarray, float]] = deque(maxlen=1 + int(rules.smooth_s / stride_s + 1e-6))

    def forget(self) -> None:
        self._recent.clear()

    def decide(self, labels: list[str], odds: np.ndarray, similarity: float) -> tuple[str, float, np.ndarray]:
        """The label, its confidence and the probabilities. For "unknown", the confidence is the best label's."""
        self._recent.append((odds, similarity))
        if (count := len(self._recent)) > 1:
            odds = np.add.reduce([past for past, _ in self._recent]) / count
            similarity = sum(past for _, past in self._recent) / count
        best = int(odds.argmax())
        doubtful = odds[best] < self._min_confidence or similarity < self._least_similarity
        return UNKNOWN if doubtful else labels[best], float(odds[best]), odds


class Segments:
    """Merges windows of one label. Segments never overlap: they meet halfway between two windows' centres."""

    def __init__(self) -> None:
        self._open: Segment | None = None
        self._windows = 0

    def push(self, predictions: Iterable[Prediction]) -> list[Segment]:
        """The segments that these predictions end."""
        ended = []
        for new in predictions:
            old, start_s = self._open, new.start_s
            if old and old.label == new.label and not new.first:
                self._windows += 1
                mean = old.confidence + (new.confidence - old.confidence) / self._windows
                self._open = Segment(old.start_s, new.end_s, old.label, mean)
                continue
            if old and not new.first:
                start_s = (old.end_s + new.start_s) / 2
                old = old._replace(end_s=start_s)
            ended += [old] if old else []
            self._open, self._windows = Segment(start_s, new.end_s, new.label, new.confidence), 1
        return ended

    def finish(self) -> list[Segment]:
        last, self._open = self._open, None
        return [last] if last else []


def in_segments(batches: Iterable[list[Prediction]]) -> Iterator[list[Segment]]:
    segments = Segments()
    try:
        yield from map(segments.push, batches)
    except KeyboardInterrupt:  # the usual end of a live stream
        yield segments.finish()
        raise
    yield segments.finish()
