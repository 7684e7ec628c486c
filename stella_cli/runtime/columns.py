"""A plan for reading a table: which column is the clock, the label, the subject, and which are channels."""

from __future__ import annotations

import functools
import logging
import re
from dataclasses import dataclass, field
from typing import Sequence

import numpy as np

from . import roles
from .channels import (
    QUANTITY_OF,
    SENSORS,
    Meaning,
    listed,
    meaning,
    name_and_unit,
    plain,
    quantity_of,
    unit_named,
    words,
)
from .clock import DATE_TIME, ignore_clock, seconds_per_tick
from .dialects import DIALECTS, PLAIN, Dialect
from .errors import InputError
from .layout import Layout, is_number

MISSING = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "-", "--", "?", "inf", "-inf", "infinity", "ovf")
_STATED_RATE = re.compile(r"(?:\bat|sampl\w{0,20}|rate|frequency|\bfs)[\s:=,;]*(\d{1,9}(?:\.\d+)?)\s*Hz", re.IGNORECASE)
_PART = re.compile(r"(train|test)(ing)?|val(id(ation)?)?", re.IGNORECASE)
_SECONDS_AND_FRACTION = re.compile(r"(sec|second)s? (nanosec|nsec|usec|microsec|msec|millisec)(ond)?s?")
_INSIST = "!"
_SENSOR_OF = {"acceleration": "acc", "rotation": "gyro", "field": "mag"}


@dataclass(frozen=True)
class Hints:
    """What the user says about the files. It overrides what they say themselves, except for their rate and units."""

    columns: Sequence[str] = ()
    rename: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    rate_hz: float | None = None
    channels: Sequence[str] = ()  # read as channels whatever their names suggest


def pairs(text: str | None) -> dict[str, str]:
    """`acc=g,gyro=deg/s` as a dictionary."""
    items = [item.partition("=") for item in (text or "").split(",") if item.strip()]
    if not all(key.strip() and sign for key, sign, _ in items):
        raise InputError(f"{text!r} is not a list of NAME=VALUE.", "Write it like acc=g,gyro=deg/s.")
    return {key.strip(): value.strip() for key, _, value in items}


@dataclass
class Plan:
    origin: str
    layout: Layout
    dialect: Dialect
    rate_hz: float | None  # for rows without a clock
    channels: list[int] = field(default_factory=list)  # column numbers, as are the fields below
    names: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    texts: dict[str, list[int]] = field(default_factory=dict)  # by role: label, subject, recording, sensor, split
    clock: int | None = None
    clock_kind: str = ""  # "number", "date" or "counter"; "unreadable" is refused by `check`
    clock_unit: str = ""
    ignored: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        """A line with fewer cells is torn."""
        return 1 + max(self.clock or 0, *self.channels, *(c for columns in self.texts.values() for c in columns), 0)

    def seconds_per_tick(self, ticks: np.ndarray) -> float | None:
        """None if the clock only counts rows and their rate is unknown."""
        if self.clock_kind == "counter":
            return self.rate_hz and 1 / self.rate_hz
        return seconds_per_tick(ticks, "s" if self.clock_kind == "date" else self.clock_unit, self.rate_hz, self.origin)

    def check(self) -> None:
        if self.clock is not None and self.clock_kind == "unreadable":
            name, example = self.layout.names[self.clock], self.layout.rows[0][self.clock :][:1]
            raise InputError(
                f"The column {name!r} of {self.origin} holds times such as {listed(example)!r}, which do not tell one "
                "sample from the next. A spreadsheet may have shortened them.",
                ignore_clock(name),
            )
        meanings = [meaning(name) for name in self.names]
        twice = [name for name in self.names if meanings.count(meaning(name)) > 1 and meaning(name).axis]
        if twice or len(set(self.names)) < len(self.names):
            raise InputError(
                f"{self.origin} names a channel more than once: {listed(twice or self.names)}.",
                "Give each column its own name, in the header or with --columns.",
            )

    def check_header(self, line: str) -> None:
        """Logs that were pasted together may repeat the header, but not change it."""
        ours, theirs = (
            [plain(cell) for cell in cells if cell.strip()] for cells in (self.layout.names, self.layout.cells(line))
        )
        if len(set(ours) & set(theirs)) > len(ours) / 2 and any(a != b for a, b in zip(ours, theirs)):
            raise InputError(
                f"The columns of {self.origin} change part of the way through, to: {listed(self.layout.cells(line))}.",
                "Keep each log in a file of its own.",
            )

    def check_shared_times(self) -> None:
        """Rows that share a time are one sensor's burst, unless an unused column shows that sensors take turns."""
        for column, name in enumerate(self.layout.names):
            cells = _cells(self.layout, column) if name in self.ignored else []
            turns = sum(before != after for before, after in zip(cells, cells[1:]))
            if 1 < len(set(cells)) <= len(cells) / 4 and turns > len(cells) / 2:
                raise InputError(
                    f"Rows of {self.origin} share times and take turns in {name!r}: {listed(sorted(set(cells)))}.",
                    f"Say what that column is: --rename '{name}=sensor' (or =subject, or =recording).",
                )


def make_plan(layout: Layout, origin: str, hints: Hints, sensor: str = "") -> Plan:
    """`sensor` is the one that the file's name mentions, for columns that are only called x, y and z."""
    headers = [name_and_unit(header) for header in layout.names]
    dialect = _dialect({plain(name) for name, _ in headers}, layout.preamble)
    stated = {float(rate) for rate in _STATED_RATE.findall(layout.preamble)} - {0}
    plan = Plan(origin, layout, dialect, dialect.rate_hz or (stated.pop() if len(stated) == 1 else hints.rate_hz))
    rename = {plain(old): new for old, new in {**dialect.rename, **hints.rename}.items()}
    by_role: dict[str, list[int]] = {}
    ranks, units = {}, {}
    for column, (header, (name, unit)) in enumerate(zip(layout.names, headers)):
        new = rename.get(plain(header), rename.get(plain(name)))
        if new:
            name, unit = name_and_unit(new)[0], name_and_unit(new)[1] or unit
        role = _role(column, name, unit, _cells(layout, column), hints) if new != "" else roles.OTHER
        by_role.setdefault(role, []).append(column)
        ranks[column] = (new is None, roles.rank(name))
        if role == roles.TIME:
            unit = unit or next(filter(None, map(_time_unit, reversed(words(name)))), "")
            units[column] = _unit_of("time", hints.units) or unit or _unit_of("time", dialect.units)
        elif not role:
            if meaning(name).axis and not any(meaning(name)[:2]) and (sensor or quantity_of(unit) in _SENSOR_OF):
                name = f"{sensor or _SENSOR_OF[quantity_of(unit)]}_{meaning(name).axis}"
            plan.channels.append(column)
            plan.names.append(name)
            plan.units.append(unit or _unit_of(name, dialect.units))
    plan.units = list(with_units(plan.names, plan.units, hints.units, [*rename.values(), *layout.names]))
    for role in (roles.LABEL, roles.SUBJECT, roles.SENSOR, roles.PART):
        plan.texts[role] = sorted(by_role.get(role, []), key=ranks.__getitem__)[:1]
    plan.texts[roles.RECORDING] = by_role.get(roles.RECORDING, [])
    _choose_clock(plan, sorted(by_role.get(roles.TIME, []), key=lambda column: ranks[column][0]), by_role)
    plan.clock_unit = units.get(plan.clock, "") if plan.clock is not None else ""
    used = {plan.clock, *plan.channels, *(column for columns in plan.texts.values() for column in columns)}
    plan.ignored = [name for column, name in enumerate(layout.names) if column not in used and name]
    return plan


def with_units(
    names: Sequence[str], stated: Sequence[str], given: dict[str, str], other_columns: Sequence[str] = ()
) -> tuple[str, ...]:
    """A given unit may have been meant for other files, so it replaces a stated one only if it ends in `!`."""
    _check_keys(given, [*names, *(name_and_unit(header)[0] for header in other_columns)])
    units, overruled = [], []
    for name, own in zip(names, stated):
        unit, insisted = _unit_of(name, given), _given_for(name, given).endswith(_INSIST)
        units.append(unit if insisted else own or unit)
        overruled += [f"{name} ({own})"] if unit not in ("", units[-1]) else []
    if overruled:
        _warn_once(f"Keeping the units that the data states: {listed(overruled)}. To overrule one, write 'acc=g!'.")
    return tuple(units)


@functools.lru_cache(maxsize=1)  # a folder's files would each say the same
def _warn_once(message: str) -> None:
    logging.getLogger("stella").warning("%s", message)


def _dialect(names: set[str], preamble: str) -> Dialect:
    fitting = (d for d in DIALECTS if names >= set(map(plain, d.has)) and d.says.lower() in preamble.lower())
    return next(fitting, PLAIN)


def _cells(layout: Layout, column: int) -> list[str]:
    return [row[column] for row in layout.rows if column < len(row) and row[column].lower() not in MISSING]


def _role(column: int, name: str, unit: str, cells: list[str], hints: Hints) -> str:
    if name in hints.channels:
        return ""
    if not name:
        return roles.COUNTER if column == 0 else roles.OTHER
    role = roles.role_of(f"{name} ({unit})" if unit else name)
    numbers = [cell for cell in cells if is_number(cell)]
    if roles.core(name) in ("position", "sensor") and (name[-1].isdigit() or len(set(numbers)) > 12):
        return ""  # a reading after all
    if roles.core(name) in ("set", "subset", "dataset", "fold") and cells and _PART.fullmatch(cells[0]):
        return roles.PART
    if not role and not meaning(name).axis and len(numbers) < len(cells) / 2:
        return roles.TIME if DATE_TIME.fullmatch(cells[-1]) else roles.OTHER
    return role


def _time_unit(word: str) -> str:
    return unit_named(word) if quantity_of(unit_named(word)) == "time" else ""


def _meant_by(key: str) -> Meaning:
    """A key of `--units` names a channel, one place's sensor, a sensor, or the clock."""
    if plain(key) in SENSORS:
        return Meaning("", SENSORS[plain(key)], "")
    return meaning("time" if roles.role_of(key) == roles.TIME else key)


def _check_keys(units: dict[str, str], names: Sequence[str]) -> None:
    """A misspelt key would leave its sensor in the wrong unit."""
    for key in units:
        meant = _meant_by(key)
        if not (meant.sensor or meant.axis or meant == meaning("time") or meant in map(meaning, names)):
            raise InputError(
                f"A unit was given for {key!r}, which is neither a sensor nor a column.",
                "Name acc, gyro, mag, time or a column, as in --units gyro=deg/s.",
            )


def _given_for(name: str, units: dict[str, str]) -> str:
    """What is given for this column, or else for its sensor."""
    own = meaning(name)
    fitting = (own, own._replace(axis=""), own._replace(axis="", place="")) if own.sensor else (own,)
    return next((unit for wanted in fitting for key, unit in units.items() if _meant_by(key) == wanted), "")


def _unit_of(name: str, units: dict[str, str]) -> str:
    given = _given_for(name, units)
    unit = unit_named(given.rstrip(_INSIST))
    quantity = "time" if name == "time" else QUANTITY_OF.get(meaning(name).sensor)
    if given and (not unit or quantity not in (None, quantity_of(unit))):
        raise InputError(
            f"{given!r} is not a known unit for {name}.",
            "Use g, mg, m/s^2, rad/s, deg/s, mdps, uT, nT or gauss; for time, s, ms, us or ns.",
        )
    return unit


def _choose_clock(plan: Plan, clocks: list[int], by_role: dict[str, list[int]]) -> None:
    """The first clock that moves; failing that, one that is readable; failing that, a count of the rows."""
    kinds = {}
    endings = ["".join(words(name)[-1:]) for name in plan.layout.names]
    for column in clocks:
        if column and _SECONDS_AND_FRACTION.fullmatch(" ".join(endings[column - 1 : column + 1])):
            continue  # as in ROS: it starts again each second, and rows that share a second are spread over it
        cells = _cells(plan.layout, column)[:16]
        for kind, fits in (("number", is_number), ("date", DATE_TIME.fullmatch)):
            if sum(bool(fits(cell)) for cell in cells) > len(cells) / 2:
                kinds[column] = kind, len(set(cells)) > len(cells) / 2
    if kinds:
        plan.clock = max(kinds, key=lambda column: kinds[column][1])
        plan.clock_kind = kinds[plan.clock][0]
        return
    for column in by_role.get(roles.COUNTER, []):
        steps = np.diff([plan.layout.number(cell) for cell in _cells(plan.layout, column)[:16]])
        if len(steps) and np.median(steps) == 1 and steps.min() > 0:
            plan.clock, plan.clock_kind = column, "counter"
            return
        if len(steps) and not steps.any():  # it numbers the takes
            plan.texts[roles.RECORDING].append(column)
    unreadable = [column for column in clocks if _cells(plan.layout, column)]
    if unreadable and plan.rate_hz is None:
        plan.clock, plan.clock_kind = unreadable[-1], "unreadable"
