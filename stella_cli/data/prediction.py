"""Recordings in files, through the general reader, into the stream that a device runs."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data.read import read_recordings
from stella_cli.data.recording import Recording
from stella_cli.runtime.decisions import Prediction
from stella_cli.runtime.lines import assumed_rate
from stella_cli.runtime.output import records
from stella_cli.runtime.stream import Stream

Feed = Callable[[Stream, Recording], Iterator[list[Prediction]]]
_TICK_S = 0.05
_LONGEST_PAUSE_S = 1.0  # a replay does not sit out a gap


def recordings_for(stream: Stream, spec: DataSpec, labelled: bool = False) -> list[Recording]:
    _, recordings = read_recordings(spec.changed({"channels": stream.manifest.channels}), labelled)
    if any(recording.times is None and recording.rate_hz is None for recording in recordings):
        assumed_rate(stream, str(spec.path))
    return recordings


def at_once(stream: Stream, recording: Recording) -> Iterator[list[Prediction]]:
    yield stream.push(recording.values, recording.times) + stream.finish()


def predict_files(
    stream: Stream, spec: DataSpec, segments: bool = False, feed: Feed = at_once
) -> Iterator[list[dict[str, Any]]]:
    """One file is one timeline, as on a pipe. Where there are several, each row also names its recording."""
    recordings = recordings_for(stream, spec)
    named = len({recording.files for recording in recordings}) > 1
    for recording in recordings:
        if named:
            stream.restart_clock()
        stream.expect(recording.channels, recording.units, recording.rate_hz, recording.name)
        for rows in records(feed(stream, recording), segments):
            yield [row | {"recording": recording.name} for row in rows] if named else rows


class Replay:
    """A feed that pushes samples when a sensor would have given them, and tells `show` each prediction and the share
    of the recording's time that went on computing."""

    def __init__(self, speed: float, show: Callable[[Prediction, float], None]) -> None:
        self.speed, self.show = speed, show

    def __call__(self, stream: Stream, recording: Recording) -> Iterator[list[Prediction]]:
        times = recording.times
        if times is None:
            steps = np.full(len(recording.values), 1 / (recording.rate_hz or stream.manifest.rate_hz))
        else:
            steps = np.nan_to_num(np.diff(times, prepend=times[:1])).clip(0, _LONGEST_PAUSE_S)
        due_s, began, sent, busy_s = steps.cumsum(), time.monotonic(), 0, 0.0
        while sent < len(due_s):
            end = int(np.searchsorted(due_s, due_s[sent] + _TICK_S * self.speed, side="right"))
            time.sleep(max(0, began + due_s[end - 1] / self.speed - time.monotonic()))
            pushed = time.monotonic()
            predictions = stream.push(recording.values[sent:end], None if times is None else times[sent:end])
            sent, busy_s = end, busy_s + time.monotonic() - pushed
            for prediction in predictions:
                self.show(prediction, busy_s / (len(predictions) * stream.stride_s))
            busy_s = 0.0 if predictions else busy_s
            yield predictions
        yield stream.finish()
