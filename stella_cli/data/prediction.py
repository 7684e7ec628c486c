"""Predictions for recordings in files: the general reader feeding the stream that a device runs."""

from typing import Any

from stella_cli.config.data import DataSpec
from stella_cli.data.read import read_recordings
from stella_cli.runtime.lines import assumed_rate, record
from stella_cli.runtime.stream import Stream


def predict_files(stream: Stream, spec: DataSpec) -> list[dict[str, Any]]:
    """One file is one timeline, as on a pipe. Where there are several, each row also names its recording."""
    _, recordings = read_recordings(spec.changed({"channels": stream.manifest.channels}), labelled=False)
    named = len({recording.files for recording in recordings}) > 1
    if any(recording.times is None and recording.rate_hz is None for recording in recordings):
        assumed_rate(stream, str(spec.path))
    rows = []
    for recording in recordings:
        if named:
            stream.restart_clock()
        stream.expect(recording.channels, recording.units, recording.rate_hz, recording.name)
        for prediction in stream.push(recording.values, recording.times) + stream.finish():
            rows.append(record(prediction) | ({"recording": recording.name} if named else {}))
    return rows
