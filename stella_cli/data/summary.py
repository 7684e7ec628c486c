"""What was understood of some recordings, and a profile to go on from."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from stella_cli.config.data import DataSpec
from stella_cli.config.profile import OWN_DATA_PROFILE, load_profile
from stella_cli.config.strict import shipped
from stella_cli.data.collection import Collection
from stella_cli.data.copies import find_copies
from stella_cli.data.datasets.catalog import downloaded
from stella_cli.data.recording import Recording, natural
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.resample import gap_limit
from stella_cli.workspace import Workspace

_CHUNK_ROWS = 1 << 20


def data_at(path: Path, workspace: Workspace) -> DataSpec:
    """The data at a path, or that of a profile given by name or as a file."""
    if path.suffix.lower() != ".toml" and (path.exists() or str(path) not in shipped("profiles")):
        return DataSpec(path=path.resolve())
    spec = load_profile(str(path)).data
    return spec.changed({"path": spec.path or downloaded(spec.reader, workspace)})


def summarise(collection: Collection) -> dict[str, Any]:
    recordings = collection.recordings
    seconds = np.zeros(len(collection.labels) + 1)  # unlabelled first
    faults: Counter[str] = Counter(gaps=0, repeated_times=0, incomplete_rows=0)
    for recording in recordings:
        for first in range(0, len(recording.values), _CHUNK_ROWS):
            assert recording.labels is not None and recording.rate_hz
            chunk = slice(first, first + _CHUNK_ROWS)
            seconds += np.bincount(recording.labels[chunk] + 1, minlength=len(seconds)) / recording.rate_hz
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


def write_profile(path: Path, spec: DataSpec, summary: dict[str, Any]) -> None:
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
    try:
        with path.open("x", encoding="utf-8") as file:
            tomlkit.dump(document, file)
    except FileExistsError as error:
        raise InputError(f"{path} already exists.", "Choose another name, or delete it first.") from error
