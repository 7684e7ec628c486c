"""What a column's name says (sensor, axis, place, unit), and how a recording's channels map onto a model's."""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from typing import NamedTuple, Sequence

import numpy as np

from .errors import InputError

STANDARD_GRAVITY = 9.80665
# unit: (quantity, size in the quantity's base unit, other spellings)
_UNITS = {
    "m/s^2": ("acceleration", 1.0, "m/s2 m/s/s ms2 ms-2 mps2 m/sec2 m/s**2"),
    "g": ("acceleration", STANDARD_GRAVITY, "gs g's gn"),
    "mg": ("acceleration", STANDARD_GRAVITY / 1000, "millig milli-g"),
    "rad/s": ("rotation", 1.0, "rads rad/sec rads-1 radps"),
    "deg/s": ("rotation", math.pi / 180, "dps °/s o/s deg/sec degs degrees/s degrees/sec degps"),
    "mdps": ("rotation", math.pi / 180_000, "mdeg/s"),
    "uT": ("field", 1.0, "μt microtesla"),
    "nT": ("field", 1e-3, ""),
    "gauss": ("field", 100.0, ""),
    "mgauss": ("field", 0.1, ""),
    "T": ("field", 1e6, "tesla"),
    "s": ("time", 1.0, "sec secs second seconds"),
    "ms": ("time", 1e-3, "msec millis millisecond milliseconds"),
    "us": ("time", 1e-6, "μs usec micros microsecond microseconds"),
    "ns": ("time", 1e-9, "nsec nanos nanosecond nanoseconds"),
    "min": ("time", 60.0, "minutes"),
}
_SPELLINGS = {word: unit for unit, row in _UNITS.items() for word in (unit.lower().replace("^", ""), *row[2].split())}
_SENSOR_WORDS = {
    "acc": "a acc accl accel accelerometer acceleration totalacceleration",
    "gyro": "g w gyr gyro gyros gyroscope rotationrate angularvelocity",
    "mag": "m mag magn magnet magnetic magnetometer magneticfield",
    "linear_acc": "linacc linearacc linearaccel linearacceleration linearaccelerometer useracc useracceleration",
    "gravity": "grav gravity",
}
SENSORS = {word: sensor for sensor, words in _SENSOR_WORDS.items() for word in words.split()}
QUANTITY_OF = {"acc": "acceleration", "linear_acc": "acceleration", "gravity": "acceleration"}
QUANTITY_OF.update(gyro="rotation", mag="field")
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[]([^()\[\]]*)[)\]]")
_SUFFIXED = re.compile(r"(.+?)[\s_]+(m_s2|rad_s|deg_s|[^\s_]+)", re.IGNORECASE)
_LONGEST_NAME = 200
AXES = ("x", "y", "z")


@functools.lru_cache(maxsize=4096)
def unit_named(text: str) -> str:
    """Our spelling of a unit; "" if it is not one that we know."""
    return _SPELLINGS.get(re.sub(r"[\s^·]", "", unicodedata.normalize("NFKC", text).lower().replace("_", "/")), "")


def quantity_of(unit: str) -> str:
    return _UNITS[unit][0] if unit in _UNITS else ""


def conversion(source: str, target: str) -> float | None:
    """What to multiply by: 1 where either unit is unknown, None where they measure different things."""
    if source not in _UNITS or target not in _UNITS:
        return 1.0
    return _UNITS[source][1] / _UNITS[target][1] if quantity_of(source) == quantity_of(target) else None


@functools.lru_cache(maxsize=4096)
def name_and_unit(header: str) -> tuple[str, str]:
    """`Acc X (m/s²)` is ("Acc X", "m/s^2"); `gyro_z_dps` is ("gyro_z", "deg/s")."""
    header = " ".join(unicodedata.normalize("NFKC", header[:_LONGEST_NAME]).split())
    bracketed = _BRACKETED.fullmatch(header)
    if bracketed and bracketed[1] and unit_named(bracketed[2]):
        name, unit = bracketed[1], unit_named(bracketed[2])
        if meaning(name).sensor == "mag":  # where G is gauss
            unit = {"g": "gauss", "mg": "mgauss"}.get(unit, unit)
        return name, unit
    suffixed = _SUFFIXED.fullmatch(header)
    if suffixed and meaning(suffixed[1]).axis:
        unit = unit_named(suffixed[2])
        if unit and quantity_of(unit) == QUANTITY_OF.get(meaning(suffixed[1]).sensor):
            return suffixed[1], unit
    return header, ""


def words(name: str) -> list[str]:
    """`leftAccX2` is left, acc, x, 2."""
    return re.findall(
        r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    )


class Meaning(NamedTuple):
    """Two names with one meaning are one channel: `ax`, `accX`, `x_acc` and `Accelerometer X`."""

    place: str  # whatever else the name says
    sensor: str
    axis: str


@functools.lru_cache(maxsize=4096)
def meaning(name: str) -> Meaning:
    aside = _BRACKETED.fullmatch(name[:_LONGEST_NAME])
    if aside and aside[1] and meaning(aside[1]).axis:  # the m of `x (m)` is no magnetometer
        own = meaning(aside[1])
        return own._replace(place=own.place + plain(aside[2]))
    rest = [word for word in words(name) if word != "axis"]
    axis = next((word for word in reversed(rest) if word in AXES), "")
    if axis:
        rest.remove(axis)
    for index, word in enumerate(rest):
        if not axis and word[-1] in AXES and word[:-1] in SENSORS:
            rest[index], axis = word[:-1], word[-1]
        elif not axis and word[0] in AXES and len(word) > 3 and word[1:] in SENSORS:
            rest[index], axis = word[1:], word[0]
    for size, shortest in ((2, 6), (1, 2), (1, 1)):  # "linear acceleration", then "acc", then the "a" of "ax"
        for index in range(len(rest) - size + 1):
            word = "".join(rest[index : index + size])
            if word in SENSORS and len(word) >= shortest and (axis or len(word) > 1):
                return Meaning("".join(rest[:index] + rest[index + size :]), SENSORS[word], axis)
    return Meaning("".join(rest), "", axis)


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return "".join(words(name)) or name.strip()


def find(name: str, among: Sequence[str]) -> int | None:
    """Where the channel `name` is, under whichever spelling; None unless there is exactly one such."""
    for key in (str, plain, meaning):
        wanted = key(name)
        found = [index for index, other in enumerate(among) if key(other) == wanted]
        if found:
            return found[0] if len(found) == 1 else None
    return None


class Mapping(NamedTuple):
    """How to make a model's channels from a recording's columns."""

    columns: list[int]
    factors: np.ndarray
    gravity: list[tuple[int, int, float]]  # (channel, column, factor) to add, where the recording keeps gravity apart
    stated: list[bool]  # whether both sides name the channel's unit

    def apply(self, values: np.ndarray) -> np.ndarray:
        mapped = values.take(self.columns, axis=1) * self.factors
        for channel, column, factor in self.gravity:
            mapped[:, channel] += values[:, column] * factor
        return mapped


def match(
    wanted: Sequence[str], wanted_units: Sequence[str], found: Sequence[str], found_units: Sequence[str], origin: str
) -> Mapping:
    """Find each wanted channel by name, and the factor that brings it to the wanted unit."""
    sources = [_sources(name, found) for name in wanted]
    missing = [name for name, columns in zip(wanted, sources) if not columns or sources.count(columns) > 1]
    if missing:
        raise InputError(
            f"{origin} lacks {len(missing)} of the {len(wanted)} channels needed: {listed(missing)}. "
            f"It has: {listed(found) or 'none'}.",
            "Channels are matched by name. Record the missing ones, or correct a name with --rename OLD=NEW.",
        )

    def factor(channel: int, column: int) -> float:
        unit = wanted_units[channel] or found_units[sources[channel][0]]
        size = conversion(found_units[column], unit)
        if size is None:
            raise InputError(
                f"{origin} has {found[column]} in {found_units[column]}, which cannot be converted to {unit}.",
                "Check that the column holds the sensor that its name says.",
            )
        return size

    return Mapping(
        [columns[0] for columns in sources],
        np.array([factor(channel, columns[0]) for channel, columns in enumerate(sources)], dtype=np.float32),
        [(channel, more, factor(channel, more)) for channel, columns in enumerate(sources) for more in columns[1:]],
        [bool(unit and found_units[columns[0]]) for unit, columns in zip(wanted_units, sources)],
    )


def _sources(name: str, found: Sequence[str]) -> list[int]:
    column = find(name, found)
    if column is not None:
        return [column]
    meanings = [meaning(other) for other in found]
    parts = [meaning(name)._replace(sensor=sensor) for sensor in ("linear_acc", "gravity")]
    whole = meaning(name).sensor == "acc" and all(part in meanings for part in parts)
    return [meanings.index(part) for part in parts] if whole else []


def triples(channels: Sequence[str]) -> dict[tuple[str, str], tuple[int, int, int]]:
    """The x, y, z columns of each (place, sensor) that has all three."""
    meanings = {meaning(name): index for index, name in enumerate(channels)}
    groups = {}
    for place, sensor, _ in meanings:
        x, y, z = (meanings.get(Meaning(place, sensor, axis)) for axis in AXES)
        if x is not None and y is not None and z is not None:
            groups[place, sensor] = (x, y, z)
    return groups


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(name if len(name) <= 80 else name[:77] + "..." for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
