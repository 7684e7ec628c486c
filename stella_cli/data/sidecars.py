"""Files that label other files: an index with a row per file, time intervals, or Edge Impulse's `info.labels`."""

import csv
import json
import math
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from stella_cli.data.recording import PARTS, UNLABELLED, Recording, label_codes, same_text
from stella_cli.data.source import Member
from stella_cli.data.split import find_subject
from stella_cli.data.tables import head
from stella_cli.progress import log
from stella_cli.runtime import roles
from stella_cli.runtime.channels import conversion, listed, meaning, plain, quantity_of, unit_named, words
from stella_cli.runtime.clock import DAY_S, Calendar, is_epoch
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import Layout

_FILE_NAMES = {"path", "file", "filename", "filepath", "relpath", "relativepath", "csv", "videouid"}
_MOMENT = "timestampsec"  # HiT-HAR's tables label moments; each stands for the second around it
_EDGES = {"start": "start", "begin": "start", "onset": "start", "from": "start"}
_EDGES |= {"end": "end", "stop": "end", "offset": "end", "to": "end", "finish": "end", "duration": "duration"}
_ROW_WORDS = {"row", "sample", "index", "idx"}
_MOST_ROWS = 2_000_000
ROWS, MOMENTS = "rows", "moments"


@dataclass(frozen=True)
class Note:
    """One statement about some recordings. Without times it covers all of each."""

    label: str = ""
    file: str = ""
    subject: str = ""
    take: str = ""
    part: str = ""
    start: float = math.nan
    end: float = math.nan


@dataclass(frozen=True)
class Sidecar:
    path: PurePosixPath
    notes: list[Note]
    unit: str = ""  # of start and end: a unit of time, ROWS, MOMENTS, or "" where it is not stated
    dates_in_doubt: bool = False


def read_sidecar(member: Member, others: set[str], rename: dict[str, str]) -> Sidecar | None:
    """None if `member` is not one. `others` are the lower-case names and stems of all the files."""
    if member.path.name == "info.labels":
        return _edge_impulse(member)
    renamed = {plain(old): new for old, new in rename.items()}
    for skipped, line in enumerate(lines := head(member, 12)):
        layout = Layout(max(",;\t|", key=line.count), decimal_comma=True)
        names = [renamed.get(plain(name), name.strip()) for name in layout.cells(line)]
        if len(names) > 64 or sum(bool(meaning(name).axis) for name in names) > 2:
            return None
        columns: dict[str, int] = {}
        for column in sorted(range(len(names)), key=lambda column: roles.rank(names[column])):
            columns.setdefault(_role(names[column]), column)
        if not columns.keys() & {roles.LABEL, roles.SUBJECT}:
            continue
        timed = _is_timed(columns) or columns.keys() >= {"file", _MOMENT}
        if "file" in columns and not timed:
            files = [
                cells[columns["file"]] for cells in map(layout.cells, lines[skipped + 1 :]) if cells[columns["file"] :]
            ]
            if len(set(files)) < len(files) / 2 or not any(_file_key(file).split("/")[-1] in others for file in files):
                return None
        elif not timed:
            return None
        return _table(member, skipped + 1, layout, names, columns)
    return None


def _is_timed(columns: dict[str, int]) -> bool:
    return "start" in columns and bool(columns.keys() & {"end", "duration"})


def _role(name: str) -> str:
    if plain(name) in (_MOMENT, "source"):
        return plain(name)
    edge = next((_EDGES[word] for word in words(name) if word in _EDGES), None)
    return "file" if plain(name) in _FILE_NAMES else edge or roles.role_of(name)


def _table(member: Member, skipped: int, layout: Layout, names: list[str], columns: dict[str, int]) -> Sidecar:
    lines = head(member, _MOST_ROWS + 1)
    if len(lines) > _MOST_ROWS:
        raise InputError(f"{member} has more than {_MOST_ROWS:,} rows.", "Put the labels in a column of the data.")
    calendar, notes, unit, model_labelled = Calendar(), [], "", 0
    timed = _is_timed(columns)
    for word in words(names[columns["start"]]) if timed else ():
        unit = ROWS if word in _ROW_WORDS else unit_named(word) if quantity_of(unit_named(word)) == "time" else unit
    try:
        rows = list(csv.reader(lines[skipped:], delimiter=layout.separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{member} cannot be read as a table ({error}).", "Check its quotation marks.") from error
    for number, row in enumerate(rows, skipped + 1):
        cell = {role: row[column].strip() for role, column in columns.items() if column < len(row)}.get
        if "\ufffd" in "".join(row):
            raise InputError(f"Line {number} of {member} is not UTF-8 text.", "Save the file as UTF-8.")
        if not any(cell(role, "").strip("-") for role in (roles.LABEL, roles.SUBJECT)):
            continue
        label, file, subject = cell(roles.LABEL, ""), cell("file", ""), cell(roles.SUBJECT, "")
        note = Note(label, file, subject, cell(roles.RECORDING, ""), cell(roles.PART, ""))
        if timed:
            texts = cell("start", ""), cell("end" if "end" in columns else "duration", "")
            start, end = (_moment(text, layout, calendar) for text in texts)
            end += 0 if "end" in columns else start
            if not start <= end:
                raise InputError(
                    f"Line {number} of {member} runs from {texts[0]!r} to {texts[1]!r}, which is no span of time.",
                    "Give seconds, or times such as 2024-02-01 12:00:05, with the start first.",
                )
            note, unit = replace(note, start=start, end=end), "s" if ":" in texts[0] else unit
        elif _MOMENT in columns:
            if math.isnan(time := layout.number(cell(_MOMENT, ""))):
                raise InputError(f"Line {number} of {member} has no time.", "Give seconds from the recording's start.")
            part, unit = note.part or member.path.stem, MOMENTS
            note = replace(note, file=note.file.removeprefix("'"), part=part, start=time - 0.5, end=time + 0.5)
        model_labelled += cell("source") == "model-labelled"
        notes.append(note)
    if model_labelled:
        log.warning("%d of the %d labels in %s are model-labelled.", model_labelled, len(notes), member)
    return Sidecar(member.path, notes, unit, calendar.ambiguous)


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
                replace(note, label=str(span["label"]), start=int(span["startIndex"]), end=int(span["endIndex"]) + 1)
                for span in label.get("labels", ())
            ] or [replace(note, label=str(label.get("label", "")))]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{member} is damaged ({error!r}).", "Export the project again.") from error
    return Sidecar(member.path, notes, ROWS)


def _file_key(text: str) -> str:
    return "/".join(part for part in text.strip().lower().replace("\\", "/").split("/") if part not in ("", ".", ".."))


def apply_sidecar(sidecar: Sidecar, recordings: list[Recording]) -> None:
    nearby = [recording for recording in recordings if recording.files[0].is_relative_to(sidecar.path.parent)]
    files = _Files(recordings)
    own_stem = [word for word in words(sidecar.path.stem) if not word.startswith(("label", "annotation", "interval"))]
    namesakes = [recording for recording in nearby if words(recording.files[0].stem) == own_stem]
    scopes: dict[tuple[str, str, str], list[Note]] = {}
    for note in sidecar.notes:
        scopes.setdefault((note.file, note.subject, note.take), []).append(note)

    found: dict[int, tuple[Recording, list[Note]]] = {}
    unmatched = []
    for (file, subject, take), notes in scopes.items():
        if file:
            chosen = files.named(file, sidecar.path)
        else:
            chosen = _narrowed(namesakes or nearby or recordings, subject, take)
        dated = notes[0].start > 1e8 and all(recording.on_calendar for recording in chosen)
        if len(chosen) > 1 and not (dated or math.isnan(notes[0].start)):
            raise InputError(
                f"{sidecar.path} does not say which of {listed([r.name for r in chosen], 3)} its times belong to.",
                "Add a `file`, `subject` or `recording` column to it.",
            )
        unmatched += [] if chosen else [file or take or subject]
        for recording in chosen:
            found.setdefault(id(recording), (recording, []))[1].extend(notes)
    if not found and sidecar.notes and sidecar.unit != MOMENTS:
        raise InputError(f"{sidecar.path} names none of the recordings: {listed(unmatched, 3)}.", "Correct its names.")
    if unmatched:
        log.warning("%s names recordings that are not there: %s.", sidecar.path, listed(unmatched, 3))
    labelled = [_apply(sidecar, notes, recording) for recording, notes in found.values()]
    if found and not any(labelled) and any(note.label for note in sidecar.notes):
        raise InputError(
            f"No interval of {sidecar.path} falls within its recording.",
            "Give seconds from the recording's start, or times on its clock and in its time zone.",
        )


class _Files:
    """Finds the recordings that a path in an index means: it may lack folders or the suffix, or have more folders."""

    def __init__(self, recordings: list[Recording]) -> None:
        self._whole: dict[str, list[Recording]] = {}
        self._ends: dict[str, list[Recording]] = {}
        for recording in recordings:
            keys = {
                _file_key(str(path)) for file in recording.files for path in (file, file.with_suffix(""), file.parent)
            }
            for key in keys:
                self._whole.setdefault(key, []).append(recording)
            for end in {end for key in keys for end in _endings(key)}:
                self._ends.setdefault(end, []).append(recording)

    def named(self, file: str, index: PurePosixPath) -> list[Recording]:
        for key in (_file_key(f"{index.parent}/{file}"), *_endings(_file_key(file))):
            if key in self._whole:
                return self._whole[key]
        found = self._ends.get(_file_key(file), [])
        if len({recording.files[0].parent for recording in found}) > 1:
            raise InputError(f"{index} names {file!r}, which fits several files.", "Give each file's folder too.")
        return found


def _endings(key: str) -> list[str]:
    parts = key.split("/")[-40:]
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _narrowed(recordings: list[Recording], subject: str, take: str) -> list[Recording]:
    if subject and (known := sorted({recording.subject for recording in recordings} - {""})):
        recordings = [recording for recording in recordings if recording.subject == find_subject(subject, known)]
    elif subject and len(recordings) > 1:
        recordings = [r for r in recordings if same_text(subject) in map(same_text, r.files[0].with_suffix("").parts)]
    if take and len(recordings) > 1:
        names = ({r.take, r.files[0].name, *r.files[0].with_suffix("").parts} for r in recordings)
        return [r for r, own in zip(recordings, names, strict=True) if same_text(take) in map(same_text, own)]
    return recordings


def _apply(sidecar: Sidecar, notes: list[Note], recording: Recording) -> bool:
    """Whether any row got a label."""
    recording.subject = next((note.subject for note in notes if note.subject), recording.subject)
    recording.part = PARTS.get(notes[0].part.lower(), recording.part)
    notes = [note for note in notes if note.label]
    if not notes:
        return sidecar.unit == ROWS
    if math.isnan(notes[0].start):
        if len({same_text(note.label) for note in notes}) > 1:
            raise InputError(
                f"{sidecar.path} gives {recording.name} several labels.", "Keep one, or add start and end."
            )
        recording.label_all(notes[0].label)
        return True
    edges = np.array([(note.start, note.end) for note in notes])
    rows = np.clip(edges, 0, len(recording.values)) if sidecar.unit == ROWS else _rows_at(edges, sidecar, recording)
    return _label_spans(recording, [note.label for note in notes], rows.astype(np.int64))


def _label_spans(recording: Recording, labels: list[str], rows: np.ndarray) -> bool:
    """Lay labels over [first, end) ranges of rows. Where two different ones overlap, neither is trusted."""
    old = list(recording.label_names)
    recording.label_names, codes = label_codes(old + labels, recording.name)
    painted = np.full(len(recording.values), UNLABELLED, dtype=np.int16)
    clashes = np.zeros(len(painted), dtype=bool)
    for code, (first, end) in zip(codes[len(old) :], rows.tolist(), strict=True):
        clashes[first:end] |= (painted[first:end] != UNLABELLED) & (painted[first:end] != code)
        painted[first:end] = code
    before = UNLABELLED if recording.labels is None else np.append(codes[: len(old)], UNLABELLED)[recording.labels]
    recording.labels = np.where(clashes, UNLABELLED, np.where(painted == UNLABELLED, before, painted)).astype(np.int16)
    return bool((painted != UNLABELLED).any())


def _rows_at(edges: np.ndarray, sidecar: Sidecar, recording: Recording) -> np.ndarray:
    times = recording.times
    if times is None:
        times = np.arange(len(recording.values)) / required_rate(recording)
    if sidecar.unit == MOMENTS:
        return np.searchsorted(times, edges + (times[0] if recording.on_calendar else 0))
    if (np.diff(times) < -1).any():
        raise InputError(f"The clock of {recording.name} goes back, so {sidecar.path} is ambiguous.", "Split the file.")
    if sidecar.dates_in_doubt != recording.dates_in_doubt and is_epoch(edges[0, 0]):
        raise InputError(
            f"The dates of {sidecar.path if sidecar.dates_in_doubt else recording.name} may be day or month first.",
            "Write them like 2024-02-01.",
        )
    first, last = times[0], times[-1]
    sizes = [conversion(sidecar.unit, "s") or 1.0] if sidecar.unit else [1.0, 1e-3, 1e-6, 1e-9]
    for size in sizes:
        seconds = edges * size
        if is_epoch(seconds[0, 0]) and recording.on_calendar:
            return np.searchsorted(times, seconds - 1e-6)
        for origin in (
            first // DAY_S * DAY_S if recording.on_calendar else 0.0,
            first,
        ):  # on its clock, or from its start
            reach = (seconds + origin - first) / max(last - first, 1e-9)
            if reach.min() > -0.1 and (0 if size == sizes[0] else 0.5) <= reach.max() < 1.5:
                return np.searchsorted(times, seconds + origin - 1e-6)
    raise InputError(
        f"The times in {sidecar.path}, {edges.min():g} to {edges.max():g}, do not fit {recording.name}, "
        f"which lasts {last - first:g} s.",
        "Give seconds from its start or times on its clock; name another unit in the header: start_ms, start_row.",
    )


def required_rate(recording: Recording) -> float:
    if recording.rate_hz is None:
        raise InputError(
            f"{recording.name} has no time column, so its sampling rate is unknown.",
            "Give it with --rate, as in --rate 50Hz (--data-rate where --rate lists rates to try).",
        )
    return recording.rate_hz
