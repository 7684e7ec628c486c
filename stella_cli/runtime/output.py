"""Predictions as CSV, JSON Lines or one JSON document, written as they come."""

from __future__ import annotations

import csv
import json
import os
from typing import Any, Iterable, Iterator, TextIO

from .decisions import Prediction, Segment, in_segments
from .errors import InputError, printable
from .layout import is_number

FORMATS = ("csv", "jsonl", "json")


def as_text(cell: str) -> str:
    """A cell that no spreadsheet runs as a formula, and no terminal as a command."""
    cell = printable(cell, kept="")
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
