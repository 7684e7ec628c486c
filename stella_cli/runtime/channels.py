"""What a column's name says (sensor, axis, place, unit), and how a recording's channels map onto a model's."""

from __future__ import annotations

import math
import re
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
    "deg/s": ("rotation", math.pi / 180, "dps °/s º/s deg/sec degs degrees/s degrees/sec degps"),
    "mdps": ("rotation", math.pi / 180_000, "mdeg/s"),
    "uT": ("field", 1.0, "µt μt microtesla"),
    "nT": ("field", 1e-3, ""),
    "gauss": ("field", 100.0, ""),
    "mgauss": ("field", 0.1, ""),
    "T": ("field", 1e6, "tesla"),
    "s": ("time", 1.0, "sec secs second seconds"),
    "ms": ("time", 1e-3, "msec millis millisecond milliseconds"),
    "us": ("time", 1e-6, "µs μs usec micros microsecond microseconds"),
    "ns": ("time", 1e-9, "nsec nanos nanosecond nanoseconds"),
    "min": ("time", 60.0, "minutes"),
}
_SPELLINGS = {word: unit for unit, row in _UNITS.items() for word in (unit.lower().replace("^", ""), *row[2].split())}
_SENSOR_WORDS = {
    "acc": "a acc accl accel accelerometer acceleration",
    "gyro": "g w gyr gyro gyros gyroscope rotationrate angularvelocity",
    "mag": "m mag magn magnet magnetometer magneticfield",
    "linear_acc": "linacc linearacc linearaccel linearacceleration useracc useracceleration",
    "gravity": "grav gravity",
}
_SENSORS = {word: sensor for sensor, words in _SENSOR_WORDS.items() for word in words.split()}
_QUANTITY_OF = {"acc": "acceleration", "linear_acc": "acceleration", "gravity": "acceleration"}
_QUANTITY_OF.update(gyro="rotation", mag="field")
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[]([^()\[\]]*)[)\]]")
_SUFFIXED = re.compile(r"(.+?)[\s_]+(m_s2|rad_s|deg_s|[^\s_]+)", re.IGNORECASE)
AXES = ("x", "y", "z")


def unit_named(text: str) -> str:
    """Our spelling of a unit; "" if it is not one that we know."""
    return _SPELLINGS.get(re.sub(r"[\s^·]", "", text.lower().replace("²", "2").replace("_", "/")), "")


def quantity_of(unit: str) -> str:
    return _UNITS[unit][0] if unit in _UNITS else ""


def conversion(source: str, target: str) -> float | None:
    """What to multiply by: 1 where either unit is unknown, None where they measure different things."""
    if source not in _UNITS or target not in _UNITS:
        return 1.0
    return _UNITS[source][1] / _UNITS[target][1] if quantity_of(source) == quantity_of(target) else None


def name_and_unit(header: str) -> tuple[str, str]:
    """`Acc X (m/s²)` is ("Acc X", "m/s^2"); `gyro_z_dps` is ("gyro_z", "deg/s")."""
    header = " ".join(header.split())
    bracketed = _BRACKETED.fullmatch(header)
    if bracketed and bracketed[1] and unit_named(bracketed[2]):
        name, unit = bracketed[1], unit_named(bracketed[2])
        if meaning(name).sensor == "mag":  # where G is gauss
            unit = {"g": "gauss", "mg": "mgauss"}.get(unit, unit)
        return name, unit
    suffixed = _SUFFIXED.fullmatch(header)
    if suffixed and meaning(suffixed[1]).axis:
        unit = unit_named(suffixed[2])
        if unit and quantity_of(unit) == _QUANTITY_OF.get(meaning(suffixed[1]).sensor):
            return suffixed[1], unit
    return header, ""


def words(name: str) -> list[str]:
    """`leftAccX2` is left, acc, x, 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


class Meaning(NamedTuple):
    """Two names with one meaning are one channel: `ax`, `accX`, `x_acc` and `Accelerometer X`."""

    place: str  # whatever else the name says
    sensor: str
    axis: str


def meaning(name: str) -> Meaning:
    rest = [word for word in words(name) if word != "axis"]
    axis = next((word for word in reversed(rest) if word in AXES), "")
    if axis:
        rest.remove(axis)
    for index, word in enumerate(rest):
        if not axis and word[-1] in AXES and word[:-1] in _SENSORS:
            rest[index], axis = word[:-1], word[-1]
        elif not axis and word[0] in AXES and len(word) > 3 and word[1:] in _SENSORS:
            rest[index], axis = word[1:], word[0]
    for size, shortest in ((2, 6), (1, 2), (1, 1)):  # "linear acceleration", then "acc", then the "a" of "ax"
        for index in range(len(rest) - size + 1):
            word = "".join(rest[index : index + size])
            if word in _SENSORS and len(word) >= shortest and (axis or len(word) > 1):
                return Meaning("".join(rest[:index] + rest[index + size :]), _SENSORS[word], axis)
    return Meaning("".join(rest), "", axis)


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


def match(
    wanted: Sequence[str], wanted_units: Sequence[str], found: Sequence[str], found_units: Sequence[str], origin: str
) -> tuple[list[int], np.ndarray]:
    """The column of `found` that holds each wanted channel, and the factor that brings it to the wanted unit."""
    places = [find(name, found) for name in wanted]
    missing = [name for name, place in zip(wanted, places) if place is None or places.count(place) > 1]
    if missing:
        raise InputError(
            f"{origin} lacks {len(missing)} of the {len(wanted)} channels needed: {listed(missing)}. "
            f"It has: {listed(found) or 'none'}.",
            "Channels are matched by name. Rename the columns, or name them in order with --columns.",
        )
    columns = [place for place in places if place is not None]
    factors = [conversion(found_units[column], unit) for column, unit in zip(columns, wanted_units)]
    for name, column, unit, factor in zip(wanted, columns, wanted_units, factors):
        if factor is None:
            raise InputError(
                f"{origin} has {name} in {found_units[column]}, which cannot be converted to {unit}.",
                "Check that the column holds the sensor that its name says.",
            )
    return columns, np.array(factors, dtype=np.float32)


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
