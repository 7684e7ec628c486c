"""One table's rows as recordings: a subject, a take and a sensor each, with time in seconds and in order."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from stella_cli.data.joining import join, merge_sparse_channels, prefixed
from stella_cli.data.recording import Recording, label_codes, part_named, same_text
from stella_cli.data.table_rows import Table
from stella_cli.progress import log
from stella_cli.runtime import roles
from stella_cli.runtime.channels import meaning
from stella_cli.runtime.clock import burst_rate, ignore_clock, spread
from stella_cli.runtime.columns import Plan
from stella_cli.runtime.errors import InputError

_SAMPLE_ROWS = 50_000  # enough to judge a clock by
_MOST_TIMELESS_ROWS = 0.5
_SUMMARIES = ("total", "sum", "mean", "average")


def recordings_of(table: Table, plan: Plan, path: PurePosixPath, split_captures: bool) -> Iterator[Recording]:
    _to_seconds(table, plan)
    texts = table.run_texts
    if any("\ufffd" in text for role in (roles.LABEL, roles.SUBJECT) for text in set(texts[role])):
        raise InputError(f"The labels or subjects of {path} are not UTF-8 text.", "Save the file as UTF-8.")
    label_names, codes = label_codes(texts[roles.LABEL], str(path))
    sizes = np.diff(table.run_starts, append=len(table.values))
    labels = np.repeat(codes, sizes) if any(label_names) else None
    # Takes of several activities that were sorted by time are interleaved, and only the label tells them apart.
    interleaved = table.ticks is not None and np.count_nonzero(np.diff(codes)) > 0.3 * len(table.values)
    takes = texts[roles.LABEL] if interleaved and not plan.texts[roles.RECORDING] else texts[roles.RECORDING]

    groups: dict[tuple[str, str, str], dict[str, list[int]]] = {}
    for run, (subject, take, part, sensor) in enumerate(
        zip(texts[roles.SUBJECT], takes, texts[roles.PART], texts[roles.SENSOR], strict=True)
    ):
        if same_text(subject) not in _SUMMARIES:
            key = same_text(subject), same_text(take), part_named(part)
            groups.setdefault(key, {}).setdefault(same_text(sensor), []).append(run)

    for (_, take, part), sensors in groups.items():
        streams = []
        for sensor, runs in sensors.items():
            rows = _rows(table.run_starts[runs], sizes[runs])
            subject = texts[roles.SUBJECT][runs[int(sizes[runs].argmax())]]
            stream = Recording(
                name=" ".join(filter(None, (str(path), subject and f"subject {subject}", take and f"take {take}"))),
                values=table.values[rows],
                channels=tuple(plan.names),
                units=tuple(plan.units),
                times=None if table.ticks is None else table.ticks[rows],
                rate_hz=plan.rate_hz if table.ticks is None or plan.clock_kind == "counter" else None,
                subject=subject,
                label_names=label_names,
                labels=None if labels is None else labels[rows],
                part=part,
                files=(path,),
                take=take,
                format=plan.dialect.name,
                ignored=plan.ignored,
                dates_in_doubt=table.dates_in_doubt,
            )
            named = len(sensors) > 1 or (meaning(sensor).sensor and not any(meaning(n).sensor for n in plan.names))
            if _put_in_order(stream, plan):
                streams.append(prefixed(stream, sensor) if named else stream)
        if streams and table.capture_rows and split_captures and len(groups) == len(streams) == 1:
            yield from _captures(streams[0], table.capture_rows)
        elif streams:
            yield merge_sparse_channels(join(streams))


def _rows(starts: np.ndarray, sizes: np.ndarray) -> slice | np.ndarray:
    """A slice where the runs follow each other, so that nothing is copied."""
    if starts[-1] + sizes[-1] - starts[0] == sizes.sum():
        return slice(starts[0], starts[-1] + sizes[-1])
    return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())


def _to_seconds(table: Table, plan: Plan) -> None:
    if table.ticks is None or plan.clock is None:
        return
    timeless = len(table.ticks) - np.count_nonzero(np.isfinite(table.ticks))
    name = plan.layout.names[plan.clock]
    if timeless > _MOST_TIMELESS_ROWS * len(table.ticks):
        raise InputError(f"Most rows of {plan.origin} have no readable time in {name!r}.", ignore_clock(name))
    if timeless:
        log.warning("Skipped %d rows of %s that have no readable time in %r.", timeless, plan.origin, name)
    ticks = table.ticks[:_SAMPLE_ROWS]
    if len(table.run_starts) > 0.3 * len(table.ticks):  # several streams take turns: follow one of them
        ticks = np.unique(ticks)
    elif np.count_nonzero(np.diff(ticks) < 0) > 0.3 * len(ticks):
        ticks = np.sort(ticks)
    tick_s = plan.seconds_per_tick(ticks)
    if tick_s is None:
        table.ticks = None
    else:
        table.ticks *= tick_s


def _put_in_order(recording: Recording, plan: Plan) -> bool:
    """False if no row is left. A few late rows and clock resets are the resampler's business, as in a live stream."""
    if recording.times is None:
        return True
    if not (timed := np.isfinite(recording.times)).all():
        recording.keep_rows(timed)
    if not len(recording.times):
        return False
    backward = np.count_nonzero(recording.times[1:] < recording.times[:-1])
    forward = np.count_nonzero(recording.times[1:] > recording.times[:-1])
    if backward > (0 if plan.dialect.unordered else 0.1 * forward + 2):
        if backward > forward * 4:  # newest first, also among rows that share a time
            recording.keep_rows(np.arange(len(recording.times))[::-1])
        recording.keep_rows(np.argsort(recording.times, kind="stable"))
    rate_hz = burst_rate(recording.times[:_SAMPLE_ROWS], recording.values[:_SAMPLE_ROWS])
    if rate_hz and np.isnan(recording.values[:_SAMPLE_ROWS]).any(axis=1).mean() < 0.5:  # else sensors take turns
        plan.check_shared_times()
        recording.times = spread(recording.times, rate_hz)
    return True


def _captures(recording: Recording, size: int) -> Iterator[Recording]:
    for number, first in enumerate(range(0, len(recording.values), size), 1):
        capture = replace(recording, name=f"{recording.name} capture {number}", take=str(number))
        capture.keep_rows(np.arange(first, min(first + size, len(recording.values))))
        capture.rows_read = len(capture.values)
        yield capture
