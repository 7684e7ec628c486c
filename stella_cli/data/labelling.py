"""Laying the labels, subjects and splits of a sidecar file over the recordings that it names."""

import math
from collections import defaultdict
from pathlib import PurePosixPath

import numpy as np

from stella_cli.data.recording import UNLABELLED, Recording, label_codes, part_named, required_rate, same_text
from stella_cli.data.sidecars import MOMENTS, ROWS, Note, Sidecar, file_key
from stella_cli.data.split import find_subject
from stella_cli.progress import log
from stella_cli.runtime.channels import conversion, listed, words
from stella_cli.runtime.clock import DAY_S, is_epoch
from stella_cli.runtime.dialects import EGO4D
from stella_cli.runtime.errors import InputError

_LOOSE_S = 1.0  # people round the ends of intervals


def apply_sidecar(sidecar: Sidecar, recordings: list[Recording]) -> None:
    nearby = [recording for recording in recordings if recording.files[0].is_relative_to(sidecar.path.parent)]
    files = _Files(recordings)
    own_stem = [word for word in words(sidecar.path.stem) if not word.startswith(("label", "annotation", "interval"))]
    namesakes = [recording for recording in nearby if words(recording.files[0].stem) == own_stem]
    takes = _Takes(namesakes or nearby or recordings)
    scopes: dict[tuple[str, str, str], list[Note]] = {}
    for note in sidecar.notes:
        scopes.setdefault((note.file, note.subject, note.take), []).append(note)

    found: dict[int, tuple[Recording, list[Note]]] = {}
    unmatched = []
    for (file, subject, take), notes in scopes.items():
        chosen = files.named(file, sidecar.path) if file else takes.named(subject, take)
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
                file_key(str(path)) for file in recording.files for path in (file, file.with_suffix(""), file.parent)
            }
            for key in keys:
                self._whole.setdefault(key, []).append(recording)
            for end in {end for key in keys for end in _endings(key)}:
                self._ends.setdefault(end, []).append(recording)

    def named(self, file: str, index: PurePosixPath) -> list[Recording]:
        for key in (file_key(f"{index.parent}/{file}"), *_endings(file_key(file))):
            if key in self._whole:
                return self._whole[key]
        found = self._ends.get(file_key(file), [])
        if len({recording.files[0].parent for recording in found}) > 1:
            raise InputError(f"{index} names {file!r}, which fits several files.", "Give each file's folder too.")
        return found


def _endings(key: str) -> list[str]:
    parts = key.split("/")[-40:]
    return ["/".join(parts[first:]) for first in range(len(parts))]


class _Takes:
    """Finds the recordings of a subject or a take, by what their columns say or else by their paths."""

    def __init__(self, recordings: list[Recording]) -> None:
        self._recordings = recordings
        self._subjects = sorted({recording.subject for recording in recordings} - {""})
        self._of_subject: dict[str | None, set[int]] = defaultdict(set)
        self._of_take: dict[str, set[int]] = defaultdict(set)
        for number, recording in enumerate(recordings):
            parts = list(map(same_text, recording.files[0].with_suffix("").parts))
            for name in [recording.subject] if self._subjects else parts:
                self._of_subject[name].add(number)
            for name in (same_text(recording.take), same_text(recording.files[0].name), *parts):
                self._of_take[name].add(number)

    def named(self, subject: str, take: str) -> list[Recording]:
        numbers: set[int] | range = range(len(self._recordings))
        if subject and self._subjects:
            numbers = self._of_subject[find_subject(subject, self._subjects)]
        elif subject and len(numbers) > 1:
            numbers = self._of_subject[same_text(subject)]
        if take and len(numbers) > 1:
            numbers = {number for number in self._of_take[same_text(take)] if number in numbers}
        return [self._recordings[number] for number in sorted(numbers)]


def _apply(sidecar: Sidecar, notes: list[Note], recording: Recording) -> bool:
    """Whether any row got a label."""
    recording.subject = next((note.subject for note in notes if note.subject), recording.subject)
    recording.part = part_named(notes[0].part) or recording.part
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
    for note, (first, end) in zip(notes, rows.astype(np.int64).tolist(), strict=True):
        if note.confidence < 1:
            recording.doubts = (
                np.zeros(len(recording.values), np.uint8) if recording.doubts is None else recording.doubts
            )
            recording.doubts[first:end] = round(100 * (1 - note.confidence))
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


def _origins(seconds: np.ndarray, recording: Recording, first: float, last: float) -> list[float]:
    """Times are on the recording's clock, unless they clearly fit it better when counted from its start."""
    zero = first // DAY_S * DAY_S if recording.on_calendar else 0.0

    def overhang(origin: float) -> float:
        return max(0, first - origin - seconds.min()) + max(0, seconds.max() + origin - last)

    return [first, zero] if overhang(zero) > overhang(first) + _LOOSE_S else [zero, first]


def _rows_at(edges: np.ndarray, sidecar: Sidecar, recording: Recording) -> np.ndarray:
    times = recording.times
    if times is None:
        times = np.arange(len(recording.values)) / required_rate(recording)
    if sidecar.unit == MOMENTS and recording.format == EGO4D:  # its clock is the video's, however late it begins
        return np.searchsorted(times, edges)
    if (np.diff(times) < -1).any():
        raise InputError(f"The clock of {recording.name} goes back, so {sidecar.path} is ambiguous.", "Split the file.")
    if sidecar.dates_in_doubt != recording.dates_in_doubt and is_epoch(edges[0, 0]):
        raise InputError(
            f"The dates of {sidecar.path if sidecar.dates_in_doubt else recording.name} may be day or month first.",
            "Write them like 2024-02-01.",
        )
    first, last = times[0], times[-1]
    if sidecar.unit == MOMENTS:
        dated = recording.on_calendar and is_epoch(edges[0, 0])
        return np.searchsorted(times, edges + (0 if dated else _origins(edges, recording, first, last)[0]))
    sizes = [conversion(sidecar.unit, "s") or 1.0] if sidecar.unit else [1.0, 1e-3, 1e-6, 1e-9]
    for size in sizes:
        seconds = edges * size
        if is_epoch(seconds[0, 0]) and recording.on_calendar:
            return np.searchsorted(times, seconds - 1e-6)
        for origin in _origins(seconds, recording, first, last):
            reach = (seconds + origin - first) / max(last - first, 1e-9)
            if reach.min() > -0.1 and (0 if size == sizes[0] else 0.5) <= reach.max() < 1.5:
                return np.searchsorted(times, seconds + origin - 1e-6)
    raise InputError(
        f"The times in {sidecar.path}, {edges.min():g} to {edges.max():g}, do not fit {recording.name}, "
        f"which lasts {last - first:g} s.",
        "Give seconds from its start or times on its clock; name another unit in the header: start_ms, start_row.",
    )
