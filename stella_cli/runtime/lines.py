"""Predictions from sample lines on a pipe, each written as soon as its window is complete."""

from __future__ import annotations

import codecs
import csv
import json
import logging
import math
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Iterable, Iterator, TextIO

import numpy as np

from . import roles
from .clock import Calendar
from .columns import Hints, Plan, make_plan
from .decisions import Prediction, Segment, in_segments
from .errors import InputError
from .layout import HEAD_LINES, LONGEST_LINE, find_layout, is_number
from .stream import Stream

FORMATS = ("csv", "jsonl", "json")
log = logging.getLogger("stella")
_ORIGIN = "the input"
_SETTLING_ROWS = 16


def read_lines(source: Any) -> Iterator[list[str]]:
    """The whole lines that have arrived, without waiting for more. An endless line is cut short."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    rest = ""
    while chunk := source.read1(1 << 16):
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
    rate_hz = stream.manifest.rate_hz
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


def as_text(cell: str) -> str:
    """A cell that no spreadsheet runs as a formula, and no terminal as a command."""
    cell = "".join(character if character.isprintable() else repr(character)[1:-1] for character in cell)
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number(cell) else cell


def record(prediction: Prediction | Segment) -> dict[str, Any]:
    scenario = getattr(prediction, "scenario", None)
    return {
        "start_s": round(prediction.start_s, 3),
        "end_s": round(prediction.end_s, 3),
        "label": prediction.label,
        "confidence": round(prediction.confidence, 4),
        **({"scenario": scenario} if scenario else {}),
    }


def records(batches: Iterable[list[Prediction]], segments: bool) -> Iterator[list[dict[str, Any]]]:
    for batch in in_segments(batches) if segments else batches:
        yield [record(each) for each in batch]


def write(batches: Iterable[list[dict[str, Any]]], out: TextIO, form: str, **heading: Any) -> None:
    """Write records as they come. "json" is one document, which starts with `heading`. A closed pipe ends it."""
    count = 0
    table = csv.writer(out, lineterminator="\n")
    try:
        for rows in batches:
            for row in rows:
                if form == "csv":
                    row.pop("scenario", None)  # the columns are the same for every model
                    cells = [as_text(cell) if isinstance(cell, str) else cell for cell in row.values()]
                    table.writerows([cells] if count else [list(row), cells])
                elif form == "jsonl":
                    out.write(json.dumps(row) + "\n")
                else:
                    opening = "," if count else json.dumps({**heading, "predictions": []})[:-2]
                    out.write(f"{opening}\n  {json.dumps(row)}")
                count += 1
            if rows:
                out.flush()
        if count and form == "json":
            out.write("\n]}\n")
            out.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # or Python fails again as it flushes at exit
        return
    if not count:
        raise InputError(
            "The recording has no stretch without gaps or missing values that is as long as the model's window.",
            "Give a longer recording; `stella data inspect` shows the rate and the gaps of a file.",
        )


def opened(source: Path) -> BinaryIO:
    return sys.stdin.buffer if str(source) == "-" else source.open("rb")


def is_live(source: Path) -> bool:
    return str(source) == "-" or source.is_fifo() or source.is_char_device()


def serve(stream: Stream, source: Path, hints: Hints, form: str, segments: bool = False) -> None:
    """Read lines from `source` (- is standard input) until it ends, and write predictions to standard output."""
    with opened(source) as file:
        rows = records(predict_lines(stream, read_lines(file), hints), segments)
        write(rows, sys.stdout, form, bundle=str(stream.bundle.folder))
