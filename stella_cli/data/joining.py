"""Sensors that were logged apart, brought onto one clock."""

from dataclasses import replace

import numpy as np

from stella_cli.data.recording import Recording
from stella_cli.runtime.channels import listed, meaning, words
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.resample import gap_limit, measure_rate

_SAMPLE_ROWS = 50_000
_SPARSE = 0.3  # a channel that is missing this often runs at a lower rate


class NoOverlap(InputError):
    """Sensors that should have run together did not."""


def prefixed(recording: Recording, prefix: str) -> Recording:
    return replace(recording, channels=tuple("_".join([*words(prefix), name]) for name in recording.channels))


def collide(streams: list[Recording]) -> bool:
    meanings = [meaning(name) for stream in streams for name in stream.channels]
    return len(set(meanings)) < len(meanings)


def join(streams: list[Recording]) -> Recording:
    """The others are interpolated at the times of the fastest, so nothing is lost; their gaps become its gaps."""
    if len(streams) == 1:
        return streams[0]
    names = listed(list(dict.fromkeys(stream.name for stream in streams)))
    rows_read = sum(stream.rows_read for stream in streams)
    if any(stream.times is None for stream in streams):
        if len({len(stream.values) for stream in streams}) > 1:
            raise InputError(f"{names} have no time column and differ in length.", "Add times, so they can be joined.")
        main, values = streams[0], np.hstack([stream.values for stream in streams])
        labelled = next((stream for stream in streams if stream.labels is not None), main)
        labels = labelled.labels
    else:
        streams = [_increasing(stream) for stream in streams]
        rates = [measure_rate(_clock(stream)[:_SAMPLE_ROWS]) or 1.0 for stream in streams]
        main = next(stream for stream, rate in zip(streams, rates, strict=True) if rate > 0.9 * max(rates))
        first, last = max(_clock(stream)[0] for stream in streams), min(_clock(stream)[-1] for stream in streams)
        main = replace(main)
        main.keep_rows((_clock(main) >= first) & (_clock(main) <= last))
        if not len(main.values):
            raise NoOverlap(
                f"The sensors of {names} were not recorded at the same time, or not on the same clock.",
                "Keep each recording's files in a folder of its own, or leave some out with data.exclude.",
            )
        times = _clock(main)
        values = np.hstack([_at(times, stream, rate) for stream, rate in zip(streams, rates, strict=True)])
        labelled = next((stream for stream in streams if stream.labels is not None), main)
        labels = None
        if labelled.labels is not None:
            labels = labelled.labels[np.searchsorted(_clock(labelled), times, side="right") - 1]
    return replace(
        main,
        name=streams[0].name,
        values=values,
        channels=tuple(name for stream in streams for name in stream.channels),
        units=tuple(unit for stream in streams for unit in stream.units),
        labels=labels,
        label_names=labelled.label_names,
        rows_read=rows_read,
        files=tuple(dict.fromkeys(file for stream in streams for file in stream.files)),
    )


def merge_sparse_channels(recording: Recording) -> Recording:
    """In some tables each row holds only the sensor that had a new reading."""
    missing = np.isnan(recording.values[:_SAMPLE_ROWS])
    shares = missing.mean(axis=0)
    if recording.times is None or not ((shares > _SPARSE) & (shares < 1)).any():
        return recording
    sensors: dict[bytes, list[int]] = {}
    for column in range(len(shares)):
        sensors.setdefault(missing[:, column].tobytes() if shares[column] > _SPARSE else b"", []).append(column)
    streams = []
    for columns in sensors.values():
        stream = replace(
            recording,
            values=recording.values[:, columns],
            channels=tuple(recording.channels[column] for column in columns),
            units=tuple(recording.units[column] for column in columns),
        )
        stream.keep_rows(np.isfinite(stream.values).all(axis=1))
        if len(stream.values) > 1:
            streams.append(stream)
    return replace(join(streams), rows_read=recording.rows_read) if streams else recording


def _clock(stream: Recording) -> np.ndarray:
    assert stream.times is not None
    return stream.times


def _increasing(stream: Recording) -> Recording:
    times = _clock(stream)
    steps = np.diff(times)
    if (steps > 0).all():
        return stream
    resets = np.flatnonzero(steps < -1.0)
    # A lone wild time comes straight back. After a reset, times recur, and sorting would shuffle two takes together.
    if any(
        np.count_nonzero((times[:row] >= times[row + 1]) & (times[:row] <= times[row + 1 :][:50][-1])) > 9
        for row in resets[:20]
    ):
        raise InputError(
            f"The clock of {stream.name} starts again, so it cannot be joined with another sensor's.",
            "Put each take in its own files, or add a `recording` column.",
        )
    stream = replace(stream)
    stream.keep_rows(np.unique(times, return_index=True)[1])
    return stream


def _at(times: np.ndarray, stream: Recording, rate_hz: float) -> np.ndarray:
    own = _clock(stream)
    values = np.stack([np.interp(times, own, column).astype(np.float32) for column in stream.values.T], axis=1)
    after = np.searchsorted(own, times)
    values[(own[after] != times) & (own[after] - own[after - 1] > gap_limit(rate_hz))] = np.nan
    return values
