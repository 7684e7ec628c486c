"""Recordings as read, brought to one set of channels, units, subjects and labels."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data.read import BY_POSITION, OWN_FILES, read_recordings
from stella_cli.data.recording import MOST_LABELS, UNLABELLED, Recording, natural, required_rate, same_text, usual_rate
from stella_cli.data.scales import check_gravity, drop_wild_values
from stella_cli.progress import log
from stella_cli.runtime import channels as names
from stella_cli.runtime.channels import listed, meaning
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.resample import measure_rate

_NO_LABEL = ("", "null", "nan", "na", "n/a", "#n/a", "unlabelled", "unlabeled", "-", "?")
_SENSOR_ORDER = ("acc", "linear_acc", "gravity", "gyro", "mag", "")
_SAMPLE_ROWS = 200_000


@dataclass
class Collection:
    reader: str
    recordings: list[Recording]  # each with a rate, these channels, and indices into these labels
    channels: list[str]
    units: list[str]  # as the files or the user state them
    likely_units: list[str]  # also those of accelerometers, which gravity gives away
    labels: list[str]
    rate_hz: float
    ignored: list[str]  # columns that are not channels


def collect(spec: DataSpec) -> Collection:
    reader, recordings = read_recordings(spec)
    if not recordings:
        raise InputError(f"{spec.path} holds no recordings.", "docs/data.md lists the formats that stella reads.")
    rate_hz = _settle_rates(recordings)
    labels = settle_labels(recordings, spec)
    spelling = _spellings(Counter(recording.subject for recording in recordings))
    for recording in recordings:
        recording.subject = spelling[same_text(recording.subject)]
    ignored = list(dict.fromkeys(name for recording in recordings for name in recording.ignored))
    wanted = _chosen(recordings, spec.channels) if spec.channels else _usual(recordings, reader, ignored)
    channels, units = _settle_channels(recordings, wanted)
    drop_wild_values(recordings, channels)
    likely_units = check_gravity(recordings, channels, units)
    return Collection(reader, recordings, channels, units, likely_units, labels, rate_hz, ignored)


def _settle_rates(recordings: list[Recording]) -> float:
    """Give each recording its rate, and return the usual one."""
    for recording in recordings:
        if recording.times is None:
            required_rate(recording)
        elif recording.rate_hz is None:
            recording.rate_hz = measure_rate(recording.times[:_SAMPLE_ROWS])
    timed = [(recording.rate_hz, len(recording.values)) for recording in recordings if recording.rate_hz]
    if not timed:
        raise InputError(f"{recordings[0].name} has samples from one moment only.", "Give a longer recording.")
    usual = usual_rate(timed)
    for recording in recordings:
        recording.rate_hz = recording.rate_hz or usual
    return usual


def _chosen(recordings: list[Recording], wanted: tuple[str, ...]) -> list[str]:
    """A sensor's name, such as "gyro" or "wrist_acc", stands for its axes."""
    found = recordings[0].channels
    chosen: list[str] = []
    for name in wanted:
        place, sensor, axis = meaning(name)
        axes = [other for other in found if meaning(other).sensor == sensor and place in ("", meaning(other).place)]
        column = names.find(name, found)
        chosen += [found[column]] if column is not None else _in_order(axes) if sensor and axes and not axis else [name]
    return list(dict.fromkeys(chosen))


def _in_order(channels: list[str]) -> list[str]:
    """One order, whatever the file's: x, y, z of each sensor, accelerometers first."""

    def position(name: str) -> tuple:
        place, sensor, axis = meaning(name)
        return not axis, _SENSOR_ORDER.index(sensor), natural(place), axis

    return sorted(channels, key=position)


def _usual(recordings: list[Recording], reader: str, ignored: list[str]) -> list[str]:
    """The channels that most recordings have, less empty columns and those that only count or identify."""
    common = Counter(frozenset(map(meaning, recording.channels)) for recording in recordings).most_common(1)[0][0]
    alike = [recording for recording in recordings if frozenset(map(meaning, recording.channels)) == common]
    channels = list(alike[0].channels)
    if reader != OWN_FILES:
        return channels if reader in BY_POSITION else _in_order(channels)
    if rare := {name for recording in recordings for name in recording.channels if meaning(name) not in common}:
        log.warning("Only some recordings have %s, so they are not used.", listed(sorted(rare)))
    some = alike[:: max(1, len(alike) // 200)]
    rows = max(2000, _SAMPLE_ROWS // len(some))
    vectors = {column for columns in names.triples(channels).values() for column in columns}
    kept = []
    for name in channels:
        columns = [r.values[:, list(map(meaning, r.channels)).index(meaning(name))] for r in some]
        if not any(np.isfinite(column).any() for column in columns):
            log.warning("The column %r is empty, so it is not a channel.", name)
        elif (
            channels.index(name) not in vectors
            and not meaning(name).sensor
            and _is_bookkeeping([column[:rows] for column in columns], some)
        ):
            log.warning(
                "The column %r looks like a counter or an id, so it is not a channel (see data.channels).", name
            )
        else:
            kept.append(name)
    ignored += [name for name in channels if name not in kept]
    if not kept:
        raise InputError(f"No column holds sensor readings: {listed(channels)}.", "Name them in data.channels.")
    return _in_order(kept)


def _is_bookkeeping(columns: list[np.ndarray], recordings: list[Recording]) -> bool:
    """A reading goes up and down. A counter goes one way until it wraps; an id changes with the label at most."""
    steps = np.concatenate([np.diff(column[np.isfinite(column)]) for column in columns])
    ups, downs = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    labels = (r.labels[: len(column)] for r, column in zip(recordings, columns, strict=True) if r.labels is not None)
    label_changes = sum(np.count_nonzero(np.diff(codes)) for codes in labels)
    return bool(
        ups + downs <= label_changes + len(steps) / 1000
        or min(ups, downs) < 0.12 * max(ups, downs)
        or np.count_nonzero(steps == 1) > 0.7 * (ups + downs)
    )


def _settle_channels(recordings: list[Recording], wanted: list[str]) -> tuple[list[str], list[str]]:
    units = [""] * len(wanted)
    kinds = {(recording.channels, recording.units): recording.name for recording in reversed(recordings)}
    for (channels, own_units), origin in kinds.items():  # the first recording that states a unit sets it
        columns = names.match(wanted, [""] * len(wanted), channels, own_units, origin).columns
        units = [own_units[column] or unit for column, unit in zip(columns, units, strict=True)]
    mappings = {kind: names.match(wanted, units, *kind, origin) for kind, origin in kinds.items()}
    for recording in recordings:
        mapping = mappings[recording.channels, recording.units]
        if len(recording.channels) == len(wanted) and not mapping.gravity and recording.values.flags.writeable:
            if mapping.columns != list(range(len(wanted))) or (mapping.factors != 1).any():
                for first in range(0, len(recording.values), _SAMPLE_ROWS):  # in place: a file may be gigabytes
                    block = recording.values[first : first + _SAMPLE_ROWS]
                    block[:] = mapping.apply(block)
        else:
            recording.values = mapping.apply(recording.values)
        recording.channels, recording.units = tuple(wanted), tuple(units)
    return wanted, units


def _spellings(counts: Counter[str]) -> dict[str, str]:
    """The commonest way that each name is written."""
    return {same_text(text): _tidy(text) for text, _ in reversed(counts.most_common())}


def _tidy(text: str) -> str:
    """Spreadsheets write 12 as 12.0, and macOS writes an accent apart from its letter."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", text.replace("\0", "").strip()))


def settle_labels(recordings: list[Recording], spec: DataSpec) -> list[str]:
    renamed = dict.fromkeys(_NO_LABEL, "") | {same_text(old): new for old, new in spec.labels.items()}
    counts: Counter[str] = Counter()
    runs = []
    for recording in recordings:
        codes = (
            np.broadcast_to(np.int16(UNLABELLED), len(recording.values))
            if recording.labels is None
            else recording.labels
        )
        starts = np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
        sizes = np.diff(starts, append=len(codes))
        given = [recording.label_names[code] if code != UNLABELLED else "" for code in codes[starts].tolist()]
        texts = [renamed.get(same_text(text), text) for text in given]
        for text, size in zip(texts, sizes.tolist(), strict=True):
            counts[text] += size
        runs.append((texts, sizes))
    del counts[""]
    labels = sorted(_spellings(counts).values(), key=natural)
    if len(labels) > MOST_LABELS:
        raise InputError(f"The data has more than {MOST_LABELS} labels.", "Check them with `stella data inspect`.")
    index = {same_text(label): number for number, label in enumerate(labels)}
    for recording, (texts, sizes) in zip(recordings, runs, strict=True):
        numbers = np.array([index.get(same_text(text), UNLABELLED) for text in texts], dtype=np.int16)
        recording.label_names, recording.labels = labels, np.repeat(numbers, sizes)
    return labels
