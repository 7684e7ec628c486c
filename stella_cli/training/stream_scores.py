"""What a wearer would notice of a live stream: false alarms, delays, and activities that the model does not know."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stella_cli import progress
from stella_cli.runtime.decisions import Prediction
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.stream import Stream
from stella_cli.training.metrics import confusion_matrix, headline

_SAID_UNKNOWN = -2


class Timeline(NamedTuple):
    samples: np.ndarray  # [rows, channels] at the model's rate, without a gap
    labels: np.ndarray  # per row: an index into the stream's labels, beyond them if left out, or -1 if unlabelled


@dataclass
class Tally:
    label_count: int
    length: int
    truth: list[int] = field(default_factory=list)  # for each window, the label of most of its rows
    said: list[int] = field(default_factory=list)
    delays: list[int] = field(default_factory=list)  # in rows
    rows: int = 0
    bouts: int = 0
    false_alarms: int = 0

    def add(self, labels: np.ndarray, starts: np.ndarray, said: np.ndarray) -> None:
        ends = starts + self.length
        self.rows += len(labels)
        self.said += said.tolist()
        self.truth += [int(np.bincount(labels[a:b] + 1).argmax()) - 1 for a, b in zip(starts, ends, strict=True)]
        for first, end in _runs(said):
            happened = said[first] in labels[starts[first] : ends[end - 1]]
            self.false_alarms += said[first] != _SAID_UNKNOWN and not happened
        for onset, end in _runs(labels):
            if 0 <= labels[onset] < self.label_count and end - onset >= self.length:
                touching = slice(np.searchsorted(ends, onset, "right"), np.searchsorted(starts, end))
                self.bouts += 1
                self.delays += (ends[touching][said[touching] == labels[onset]][:1] - onset).tolist()

    def scores(self, rate_hz: float) -> dict[str, Any]:
        truth, said, delays = np.array(self.truth), np.array(self.said), np.array(self.delays) / rate_hz
        known, left_out = (truth >= 0) & (truth < self.label_count), truth >= self.label_count
        hours = self.rows / rate_hz / 3600
        return {
            "test": _headline(truth[known], said[known], self.label_count) if known.any() else None,
            "stream": {
                "hours": hours,
                "false_alarms": int(self.false_alarms),
                "false_alarms_per_hour": float(self.false_alarms / hours),
                "bouts": self.bouts,
                "missed_bouts": self.bouts - len(delays),
                "delay_s": {f"p{p}": float(np.percentile(delays, p)) for p in (50, 90)} if len(delays) else None,
                "known_rejected": float(np.mean(said[known] == _SAID_UNKNOWN)) if known.any() else None,
                "left_out_rejected": float(np.mean(said[left_out] == _SAID_UNKNOWN)) if left_out.any() else None,
                "left_out_windows": int(left_out.sum()),
            },
        }


def stream_scores(stream: Stream, timelines: Sequence[Timeline]) -> dict[str, Any]:
    manifest, labels = stream.manifest, stream.labels
    tally = Tally(len(labels), manifest.window_samples)

    def said(prediction: Prediction) -> int:
        best = int(prediction.probabilities.argmax())
        return best if labels[best] == prediction.label else _SAID_UNKNOWN

    with progress.task("Streaming the recordings", len(timelines)) as update:
        for done, timeline in enumerate(timelines):
            stream.restart_clock()
            if predictions := stream.push(timeline.samples) + stream.finish():
                starts = np.array([round(each.start_s * manifest.rate_hz) for each in predictions])
                tally.add(timeline.labels, starts, np.array([said(each) for each in predictions]))
            update(done + 1)
    if not tally.rows:
        raise InputError("No recording is as long as the model's window.", "Give longer ones with --data.")
    return tally.scores(manifest.rate_hz)


def _runs(values: np.ndarray) -> list[tuple[int, int]]:
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return list(itertools.pairwise(edges))


def _headline(truth: np.ndarray, said: np.ndarray, label_count: int) -> dict[str, float]:
    """An answer of "unknown" is a miss, and not a class."""
    return headline(confusion_matrix(truth, np.where(said < 0, label_count, said), label_count + 1)[:label_count])
