"""What was understood of some recordings, and a profile to go on from."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tomlkit

from stella_cli.config.data import DataSpec
from stella_cli.config.profile import OWN_DATA_PROFILE, load_profile
from stella_cli.config.strict import shipped
from stella_cli.data.copies import find_copies
from stella_cli.data.corpus import reading_key
from stella_cli.data.datasets.catalog import downloaded
from stella_cli.data.recording import Recording, natural
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.resample import gap_limit
from stella_cli.workspace import Workspace, replacing

if TYPE_CHECKING:
    from stella_cli.data.collection import Collection

Summary = dict[str, Any]
_SUMMARIES = "cache/summaries"
_WORTH_KEEPING_S = 0.3
_CHUNK_ROWS = 1 << 20


def data_at(path: Path, workspace: Workspace) -> DataSpec:
    """The data at a path, or that of a profile given by name or as a file."""
    if path.suffix.lower() != ".toml" and (path.exists() or str(path) not in shipped("profiles")):
        return DataSpec(path=path.resolve())
    spec = load_profile(str(path)).data
    return spec.changed({"path": spec.path or downloaded(spec.reader, workspace)})


def inspected(
    spec: DataSpec, workspace: Workspace, draw: Callable[["Collection", Summary], None] | None = None
) -> Summary:
    """A summary that was slow to make is kept, and so is what was said while reading."""
    key = reading_key(spec)
    if not draw and (kept := workspace.recall(_SUMMARIES, key, ["summary", "said"])):
        for level, message in kept["said"]:
            log.log(level, "%s", message)
        return kept["summary"]
    from stella_cli.data.collection import collect

    said, began = [], time.monotonic()

    def listen(record: logging.LogRecord) -> bool:
        if not record.getMessage().endswith("..."):  # as a progress bar does without a terminal
            said.append((record.levelno, record.getMessage()))
        return True

    log.addFilter(listen)
    try:
        collection = collect(spec)
    finally:
        log.removeFilter(listen)
    summary = summarise(collection) | {
        "settings": spec.model_dump(mode="json", exclude_defaults=True, exclude={"path"})
    }
    if time.monotonic() - began > _WORTH_KEEPING_S:
        with suppress(OSError):  # looking at data needs no folder that can be written
            workspace.note(_SUMMARIES, key, {"summary": summary, "said": said})
    if draw:
        draw(collection, summary)
    return summary


def summarise(collection: "Collection") -> Summary:
    recordings = collection.recordings
    seconds = np.zeros(len(collection.labels) + 1)  # unlabelled first
    faults: Counter[str] = Counter(gaps=0, repeated_times=0, incomplete_rows=0)
    trainable = np.zeros(len(seconds), dtype=bool)
    for recording in recordings:
        for first in range(0, len(recording.values), _CHUNK_ROWS):
            assert recording.labels is not None and recording.rate_hz
            chunk = slice(first, first + _CHUNK_ROWS)
            rows = np.bincount(recording.labels[chunk] + 1, minlength=len(seconds))
            seconds += rows / recording.rate_hz
            trainable |= (rows > 0) & (recording.part != "test")
            faults.update(_faults(recording, chunk))
    rates = [recording.rate_hz or 0 for recording in recordings]
    return {
        "format": ", ".join(dict.fromkeys(recording.format or collection.reader for recording in recordings)),
        "recordings": len(recordings),
        "samples": sum(recording.rows_read for recording in recordings),
        "duration_s": round(float(seconds.sum()), 2),
        "rate_hz": collection.rate_hz,
        "rate_range_hz": [round(min(rates), 2), round(max(rates), 2)],
        "channels": collection.channels,
        "units": collection.likely_units,
        "units_from_gravity": collection.units != collection.likely_units,
        "ignored_columns": collection.ignored,
        **faults,
        "subjects": sorted({recording.subject for recording in recordings} - {""}, key=natural),
        "labels": collection.labels,
        "label_seconds": dict(zip(collection.labels, seconds[1:].round(2).tolist(), strict=True)),
        "unlabelled_s": round(float(seconds[0]), 2),
        "marked": dict(Counter(recording.part for recording in recordings if recording.part)),
        "labels_only_in_test": list(compress(collection.labels, ~trainable[1:])),
        "duplicates": [[recordings[number].name for number in pair] for pair in find_copies(recordings)],
    }


def _faults(recording: Recording, chunk: slice) -> dict[str, int]:
    assert recording.rate_hz
    finite = np.isfinite(recording.values[chunk])
    whole = np.ones(len(finite), dtype=bool) if finite.all() else finite.all(axis=1)
    times = np.arange(len(whole)) / recording.rate_hz if recording.times is None else recording.times[chunk]
    steps = np.diff(times[whole])
    return {
        "gaps": int(np.count_nonzero(np.abs(steps) > gap_limit(recording.rate_hz))),
        "repeated_times": int(np.count_nonzero(steps == 0)),
        "incomplete_rows": int(np.count_nonzero(~whole)),
    }


def write_profile(path: Path, spec: DataSpec, summary: Summary) -> None:
    """A profile that reads the data as it was just read, with the choices that people most often change laid out."""
    data: dict[str, Any] = {}
    if spec.path:  # relative where the two can move together
        folder = path.resolve().parent
        data["path"] = str(spec.path.relative_to(folder) if spec.path.is_relative_to(folder) else spec.path)
    data |= spec.model_dump(mode="json", exclude_defaults=True, exclude={"path", "labels"})
    data |= {"channels": summary["channels"]}
    document = tomlkit.document()
    document.update(
        extends=OWN_DATA_PROFILE, description=f"{summary['recordings']} recordings ({summary['format']})", data=data
    )
    labels = tomlkit.table().add(tomlkit.comment('A language model reads these, so use words. "" leaves a label out.'))
    labels.update(spec.labels | {label: label for label in summary["labels"] if label not in spec.labels.values()})
    document["data"]["labels"] = labels
    split = tomlkit.table().add(tomlkit.comment("With none named, the last subjects are held out."))
    split.update(test_subjects=[], validation_subjects=[])
    document.update(split=split, window={"length": "2s", "stride": "1s", "rate": f"{summary['rate_hz']:g}Hz"})
    if path.exists():
        raise InputError(f"{path} already exists.", "Choose another name, or delete it first.")
    with replacing(path) as draft:
        draft.write_text(tomlkit.dumps(document), encoding="utf-8")
