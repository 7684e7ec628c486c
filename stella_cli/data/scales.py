"""Judging the size of the values: garbled numbers, and what gravity says of the units."""

import numpy as np

from stella_cli.data.recording import Recording
from stella_cli.progress import log
from stella_cli.runtime import channels as names
from stella_cli.runtime.channels import STANDARD_GRAVITY, listed
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.scale import GRAVITY_TOLERANCE

_BLOCK_ROWS = 200_000
_SAMPLE_ROWS = 20_000
_WILD = 1000  # times the 99.9th percentile
_MARKERS, _MARKED = (999, 9999), 10  # what loggers write for "no value", where it is this many times that percentile


def drop_wild_values(recordings: list[Recording], channels: list[str]) -> None:
    """One garbled number or -9999 marker would set the scale that all the data is normalised by.

    Each subject is judged by their own values, so that whoever is held out has no say in what is trained on.
    """
    subjects: dict[str, list[np.ndarray]] = {}
    for recording in recordings:
        subjects.setdefault(recording.subject, []).append(recording.values)
    wild = np.zeros(len(channels), dtype=np.int64)
    for own in subjects.values():
        usual = _usual_sizes(own)
        for block in (rows[first : first + _BLOCK_ROWS] for rows in own for first in range(0, len(rows), _BLOCK_ROWS)):
            if not max(block.max(), -block.min()) <= _MARKED * usual.min():
                sizes = np.abs(block)
                beyond = (sizes > _WILD * usual) | (np.isin(sizes, _MARKERS) & (sizes > _MARKED * usual))
                block[beyond] = np.nan
                wild += beyond.sum(axis=0)
    if wild.any():
        where = listed([name for name, count in zip(channels, wild, strict=True) if count])
        log.warning("%d values of %s are far beyond the usual size; they count as missing.", wild.sum(), where)


def _usual_sizes(recordings: list[np.ndarray]) -> np.ndarray:
    step = sum(map(len, recordings)) // _SAMPLE_ROWS + 1
    sample = np.abs(np.nan_to_num(np.concatenate([values[::step] for values in recordings]), posinf=0, neginf=0))
    sample[sample == sample.max(axis=0)] = 0  # a marker may be common
    sizes = np.quantile(sample, 0.999, axis=0, method="lower").astype(np.float64)
    return np.where(sizes > 0, sizes, np.inf)


def check_gravity(recordings: list[Recording], channels: list[str], units: list[str]) -> list[str]:
    """Gravity is a ruler: it shows recordings on different scales, and the unit where none is stated."""
    likely = list(units)
    some = recordings[:: max(1, len(recordings) // 2000)]
    for (_, sensor), columns in names.triples(channels).items():
        if sensor not in ("acc", ""):
            continue
        levels = {recording.name: level for recording in some if (level := _gravity(recording, list(columns)))}
        if len(levels) < len(some) / 2:
            continue
        low, high = min(levels, key=levels.__getitem__), max(levels, key=levels.__getitem__)
        known = [level for level in levels.values() if 0.8 < level < 1.25 or 0.8 < level / STANDARD_GRAVITY < 1.25]
        if known and levels[high] > 1.5 * GRAVITY_TOLERANCE * levels[low] and levels[low] > 0.8:
            raise InputError(
                f"Gravity measures {levels[low]:.3g} in {low} and {levels[high]:.3g} in {high}, "
                "so their units differ (g is 1, m/s^2 is 9.8).",
                "Convert one of them, or write each file's unit in its header, as in `acc_x (g)`.",
            )
        level = float(np.median(list(levels.values())))
        for unit, size in (("g", 1.0), ("m/s^2", STANDARD_GRAVITY)):
            if 0.85 < level / size < 1.15 and sensor == "acc":
                stated = units[columns[0]]
                if stated not in ("", unit):
                    log.warning(
                        "%s is said to be in %s, but gravity measures %.3g.", channels[columns[0]], stated, level
                    )
                for column in columns:
                    likely[column] = units[column] or unit
    return likely


def _gravity(recording: Recording, columns: list[int]) -> float | None:
    """The size of the steady part of the signal, if there is one."""
    rows = recording.values[:: max(1, len(recording.values) // 200), columns].astype(np.float64)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        return None
    level = float(np.median(np.linalg.norm(rows, axis=1)))
    return level if np.linalg.norm(rows.mean(axis=0)) > 0.3 * level else None
