"""Cutting timed samples into a model's windows as they arrive, holding no more than the next window needs."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple

import numpy as np

from .clock import burst_rate, burst_starts, spread
from .errors import InputError
from .resample import Piece, Resampler, measure_rate

_MOST_HELD_ROWS = 200_000


class Window(NamedTuple):
    start_s: float
    samples: np.ndarray  # [channels, samples]
    first: bool  # of a recording, or after a gap


class Windower:
    def __init__(self, rate_hz: float, length: int, stride_s: float) -> None:
        self.source_hz: float | None = None  # measured over the first half window unless it is set
        self.due = -math.inf  # no window can be completed by a sample earlier than this
        self._rate_hz, self._length, self._stride = rate_hz, length, stride_s * rate_hz
        self._resampler: Resampler | None = None
        self._in_bursts = False
        self._held: tuple[np.ndarray, np.ndarray] | None = None
        self._shift_s: float | None = None  # from the samples' clock to the predictions'
        self._origin_s = self._end_s = 0.0
        self._recent = np.empty((0, 0), dtype=np.float32)  # the end of the current stretch
        self._seen = self._cut = 0  # its samples and its windows

    def push(self, times: np.ndarray, values: np.ndarray, last: bool = False) -> Iterator[Window]:
        """Yield the windows that these samples complete."""
        if self._held is not None:
            times, values = np.concatenate((self._held[0], times)), np.concatenate((self._held[1], values))
            self._held = None
        if self._resampler is None:
            timed = np.isfinite(times)
            times, values = times[timed], values[timed]
            self._start(times, values, last)
        ready = len(times) if self._resampler else 0
        if self._resampler and self.source_hz and self._in_bursts and ready:
            ready = ready if last else burst_starts(times, self.source_hz)[-1]  # the last burst may go on
            times = np.concatenate((spread(times, self.source_hz)[:ready], times[ready:]))
        if ready < len(times):
            self._held = times[ready:].copy(), values[ready:].copy()
            if len(times) - ready > _MOST_HELD_ROWS:
                raise InputError("The samples' time does not advance.", "Send them without times, and give their rate.")
        if self._resampler and ready:
            for piece in self._resampler.push(times[:ready], values[:ready]):
                yield from self._windows(piece)
            if self._held is None:
                end_s = self._origin_s + (self._next_start() + self._length - 1.1) / self._rate_hz
                self.due = min(end_s, float(times[-1]) + (self._length - 1.1) / self._rate_hz)

    def finish(self) -> Iterator[Window]:
        if self._held is not None:
            yield from self.push(self._held[0][:0], self._held[1][:0], last=True)
        self._resampler = self._held = self.source_hz = None
        self._in_bursts, self.due = False, -math.inf

    def _start(self, times: np.ndarray, values: np.ndarray, last: bool) -> None:
        if self.source_hz is None:
            steps = np.diff(times)
            moved = np.cumsum(steps > 0)
            elapsed = np.cumsum(np.where(steps > 0, np.minimum(steps, 1.0), 0))
            enough = np.flatnonzero((moved >= 3) & (elapsed >= 0.5 * self._length / self._rate_hz))
            if not (len(enough) or last):
                return
            head = slice(enough[0] + 2 if len(enough) else None)
            self.source_hz = burst_rate(times[head], values[head])
            self._in_bursts = self.source_hz is not None
            self.source_hz = self.source_hz or measure_rate(times[head]) or self._rate_hz
        if not self._rate_hz / 50 <= self.source_hz <= self._rate_hz * 1000:
            raise InputError(
                f"Samples come at {self.source_hz:.3g} Hz, too far from the model's {self._rate_hz:g} Hz to resample.",
                "Check the unit of time: `push` takes seconds, and the command takes --units time=ms.",
            )
        self._resampler = Resampler(self.source_hz, self._rate_hz)

    def _next_start(self) -> int:
        return round(self._cut * self._stride)

    def _windows(self, piece: Piece) -> Iterator[Window]:
        if piece.begins:
            self._origin_s, self._recent, self._seen, self._cut = piece.origin_s, piece.samples[:0], 0, 0
            if self._shift_s is None or piece.origin_s + self._shift_s < self._end_s:  # the clock went back
                self._shift_s = self._end_s - piece.origin_s
        assert self._shift_s is not None
        origin_s = self._origin_s + self._shift_s
        samples = np.concatenate((self._recent, piece.samples))
        self._seen += len(piece.samples)
        self._recent = samples[-self._length :]
        if self._seen > 1:  # a lone wild timestamp does not move the timeline
            self._end_s = origin_s + self._seen / self._rate_hz
        while (start := self._next_start()) + self._length <= self._seen:
            self._cut += 1
            row = start - (self._seen - len(samples))
            yield Window(origin_s + start / self._rate_hz, samples[row : row + self._length].T, self._cut == 1)
