"""Files that label other files: an index with a row per file, time intervals, or Edge Impulse's `info.labels`."""

import csv
import json
import math
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from stella_cli.data.source import Member
from stella_cli.progress import log
from stella_cli.runtime import roles
from stella_cli.runtime.channels import conversion, meaning, plain, quantity_of, unit_named, words
from stella_cli.runtime.clock import Calendar, is_epoch
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import Layout

_FILE_NAMES = {"path", "file", "filename", "filepath", "relpath", "relativepath", "csv", "videouid"}
_MOMENT = "timestampsec"  # HiT-HAR's tables label moments; each stands for the second around it
_EDGES = {"start": "start", "begin": "start", "onset": "start", "from": "start"}
_EDGES |= {"end": "end", "stop": "end", "offset": "end", "to": "end", "finish": "end", "duration": "duration"}
_ROW_WORDS = {"row", "sample", "index", "idx"}
_TOLD = {roles.LABEL, roles.SUBJECT, roles.PART}
_MOST_ROWS = 2_000_000
ROWS, MOMENTS = "rows", "moments"


class Note(NamedTuple):
    """One statement about some recordings. Without times it covers all of each."""

    label: str = ""
    file: str = ""
    subject: str = ""
    take: str = ""
    part: str = ""
    start: float = math.nan
    end: float = math.nan
    confidence: float = 1.0


@dataclass(frozen=True)
class Sidecar:
    path: PurePosixPath
    notes: list[Note]
    unit: str = ""  # of start and end: a unit of time, ROWS, MOMENTS, or "" where it is not stated
    dates_in_doubt: bool = False


def read_sidecar(member: Member, others: set[str], rename: dict[str, str]) -> Sidecar | None:
    """None if `member` is not one. `others` are the lower-case names and stems of all the files."""
    if member.path.name.lower() == "info.labels":
        return _edge_impulse(member)
    renamed = {plain(old): new for old, new in rename.items()}
    for skipped, line in enumerate(lines := member.head(12)):
        layout = Layout(max(",;\t|", key=line.count), decimal_comma=True)
        names = [renamed.get(plain(name), name.strip()) for name in layout.cells(line)]
        if len(names) > 64 or sum(bool(meaning(name).axis) for name in names) > 2:
            return None
        columns: dict[str, int] = {}
        for column in sorted(range(len(names)), key=lambda column: roles.rank(names[column])):
            columns.setdefault(_role(names[column]), column)
        if not columns.keys() & _TOLD:
            continue
        timed = _is_timed(columns) or columns.keys() >= {"file", _MOMENT}
        if "file" in columns and not timed:
            files = [
                cells[columns["file"]] for cells in map(layout.cells, lines[skipped + 1 :]) if cells[columns["file"] :]
            ]
            if len(set(files)) < len(files) / 2 or not any(file_key(file).split("/")[-1] in others for file in files):
                return None
        elif not timed:
            return None
        return _table(member, skipped + 1, layout, names, columns)
    return None


def _is_timed(columns: dict[str, int]) -> bool:
    return "start" in columns and bool(columns.keys() & {"end", "duration"})


def _role(name: str) -> str:
    if plain(name) in (_MOMENT, "source", "confidence"):
        return plain(name)
    edge = next((_EDGES[word] for word in words(name) if word in _EDGES), None)
    return "file" if plain(name) in _FILE_NAMES else edge or roles.role_of(name)


def _table(member: Member, skipped: int, layout: Layout, names: list[str], columns: dict[str, int]) -> Sidecar:
    lines = member.head(_MOST_ROWS + 1)
    if len(lines) > _MOST_ROWS:
        raise InputError(f"{member} has more than {_MOST_ROWS:,} rows.", "Put the labels in a column of the data.")
    calendar, notes, model_labelled = Calendar(), [], 0
    timed, stem = _is_timed(columns), member.path.stem
    told = _TOLD - {roles.PART} if timed or _MOMENT in columns else _TOLD
    unit = _unit_in(names[columns["start"]]) if timed else ""
    duration_unit = _unit_in(names[columns["duration"]]) if timed and "end" not in columns else ""
    try:
        rows = list(csv.reader(lines[skipped:], delimiter=layout.separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{member} cannot be read as a table ({error}).", "Check its quotation marks.") from error
    for number, row in enumerate(rows, skipped + 1):
        cell = {role: row[column].strip() for role, column in columns.items() if column < len(row)}.get
        if "\ufffd" in "".join(row):
            raise InputError(f"Line {number} of {member} is not UTF-8 text.", "Save the file as UTF-8.")
        if not any(cell(role, "").strip("-") for role in told):
            continue
        label, file, subject = cell(roles.LABEL, ""), cell("file", ""), cell(roles.SUBJECT, "")
        note = Note(label, file, subject, cell(roles.RECORDING, ""), cell(roles.PART, ""))
        if timed:
            texts = cell("start", ""), cell("end" if "end" in columns else "duration", "")
            start, end = (_moment(text, layout, calendar) for text in texts)
            unit = "s" if ":" in texts[0] else unit
            if "end" not in columns:
                own_unit = "s" if ":" in texts[1] else duration_unit
                end = start + end * _duration_factor(own_unit, unit, start, member)
            if not start <= end:
                raise InputError(
                    f"Line {number} of {member} runs from {texts[0]!r} to {texts[1]!r}, which is no span of time.",
                    "Give seconds, or times such as 2024-02-01 12:00:05, with the start first.",
                )
            note = note._replace(start=start, end=end)
        elif _MOMENT in columns:
            if not math.isfinite(time := layout.number(cell(_MOMENT, ""))):
                raise InputError(f"Line {number} of {member} has no time.", "Give seconds from the recording's start.")
            part, unit = note.part or stem, MOMENTS
            if not 0 <= (confidence := layout.number(cell("confidence", "") or "1")) <= 1:
                raise InputError(
                    f"Line {number} of {member} has the confidence {cell('confidence')!r}.", "Give 0 to 1."
                )
            if not confidence:
                continue
            note = Note(label, file.removeprefix("'"), subject, note.take, part, time - 0.5, time + 0.5, confidence)
        model_labelled += cell("source") == "model-labelled"
        notes.append(note)
    if model_labelled:
        log.warning("%d of the %d labels in %s are model-labelled.", model_labelled, len(notes), member)
    return Sidecar(member.path, notes, unit, calendar.ambiguous)


def _unit_in(header: str) -> str:
    units = (ROWS if word in _ROW_WORDS else unit_named(word) for word in reversed(words(header)))
    return next((unit for unit in units if unit == ROWS or quantity_of(unit) == "time"), "")


def _duration_factor(own_unit: str, start_unit: str, start: float, member: Member) -> float:
    """What brings a duration to its start's unit. One with no unit of its own is in that already."""
    if not own_unit or own_unit == start_unit or math.isnan(start):
        return 1.0
    dated = (unit for unit in ("s", "ms", "us", "ns") if is_epoch(start * (conversion(unit, "s") or 1)))
    start_unit = start_unit or next(dated, "s" if own_unit == "s" else "")
    if not start_unit or ROWS in (own_unit, start_unit):
        raise InputError(
            f"The durations in {member} are in {own_unit}, and its starts may not be.",
            "Name both units in the header, as in start_s,duration_ms or start_row,duration_row.",
        )
    return conversion(own_unit, start_unit) or 1.0


def _moment(text: str, layout: Layout, calendar: Calendar) -> float:
    if text.count(":") == 1 and (minutes := text.partition(":"))[0].isdecimal():  # as a video player shows it
        return 60 * int(minutes[0]) + layout.number(minutes[2])
    return calendar.seconds(text) if ":" in text else layout.number(text)


def _edge_impulse(member: Member) -> Sidecar:
    notes = []
    try:
        for entry in json.loads(member.read())["files"]:
            said = {roles.role_of(key): str(value) for key, value in (entry.get("metadata") or {}).items()}
            note = Note("", str(entry["path"]), said.get(roles.SUBJECT, ""), "", str(entry.get("category", "")))
            label = entry.get("label") or {}
            notes += [
                note._replace(label=str(span["label"]), start=int(span["startIndex"]), end=int(span["endIndex"]) + 1)
                for span in label.get("labels", ())
            ] or [note._replace(label="" if label.get("label") is None else str(label["label"]))]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{member} is damaged ({error!r}).", "Export the project again.") from error
    return Sidecar(member.path, notes, ROWS)


def file_key(text: str) -> str:
    return "/".join(part for part in text.strip().lower().replace("\\", "/").split("/") if part not in ("", ".", ".."))
