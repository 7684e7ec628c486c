"""Making seconds of a time column: numbers in some unit, or dates and times of day."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from datetime import datetime, timezone

import numpy as np

from .channels import conversion
from .errors import InputError
from .resample import gap_limit

DAY_S = 86400.0
_FASTEST_HZ = 30_000
_SMALLEST_STEP, _LARGEST_TICK = 1e-15, 1e20  # beyond a day number's microsecond, and Unix time in nanoseconds
_UNITS_S = (1.0, 1e-3, 1e-6, 1e-9)
# Up to the minute, the seconds, and whatever follows them (AM, a zone).
DATE_TIME = re.compile(r"([^:]*\d:\d\d):(\d\d(?:[.,:]\d+)?)([^\d.,:].*|)", re.ASCII)
_DATES = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y%m%d"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
)
_MINUTE = re.compile(r"(.*?)T?(\d\d?):(\d\d)\s*([AP]M)?\s*(?:Z|UTC|GMT)?\s*(?:([+-])(\d\d):?(\d\d)?)?", re.IGNORECASE)


def is_epoch(seconds: float) -> bool:
    """Whether this looks like a Unix time, from 1980 to 2128."""
    return 3.2e8 < seconds < 5e9


def seconds_per_tick(ticks: np.ndarray, unit: str, rate_hz: float | None, origin: str) -> float:
    """The size of a numeric clock's unit: as stated, if believable; else the only one whose rate is."""
    stated = conversion(unit, "s") or 1.0
    ticks = ticks[np.abs(ticks) < _LARGEST_TICK]
    steps = np.abs(np.diff(ticks))
    steps[steps < _SMALLEST_STEP] = 0
    if not steps.any():
        if len(ticks) > 1:
            raise InputError(f"The time in {origin} never changes.", ignore_clock("time"))
        return stated
    moving = np.sort(steps[steps > 0])
    # The mean allows for samples that share a time or come in bursts; gaps are left out of it.
    step = float(steps[steps <= 2 * moving[int(0.9 * (len(moving) - 1))]].mean())
    if unit and step * stated >= 1 / _FASTEST_HZ:
        return stated
    level = float(np.median(ticks))
    for size in _UNITS_S:
        # Days of uptime look like a Unix time in the next unit up, but at a thousandth of a sensor's rate.
        if is_epoch(level * size) and 0.9 < 1 / (step * size) <= _FASTEST_HZ:
            return size
    if 25_000 < level < 80_000 and step < 1e-5:  # a spreadsheet's day numbers
        return DAY_S
    for size in _UNITS_S:
        if 4 <= 1 / (step * size) <= 900:
            return size
    if rate_hz is None:
        raise InputError(
            f"The time in {origin} advances by {step:g} a row, which leaves its unit in doubt.",
            "Give the sampling rate, as in --rate 50Hz, or write the unit in the header, as in `time (ms)`.",
        )
    if step == 1:  # it counts samples
        return 1 / rate_hz
    return min(_UNITS_S, key=lambda size: abs(math.log(step * size * rate_hz)))


def ignore_clock(column: str) -> str:
    return f"Export it again with exact times, or do without them: --rename '{column}=' --rate 50Hz (at its own rate)."


class Calendar:
    """Reads the minutes of one column in turn. 01/02 may be day or month first; the smaller step settles it."""

    def __init__(self) -> None:
        self._readings: dict[str, float] = {}
        self._text: str | None = None
        self._seconds = math.nan
        self.ambiguous = False  # the date itself is in doubt, although the steps from it are not

    def minute(self, text: str) -> float:
        """Seconds since 1970 (since midnight if there is no date); NaN if `text` is no time."""
        if text == self._text:
            return self._seconds
        readings = minute_readings(text)
        shared = [order for order in readings if order in self._readings]
        if not readings:
            return math.nan
        if not shared:
            self._seconds = next(iter(readings.values()))
            self.ambiguous = len(set(readings.values())) > 1
        else:
            step = min((readings[order] - self._readings[order] for order in shared), key=abs)
            self._seconds += step + (DAY_S if shared == [""] and step < -DAY_S / 2 else 0)
            readings = {order: readings[order] for order in shared}
        self._readings, self._text = readings, text
        return self._seconds

    def seconds(self, text: str) -> float:
        parts = DATE_TIME.fullmatch(text.strip())
        if not parts:
            return math.nan
        return self.minute(parts[1] + parts[3]) + float(parts[2].replace(",", ".").replace(":", "."))


def minute_readings(text: str) -> dict[str, float]:
    """The time that `text`, such as `6/14/2018 2:08 PM`, stands for under each date order that fits it."""
    parts = _MINUTE.fullmatch(text.strip()) if len(text) < 80 else None
    if not parts:
        return {}
    date, hour, minute, half, sign, zone_hours, zone_minutes = parts.groups()
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    zone_s = int(sign + "60") * (int(zone_hours) * 60 + int(zone_minutes or 0)) if sign else 0
    since_midnight = hours * 3600 + int(minute) * 60 - zone_s
    return {order: midnight + since_midnight for order, midnight in _midnights(date).items()}


@functools.lru_cache(maxsize=256)
def _midnights(date: str) -> dict[str, float]:
    date = " ".join(re.findall(r"[^\W_]+", date))
    readings = {}
    for order in _DATES if date else ("",):
        with contextlib.suppress(ValueError):
            readings[order] = datetime.strptime(date, order).replace(tzinfo=timezone.utc).timestamp() if date else 0.0
    return readings


def burst_rate(times: np.ndarray, values: np.ndarray) -> float | None:
    """The true rate if different samples often share a time, as with a coarse clock or radio packets; else None."""
    steps = np.diff(times)
    if not (steps > 0).any():
        return None
    steady = (steps >= 0) & (steps <= gap_limit(1 / np.median(steps[steps > 0])))
    crowded = steady & (steps < 0.25 * steps[steady].mean())
    if crowded.mean() < 0.2 or (values[1:][crowded] == values[:-1][crowded]).all(axis=1).mean() > 0.95:
        return None
    moves = np.flatnonzero(steady & ~crowded)
    if len(moves) > 1:  # the first and last bursts may be partial
        steady[: moves[0] + 1] = steady[moves[-1] + 1 :] = False
    return 1 / float(steps[steady].mean())


def burst_starts(times: np.ndarray, rate_hz: float) -> np.ndarray:
    return np.flatnonzero(~(np.abs(np.diff(times, prepend=np.inf)) < 0.25 / rate_hz))


def spread(times: np.ndarray, rate_hz: float) -> np.ndarray:
    """Each burst's samples, spaced evenly up to the next burst, or at the usual rate where none follows soon."""
    starts = burst_starts(times, rate_hz)
    counts = np.diff(starts, append=len(times))
    steps = np.diff(times[starts], append=np.inf) / counts
    steps = np.where((steps > 0) & (steps < 2 / rate_hz), steps, 1 / rate_hz)
    return np.repeat(times[starts], counts) + np.repeat(steps, counts) * (np.arange(len(times)) - starts.repeat(counts))
