"""Running a bundle's graph so that a window's result never depends on the windows that it is run with."""

from __future__ import annotations

from typing import Iterable

import numpy as np

from .bundle import Bundle
from .engines import Engine
from .errors import InputError

_BATCH = 32
_PROBES = 5
_ALIGNMENT = 64  # bytes


class Scorer:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self.bundle, self.engine = bundle, engine
        self.batch = engine.fixed_batch or _BATCH
        shape = bundle.manifest.model.get("state_shape")
        self._state = np.zeros((1, *shape), np.float32) if shape else None
        self._batches_agree: bool | None = None
        values = max(self.batch, _PROBES) * len(bundle.manifest.channels) * bundle.manifest.window_samples
        memory = np.empty(4 * values + _ALIGNMENT, np.uint8)
        self._buffer = memory[-memory.ctypes.data % _ALIGNMENT :][: 4 * values].view(np.float32)

    def run(self, windows: np.ndarray, first: Iterable[bool]) -> dict[str, np.ndarray]:
        """The outputs for up to `batch` windows. A model with memory forgets its past at each that is `first`."""
        outputs = self._alone(windows) if self._state is None else self._in_order(windows, first)
        labels = self.bundle.manifest.labels
        if "scores" not in outputs or outputs["scores"].shape != (len(windows), len(labels)):
            raise InputError(
                f"The model in {self.bundle.folder} does not give a score for each of its {len(labels)} labels.",
                "Use a bundle from `stella export` (without --front-end) or `stella quantize`.",
            )
        return outputs

    def embed(self, windows: np.ndarray) -> np.ndarray:
        """The embeddings of one recording's windows. The memory of a stream in progress is left alone."""
        state = self._state
        try:
            parts = [
                self.run(windows[start : start + self.batch], np.arange(start, start + self.batch) == 0)["embedding"]
                for start in range(0, len(windows), self.batch)
            ]
        finally:
            self._state = state
        return np.concatenate(parts)

    def _alone(self, windows: np.ndarray) -> dict[str, np.ndarray]:
        """Batches are faster, but are used only if they give exactly what a live stream's single windows do.

        Some kernels add in another order for one window, and a quantized model magnifies that last bit.
        """
        if len(windows) > 1 and self._batches_agree is None:
            manifest = self.bundle.manifest
            noise = np.random.default_rng(0).normal(
                manifest.channel_mean, manifest.channel_std, (_PROBES, *windows.shape[:0:-1])
            )
            probes = np.ascontiguousarray(
                noise.transpose(0, 2, 1), np.float32
            )  # a still wearer would hide a difference
            together, alone = self._together(probes), self._one_by_one(probes)
            self._batches_agree = all(np.array_equal(together[name], alone[name]) for name in alone)
        if len(windows) == 1 or self._batches_agree:
            return self._together(windows)
        return self._one_by_one(windows)

    def _aligned(self, windows: np.ndarray) -> np.ndarray:
        """A copy at a fixed address, since the order in which some kernels add depends on their input's alignment."""
        copy = self._buffer[: windows.size].reshape(windows.shape)
        copy[...] = windows
        return copy

    def _together(self, windows: np.ndarray) -> dict[str, np.ndarray]:
        return self.engine.run({"window": self._aligned(windows)})

    def _one_by_one(self, windows: np.ndarray) -> dict[str, np.ndarray]:
        return _stacked([self._together(window[None]) for window in windows])

    def _in_order(self, windows: np.ndarray, first: Iterable[bool]) -> dict[str, np.ndarray]:
        results = []
        for window, forget in zip(windows, first):
            assert self._state is not None
            state = np.zeros_like(self._state) if forget else self._state
            results.append(self.engine.run({"window": self._aligned(window[None]), "state": state}))
            self._state = results[-1].pop("next_state").copy()  # an engine may reuse its buffers
        return _stacked(results)


def _stacked(results: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
