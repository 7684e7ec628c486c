"""The general reader: whatever files an app or a logger left, as recordings."""

import csv
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from fnmatch import fnmatch

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data import arrays, paths
from stella_cli.data.file_groups import join_files
from stella_cli.data.grouping import recordings_of
from stella_cli.data.labelling import apply_sidecar
from stella_cli.data.recording import MOST_CHANNELS, Recording
from stella_cli.data.scenarios import SCENARIO_FILE
from stella_cli.data.sidecars import Sidecar, read_sidecar
from stella_cli.data.source import Member
from stella_cli.data.tables import PARQUET, TableReader
from stella_cli.progress import log, task
from stella_cli.runtime.channels import STANDARD_GRAVITY, listed, meaning, plain, triples
from stella_cli.runtime.columns import Plan, make_plan, with_units
from stella_cli.runtime.dialects import SENSOR_LOGGER
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import NoTable

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".log", ".dat", ".data", ".jsonl", ".ndjson")
_ARRAYS = (".npy", ".ts", ".json", ".cbor")
_UNREAD = (".xlsx", ".xls", ".ods", ".gz", ".bz2", ".xz", ".7z", ".rar", ".tar", ".mat", ".npz", ".pkl", ".h5")
_PROSE = re.compile(r"read_?me|licen[cs]e|changelog|sha\d+|md5", re.IGNORECASE)
_APP_DETAILS = re.compile(r"(.*/)?(meta/\w+|Metadata|Annotation)\.csv", re.IGNORECASE)
_FORMATS = "stella reads CSV and other text tables, Parquet, .npy, UEA .ts and Edge Impulse files (docs/data.md)."
_MOST_DEVICES = 19  # a full-body suit has 17
_SLOW_BYTES, _SLOW_FILES = 30_000_000, 500


def read_own_files(members: list[Member], spec: DataSpec, labelled: bool = True) -> list[Recording]:
    """Without `labelled`, nothing but the samples is looked at."""
    if len(members) > 1:
        members = [member for member in members if not _is_excluded(member, spec)]
    names = {name.lower() for member in members for name in (member.path.name, member.path.stem, *member.path.parts)}
    sidecars: list[Sidecar] = []
    data = []
    for member in members:
        may_label = len(members) > 1 and member.suffix in (*_TEXT, ".labels")
        if may_label and (sidecar := read_sidecar(member, names, spec.rename)):
            sidecars.append(sidecar)
        elif member.suffix in (*_TEXT, *PARQUET, *_ARRAYS) or len(members) == 1:
            data.append(member)
    if not data or data[0].suffix in _UNREAD:
        found = listed(sorted({member.suffix or member.path.name for member in members})) or "nothing"
        raise InputError(f"{spec.path} holds no recordings that can be read, only: {found}.", _FORMATS)
    if unread := [str(member) for member in members if member.suffix in _UNREAD]:
        log.warning("Left out, as their format cannot be read: %s. Save any recordings as CSV.", listed(unread, 6))

    recordings = join_files(read_streams(data, spec, split_captures=labelled))
    if labelled:
        _label(recordings, sidecars, spec)
    return recordings


def _is_excluded(member: Member, spec: DataSpec) -> bool:
    names = (str(member).lower(), member.path.name.lower())
    return bool(_PROSE.match(member.path.name)) or any(fnmatch(n, p.lower()) for n in names for p in spec.exclude)


def _label(recordings: list[Recording], sidecars: list[Sidecar], spec: DataSpec) -> None:
    """A path pattern overrides columns, and index files override both. Other paths only fill in what is left."""
    if not spec.path_pattern and sidecars:
        paths.infer(recordings, guess=False)
    if spec.path_pattern:
        paths.apply_pattern(recordings, spec.path_pattern)
    for sidecar in sidecars:
        apply_sidecar(sidecar, recordings)
    paths.infer(recordings, guess=not spec.path_pattern)


def read_streams(members: list[Member], spec: DataSpec, split_captures: bool = False) -> list[Recording]:
    """Each file's recordings, before the files of different sensors are joined."""
    hints, by_path = spec.hints(), {str(member).lower(): member for member in members}
    plans: dict[Member, Plan] = {}
    planned: dict[tuple[int, str], Plan] = {}  # by layout and sensor
    streams: list[Recording] = []
    refusals: dict[Member, InputError] = {}
    with TableReader.open() as reader:
        with _bar("Looking at each file", len(members), _SLOW_FILES) as update:
            for number, member in enumerate(members):
                update(number)
                if _APP_DETAILS.fullmatch(str(member)) and len(members) > 1:
                    continue
                try:
                    if member.suffix in _ARRAYS:
                        streams += [_hinted(stream, spec) for stream in _read_array(member, by_path, spec)]
                    else:
                        layout, sensor = reader.layout(member, spec.columns), paths.sensor_and_rest(member.path)[0]
                        if (kind := (id(layout), sensor)) not in planned:
                            planned[kind] = make_plan(layout, str(member), hints, sensor)
                        plans[member] = replace(planned[kind], origin=str(member))
                except NoTable as error:
                    refusals[member] = error
        chosen = _with_motion(plans, spec)
        for plan in chosen.values():
            plan.check()
            _check_width(plan, spec)
        slow_bytes = _SLOW_BYTES * (len(chosen) <= _SLOW_FILES)
        with _bar("Reading", sum(member.size for member in chosen), slow_bytes) as update:
            for (member, plan), table in zip(chosen.items(), reader.read(chosen, update), strict=True):
                for stream in recordings_of(table, plan, member.path, split_captures):
                    streams.append(
                        _sensor_logger(stream, by_path, spec) if plan.dialect.name == SENSOR_LOGGER else stream
                    )
    if not streams:
        if refusals:
            raise next(iter(refusals.values()))
        columns = listed([name for plan in plans.values() for name in plan.layout.names])
        raise InputError(f"{spec.path} has no sensor readings. Its columns: {columns or 'none'}.", _FORMATS)
    if skipped := [
        str(member)
        for member in (*refusals, *plans)
        if member not in chosen and member.path.name.lower() != SCENARIO_FILE
    ]:
        log.warning("Left out, as they hold no motion samples: %s.", listed(skipped, 6))
    return streams


def _check_width(plan: Plan, spec: DataSpec) -> None:
    if len(plan.channels) > MOST_CHANNELS:
        raise InputError(f"{plan.origin} has more than {MOST_CHANNELS} channels.", "Give a row per sample.")
    numbered = [name for name in plan.names if meaning(name).axis == "x" and meaning(name).place.isdecimal()]
    if len(numbered) > _MOST_DEVICES and plan.clock_kind in ("", "counter") and not spec.channels:
        raise InputError(
            f"Each row of {plan.origin} seems to be a whole window: it has {listed(numbered, 3)}, and no time.",
            "Give a row per sample, or X.npy and Y.npy. If these are separate sensors, name them with --channels.",
        )


def _bar(title: str, total: int, slow: int) -> AbstractContextManager[Callable[..., None]]:
    return task(title, total) if total > slow else nullcontext(lambda done: None)


def _read_array(member: Member, by_path: dict[str, Member], spec: DataSpec) -> Iterable[Recording]:
    if member.suffix == ".npy":
        return arrays.read_npy(member, by_path, spec.columns)
    return arrays.read_ts(member, spec.columns) if member.suffix == ".ts" else [arrays.read_edge_impulse(member)]


def _hinted(stream: Recording, spec: DataSpec) -> Recording:
    if len(stream.channels) > MOST_CHANNELS:
        raise InputError(f"{stream.name} has more than {MOST_CHANNELS} channels.", "Give [samples, channels].")
    if spec.rename:
        renamed = {plain(old): new for old, new in spec.rename.items()}
        names = [renamed.get(plain(name), name) for name in stream.channels]
        kept = [column for column, name in enumerate(names) if name]
        stream.values, stream.channels = stream.values[:, kept], tuple(names[column] for column in kept)
        stream.units = tuple(stream.units[column] for column in kept)
    stream.units = with_units(stream.channels, stream.units, spec.units)
    stream.rate_hz = stream.rate_hz or spec.rate
    return stream


def _with_motion(plans: dict[Member, Plan], spec: DataSpec) -> dict[Member, Plan]:
    """Beside motion sensors, apps save location, battery and device details, which are not recordings."""
    plans = {
        member: plan
        for member, plan in plans.items()
        if plan.channels
        and not (plan.dialect.skip and re.search(plan.dialect.skip, member.path.name) and len(plans) > 1)
    }
    wanted = {
        member: plan
        for member, plan in plans.items()
        if any(meaning(name).axis or name in spec.channels for name in plan.names)
    }
    return wanted or plans


def _sensor_logger(stream: Recording, by_path: dict[str, Member], spec: DataSpec) -> Recording:
    """What the app's columns mean depends on the file and on a setting; its UNITS.md has the facts."""
    path = stream.files[0]
    columns = triples(stream.channels).get(("", "acc")) if path.stem == "Accelerometer" else None
    first = stream.values[:100, columns or []]
    steady = np.nansum(first, axis=0) / np.isfinite(first).sum(axis=0).clip(1)
    if columns and np.linalg.norm(steady) < STANDARD_GRAVITY / 2:
        stream.channels = tuple(name.replace("acc", "linear_acc") for name in stream.channels)
    details = by_path.get(str(path.with_name("Metadata.csv")).lower())
    settings = next(csv.DictReader(details.head(2)), {}) if details else {}
    standard = settings.get("standardisation") == "true"
    if "rotationratex" in map(plain, stream.channels):
        units = {"linear_acc": "m/s^2" if standard else "g"}
        units["gravity"] = "g" if path.stem == "WristMotion" and not standard else "m/s^2"
        pairs = zip(stream.channels, stream.units, strict=True)
        stream.units = with_units(stream.channels, [units.get(meaning(n).sensor, own) for n, own in pairs], spec.units)
    return stream
