"""Running a bundle's graph so that a window's result never depends on the windows that it is run with."""

from __future__ import annotations

from typing import Iterable

import numpy as np

from .bundle import Bundle
from .engines import Engine
from .errors import InputError

_BATCH = 32


class Scorer:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self.bundle, self.engine = bundle, engine
        self.batch = engine.fixed_batch or _BATCH
        shape = bundle.manifest.model.get("state_shape")
        self._state = np.zeros((1, *shape), np.float32) if shape else None
        self._batches_agree: bool | None = None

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
        if len(windows) == 1 or self._batches_agree:
            return self.engine.run({"window": windows})
        if self._batches_agree is None:
            together, alone = self.engine.run({"window": windows}), self.engine.run({"window": windows[-1:]})
            self._batches_agree = all(np.array_equal(together[name][-1:], alone[name]) for name in alone)
            if self._batches_agree:
                return together
        return _stacked([self.engine.run({"window": window[None]}) for window in windows])

    def _in_order(self, windows: np.ndarray, first: Iterable[bool]) -> dict[str, np.ndarray]:
        results = []
        for window, forget in zip(windows, first):
            assert self._state is not None
            state = np.zeros_like(self._state) if forget else self._state
            results.append(self.engine.run({"window": window[None], "state": state}))
            self._state = results[-1].pop("next_state").copy()  # an engine may reuse its buffers
        return _stacked(results)


def _stacked(results: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
