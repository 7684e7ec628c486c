"""From samples as they come (uneven, repeated, missing) to gap-free stretches at one rate.

Causal, and the result does not depend on how the input is cut into pushes, so training and a live stream see the same.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

CUTOFF = 0.9  # of the new rate's Nyquist frequency
_SAME_RATE = 0.1  # a source up to this much faster is interpolated without filtering
_ON_GRID = 0.02  # a sample this close to a grid point, in steps, is on it: clocks are rounded when written


def gap_limit(rate_hz: float) -> float:
    """The longest pause, in seconds, that is bridged."""
    return max(0.25, 3.5 / rate_hz)


def measure_rate(times: np.ndarray) -> float | None:
    """Samples per second, leaving out gaps and repeats; None if the clock never moves."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    if not len(steps):
        return None
    usual = float(np.median(steps))
    steps = steps[steps <= gap_limit(1 / usual)]
    steady = steps[np.abs(steps - usual) <= 0.55 * usual]
    # Lost samples leave a few long steps, which do not count. Samples sent in bursts leave many, which do.
    return 1 / float((steady if steady.sum() >= 0.75 * steps.sum() else steps).mean())


@functools.lru_cache(maxsize=None)
def butterworth(factor: int) -> np.ndarray:
    """The impulse response of the order-4 low-pass that precedes keeping one sample in `factor`.

    It is cut off below float32's resolution. Convolving with it equals running the filter, which NumPy cannot do fast.
    """
    analog = math.tan(math.pi * CUTOFF / (2 * factor)) * np.exp(1j * np.pi * np.array([5, 7, 9, 11]) / 8)
    poles = (1 + analog) / (1 - analog)
    steps = np.arange(math.ceil(math.log(1e-8) / math.log(np.abs(poles).max())))
    response = np.array([1.0, 4.0, 6.0, 4.0, 1.0])
    for pole in poles:
        response = np.convolve(response, pole**steps)[: len(steps)]
    return response.real / response.real.sum()


class Piece(NamedTuple):
    """What one push adds to one stretch."""

    begins: bool  # whether it starts a new stretch
    origin_s: float  # the time of the stretch's first sample
    samples: np.ndarray  # float32 [time, channels]
    rows: np.ndarray  # the rows of the push that it was made from


class Resampler:
    def __init__(self, source_hz: float, rate_hz: float) -> None:
        self.rate_hz = rate_hz
        self.gap_s = gap_limit(source_hz)
        self._factor = max(1, math.ceil(source_hz / rate_hz - _SAME_RATE))
        self._latest = -math.inf
        self._begin(0.0)

    def _begin(self, origin_s: float) -> None:
        self._origin_s = origin_s
        self._made = 0  # points of the fine grid, which runs at `factor` times the rate
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._history: np.ndarray | None = None

    def push(self, times: np.ndarray, values: np.ndarray) -> list[Piece]:
        """Rows with a missing value, a repeated time or a slightly late one are skipped.

        A pause, or a clock that jumps back, of more than `gap_s` begins a new stretch.
        """
        rows = np.arange(len(times))
        if not (np.isfinite(values).all() and np.isfinite(times).all()):
            rows = np.flatnonzero(np.isfinite(values).all(axis=1) & np.isfinite(times))
            times = times[rows]
        if not len(rows):
            return []
        steps = times - np.concatenate(([self._latest], times[:-1]))
        if steps.min() > 0:
            begins = steps > self.gap_s
        else:
            kept, begins = self._in_order(times)
            rows, times = rows[kept], times[kept]
            if not len(rows):
                return []
        self._latest = times[-1]
        if len(rows) < len(values):
            values = values[rows]
        edges = [0, *(np.flatnonzero(begins[1:]) + 1).tolist(), len(rows)]
        pieces = []
        for first, end in zip(edges, edges[1:]):
            if begins[first]:
                self._begin(float(times[first]))
            samples = self._extend(times[first:end], values[first:end])
            pieces.append(Piece(bool(begins[first]), self._origin_s, samples, rows[first:end]))
        return pieces

    def _in_order(self, times: np.ndarray) -> tuple[list[int], np.ndarray]:
        kept, begins, latest = [], [], float(self._latest)
        for row, time in enumerate(times.tolist()):
            if time > latest or latest - time > self.gap_s:
                kept.append(row)
                begins.append(abs(time - latest) > self.gap_s)
                latest = time
        return kept, np.array(begins, dtype=bool)

    def _extend(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        places = (times - self._origin_s) * (self.rate_hz * self._factor)
        nearest = np.rint(places)
        places = np.where(np.abs(places - nearest) < _ON_GRID, nearest, places)
        grid = np.arange(self._made, int(places[-1]) + 1, dtype=np.float64)
        if len(grid) == len(places) and (grid == places).all():
            fine = values.T
        else:
            if self._last is not None:
                places, values = np.concatenate((self._last[0], places)), np.concatenate((self._last[1], values))
            fine = _interpolate(grid, places, values).T
        self._last = places[-1:].copy(), values[-1:].copy()
        skipped = -self._made % self._factor
        self._made += len(grid)
        if self._factor > 1 and len(grid):
            fine = self._smoothed(fine)[:, skipped :: self._factor]
        return np.ascontiguousarray(fine.T, dtype=np.float32)

    def _smoothed(self, fine: np.ndarray) -> np.ndarray:
        response = butterworth(self._factor)
        if self._history is None:  # as if the first value had always been there
            self._history = np.repeat(fine[:, :1].astype(np.float64), len(response) - 1, axis=1)
        padded = np.concatenate((self._history, fine), axis=1)
        self._history = padded[:, 1 - len(response) :].copy()
        return np.array([np.convolve(channel, response, "valid") for channel in padded])


def _interpolate(grid: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Linear, and exact at a place. Of several samples at one place, the first stands for it."""
    after = np.searchsorted(places, grid)
    before = np.maximum(after - 1, 0)
    back = (places[after] - grid) / np.maximum(places[after] - places[before], 1e-12)
    later = values.take(after, axis=0)
    return later + back.astype(np.float32)[:, None] * (values.take(before, axis=0) - later)
