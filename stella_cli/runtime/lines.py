"""Predictions from sample lines on a pipe, each written as soon as its window is complete."""

from __future__ import annotations

import codecs
import logging
import math
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Iterable, Iterator

import numpy as np

from . import roles
from .clock import Calendar
from .columns import Hints, Plan, make_plan
from .decisions import Prediction
from .errors import InputError
from .layout import HEAD_LINES, LONGEST_LINE, find_layout, is_number
from .output import records, write
from .stream import Stream

log = logging.getLogger("stella")
_ORIGIN = "the input"
_SETTLING_ROWS = 16


def _next_chunk(source: Any) -> bytes:
    try:
        return source.read1(1 << 16)
    except OSError as error:
        raise InputError(f"The input broke off ({error}).", "Check the sensor and its cable.") from error


def read_lines(source: Any) -> Iterator[list[str]]:
    """The whole lines that have arrived, without waiting for more. An endless line is cut short."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    rest = ""
    while chunk := _next_chunk(source):
        *lines, rest = re.split(r"\r\n?|\n", rest + decoder.decode(chunk))
        rest = rest if len(rest) <= LONGEST_LINE else "\0"
        yield lines
    yield [rest]


def predict_lines(stream: Stream, batches: Iterable[list[str]], hints: Hints) -> Iterator[list[Prediction]]:
    """Yield the predictions that each batch of lines completes."""
    batches = iter(batches)
    lines = _head(stream, batches)
    layout = find_layout(lines[:HEAD_LINES], _ORIGIN, hints.columns)
    plan = make_plan(layout, _ORIGIN, replace(hints, channels=stream.manifest.channels))
    plan.check()
    if plan.rate_hz is None and plan.clock_kind in ("", "counter"):
        plan.rate_hz = assumed_rate(stream, _ORIGIN)
    stream.expect(plan.names, plan.units, plan.rate_hz, _ORIGIN)
    feeder = _Feeder(stream, plan)
    yield feeder.feed(lines[layout.first_row :])
    for lines in batches:
        yield feeder.feed(lines)
    yield feeder.finish()
    if feeder.skipped:
        log.warning("Skipped %d torn or incomplete lines.", feeder.skipped)


def assumed_rate(stream: Stream, origin: str) -> float:
    """The model's rate, unless its own recordings had another: the same logger may well have written these."""
    rate_hz, recorded_hz = stream.manifest.rate_hz, stream.manifest.model.get("recorded_hz")
    if isinstance(recorded_hz, (int, float)) and not 0.95 * rate_hz < recorded_hz < 1.05 * rate_hz:
        raise InputError(
            f"There is no time column in {origin}. The model runs at {rate_hz:g} Hz, and its training data was "
            f"recorded at {recorded_hz} Hz, so these samples may come at either.",
            "Give their rate with --rate.",
        )
    log.warning(
        "No time column in %s: taking the model's %g Hz as its rate. Pass --rate if it differs.", origin, rate_hz
    )
    return rate_hz


def _head(stream: Stream, batches: Iterator[list[str]]) -> list[str]:
    """Enough lines to see the table, and fewer than a window needs."""
    lines: list[str] = []
    samples = 0
    for batch in batches:
        lines += filter(str.strip, batch)
        for line in batch[:HEAD_LINES]:
            samples += sum(map(is_number, re.split(r"[^-+.\de]+", line[:10_000]))) >= len(stream.manifest.channels)
        if samples >= min(_SETTLING_ROWS, stream.manifest.window_samples) or len(lines) >= HEAD_LINES:
            break
    return lines


class _Feeder:
    def __init__(self, stream: Stream, plan: Plan) -> None:
        self.skipped = 0
        self._stream, self._plan = stream, plan
        self._calendar = Calendar()
        self._keys = [*plan.texts[roles.SUBJECT], *plan.texts[roles.RECORDING], *plan.texts[roles.SENSOR]]
        self._key: list[str] | None = None
        self._tick_s: float | None = None
        self._rows: list[list[float]] = []
        self._ticks: list[float] = []

    def feed(self, lines: list[str]) -> list[Prediction]:
        plan, layout, width, predictions = self._plan, self._plan.layout, self._plan.width, []
        read_time = self._calendar.seconds if plan.clock_kind == "date" else layout.number
        for line in lines:
            cells = layout.cells(line)
            whole = len(cells) >= width and not "".join(cells[len(layout.names) :]).strip()
            row = [layout.number(cells[column]) for column in plan.channels] if whole else []
            missing = sum(map(math.isnan, row))
            self.skipped += bool(missing or not whole) and any(map(is_number, cells))
            if missing == len(row):
                plan.check_header(line)
                continue
            key = [cells[column].strip().lower() for column in self._keys]
            if key != self._key:
                predictions += self.finish()
                self._key = key
            self._rows.append(row)
            if plan.clock is not None:
                self._ticks.append(read_time(cells[plan.clock]))
        settled = self._tick_s or plan.clock is None or len(set(self._ticks)) > 3 or len(self._ticks) > 50_000
        return predictions + self._push() if settled else predictions

    def finish(self) -> list[Prediction]:
        return self._push() + self._stream.finish()

    def _push(self) -> list[Prediction]:
        rows, ticks, self._rows, self._ticks = self._rows, self._ticks, [], []
        if ticks and self._tick_s is None:
            self._tick_s = self._plan.seconds_per_tick(np.array(ticks))
        times = [tick * self._tick_s for tick in ticks] if self._tick_s else None
        return self._stream.push(rows, times)


def opened(source: Path) -> BinaryIO:
    if sys.stderr.isatty():  # a silent sensor would look like a hang
        log.info("Reading samples from %s; Ctrl-C stops.", "standard input" if str(source) == "-" else source)
    return sys.stdin.buffer if str(source) == "-" else source.open("rb")


def is_live(source: Path) -> bool:
    return str(source) == "-" or source.is_fifo() or source.is_char_device()


def serve(stream: Stream, source: Path, hints: Hints, form: str, segments: bool = False) -> None:
    """Read lines from `source` (- is standard input) until it ends, and write predictions to standard output."""
    with opened(source) as file:
        rows = records(predict_lines(stream, read_lines(file), hints), segments)
        write(rows, sys.stdout, form, bundle=str(stream.bundle.folder))
