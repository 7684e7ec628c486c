"""Noticing samples that are plainly on another scale than a model's training data, such as m/s^2 for g."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from .channels import STANDARD_GRAVITY, conversion, triples
from .errors import InputError

GRAVITY_TOLERANCE = 4.0  # the most that movement changes an accelerometer's level by
_VECTOR_TOLERANCE = 15.0
_OTHER_TOLERANCE = 100.0
_SPIKE = 3.0
_MIXUPS = {
    STANDARD_GRAVITY: ("m/s^2", "g"),
    1000.0: ("mg", "g"),
    1000.0 / STANDARD_GRAVITY: ("mg", "m/s^2"),
}


def _without_spikes(windows: np.ndarray, level: np.ndarray) -> np.ndarray:
    """A garbled sample says nothing of the scale, and must not end a stream that has run for days."""
    rank = 3 * windows.shape[2] // 4
    usual = np.partition(np.abs(windows), rank, axis=2)[:, :, rank, None]
    bound = _SPIKE * np.maximum(usual, level[:, None])
    return windows.clip(-bound, bound)


class ScaleCheck:
    """Judges all the windows seen so far, so that one jolt or one still moment does not count."""

    def __init__(
        self,
        channels: Sequence[str],
        units: Sequence[str],
        mean: Sequence[float],
        std: Sequence[float],
        stated: Sequence[bool],
    ) -> None:
        self._channels, self._units, self._stated = channels, units, stated
        self._mean = np.array(mean)
        self._trained = np.maximum(self._mean**2 + np.array(std) ** 2, 1e-24)
        self._groups = {key: list(columns) for key, columns in triples(channels).items()}
        self._windows = 0
        self._squares = np.zeros(len(channels))
        self._still_squares = np.zeros(len(channels))

    def add(self, windows: np.ndarray, origin: str) -> None:
        """Take [batch, channels, samples], and judge when the count passes a power of two or a multiple of 64."""
        before, self._windows = self._windows, self._windows + len(windows)
        length = windows.shape[2]
        squares = np.einsum("bct,bct->c", windows, windows) / length
        if (squares > _SPIKE**2 * len(windows) * self._trained).any():  # so that the usual window costs no sorting
            windows = _without_spikes(windows, np.sqrt(self._trained))
            squares = np.einsum("bct,bct->c", windows, windows) / length
        self._squares += squares
        self._still_squares += np.square(windows.sum(axis=2) / length).sum(axis=0)
        if before.bit_length() != self._windows.bit_length() or before // 64 != self._windows // 64:
            self.judge(origin)

    def judge(self, origin: str) -> None:
        if not self._windows:
            return
        seen = self._squares / self._windows
        for (place, sensor), columns in self._groups.items():
            ratio = math.sqrt(seen[columns].sum() / self._trained[columns].sum())
            stated = all(self._stated[column] for column in columns)
            if sensor in ("acc", "gravity", "") and self._has_gravity(columns):
                wrong = not 1 / GRAVITY_TOLERANCE < ratio < GRAVITY_TOLERANCE
            else:
                too_calm = sensor == "gyro" and ratio < 0.04 and self._is_moving(place)
                wrong = not stated and (ratio > _VECTOR_TOLERANCE or too_calm)
            if wrong:
                self._refuse(origin, columns, sensor, ratio)
        for column in np.flatnonzero(seen > self._trained * _OTHER_TOLERANCE**2).tolist():
            if not self._stated[column]:
                self._refuse(origin, [column], "", math.sqrt(seen[column] / self._trained[column]))

    def _has_gravity(self, columns: list[int]) -> bool:
        level = math.sqrt(self._trained[columns].sum())
        unit = self._units[columns[0]]
        about_one_g = bool(unit) and 0.9 < level * (conversion(unit, "g") or 0) < 2
        return about_one_g or bool(np.linalg.norm(self._mean[columns]) > 0.3 * level)

    def _is_moving(self, place: str) -> bool:
        """A quiet gyroscope is suspect only on a device that is being shaken."""
        columns = self._groups.get((place, "acc"))
        if columns is None or self._windows < 8 or not self._has_gravity(columns):
            return False
        return bool(self._still_squares[columns].sum() < 0.97 * self._squares[columns].sum())

    def _refuse(self, origin: str, columns: list[int], sensor: str, ratio: float) -> None:
        names = ", ".join(self._channels[column] for column in columns)
        size = f"{ratio:.3g} times" if ratio > 1 else f"{ratio:.2g} of"
        key, stated = sensor or self._channels[columns[0]], self._stated[columns[0]]
        cause, step = "The sensor's unit or range may differ.", f"State the unit, as in --units {key}=g"
        mixups = {180 / math.pi: ("deg/s", "rad/s")} if sensor == "gyro" else _MIXUPS
        for factor, units in mixups.items():
            theirs, ours = units if ratio > 1 else units[::-1]
            near = sensor == "gyro" or (ratio > 0 and abs(abs(math.log(ratio)) - math.log(factor)) < 0.7)
            if near and self._units[columns[0]] in ("", ours):
                cause = f"They are probably in {theirs}, and the model takes {ours}."
                step = f"Pass --units '{key}={theirs}!'" if stated else f"Pass --units {key}={theirs}"
                if not self._units[columns[0]]:
                    step = f'Its training data named no unit: convert them, or train with data.units.{key} = "{ours}"'
        if ratio < 1 and sensor == "acc":
            cause += " Or gravity was removed from them."
        raise InputError(
            f"In {origin}, {names} are {size} the size that the model was trained on. {cause}",
            f"{step}. If they are right as they are, `stella predict` takes --any-scale.",
        )
