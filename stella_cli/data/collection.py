"""Recordings as read, brought to one set of channels, units, subjects and labels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data.read import read_recordings
from stella_cli.data.recording import UNLABELLED, Recording, natural, same_text
from stella_cli.runtime import channels as names
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.resample import measure_rate

_NO_LABEL = {"", "null", "nan", "na", "n/a", "#n/a", "unlabelled", "unlabeled", "-", "?"}


@dataclass
class Collection:
    reader: str
    recordings: list[Recording]  # each with a rate, these channels, and indices into these labels
    channels: list[str]
    units: list[str]
    labels: list[str]
    rate_hz: float
    warnings: list[str] = field(default_factory=list)


def collect(spec: DataSpec) -> Collection:
    reader, recordings = read_recordings(spec)
    if not recordings:
        raise InputError(f"{spec.path} holds no recordings.", "docs/data.md lists the formats that stella reads.")
    rate_hz = _settle_rates(recordings, spec)
    channels, units = _settle_channels(recordings, spec)
    spelling = _spellings(recording.subject for recording in recordings)
    for recording in recordings:
        recording.subject = spelling[same_text(recording.subject)]
    return Collection(reader, recordings, channels, units, _settle_labels(recordings, spec), rate_hz)


def _settle_rates(recordings: list[Recording], spec: DataSpec) -> float:
    """Give each recording its rate, and return the one that the middle row has."""
    for recording in recordings:
        if recording.rate_hz is None:
            recording.rate_hz = spec.rate if recording.times is None else measure_rate(recording.times[:1_000_000])
        if recording.rate_hz is None:
            raise InputError(f"{recording.name} has no time column.", "Give its sampling rate, as in --rate 50Hz.")
    rates, rows = np.array(sorted((recording.rate_hz, len(recording.values)) for recording in recordings)).T
    return float(f"{rates[np.searchsorted(rows.cumsum(), rows.sum() / 2)]:.3g}")


def _settle_channels(recordings: list[Recording], spec: DataSpec) -> tuple[list[str], list[str]]:
    first = recordings[0]
    wanted = list(spec.channels or first.channels)
    columns, _ = names.match(wanted, [""] * len(wanted), first.channels, first.units, first.name)
    channels, units = [first.channels[column] for column in columns], [first.units[column] for column in columns]
    for recording in recordings:
        if (list(recording.channels), list(recording.units)) != (channels, units):
            columns, factors = names.match(channels, units, recording.channels, recording.units, recording.name)
            recording.values = recording.values[:, columns] * factors
    return channels, units


def _spellings(texts: Iterable[str]) -> dict[str, str]:
    """The commonest way that each name is written."""
    return {same_text(text): text for text, _ in reversed(Counter(text.strip() for text in texts).most_common())}


def _settle_labels(recordings: list[Recording], spec: DataSpec) -> list[str]:
    renamed = dict.fromkeys(_NO_LABEL, "") | {same_text(old): new for old, new in spec.labels.items()}
    for recording in recordings:
        recording.label_names = [renamed.get(same_text(name), name) for name in recording.label_names]
    spelling = _spellings(name for recording in recordings for name in recording.label_names if name)
    labels = sorted(spelling.values(), key=natural)
    index = {same_text(label): number for number, label in enumerate(labels)}
    for recording in recordings:
        table = np.array([*(index.get(same_text(name), UNLABELLED) for name in recording.label_names), UNLABELLED])
        codes = np.full(len(recording.values), UNLABELLED) if recording.labels is None else recording.labels
        recording.labels = table.astype(np.int16)[codes]
    return labels
