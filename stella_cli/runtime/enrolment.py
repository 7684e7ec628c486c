"""Teaching a bundle from a few labelled seconds, with no training and no PyTorch.

with Enrolment("my-bundle") as enrolment:
    enrolment.push(samples, times)
    enrolment.save("rowing")
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .bundle import Bundle
from .decisions import UNKNOWN, Prediction
from .errors import InputError
from .knowledge import label_key
from .stream import Stream
from .windower import Window

_WINDOWS_PER_LENGTH = 5
_MOST_WINDOWS = 128  # of one enrolment; a longer recording is thinned evenly
_LONGEST_LABEL = 200


class Example(NamedTuple):
    windows: np.ndarray
    seconds: float  # that they were cut from


def check_label(label: str) -> str:
    if label_key(label) in ("", UNKNOWN) or len(label) > _LONGEST_LABEL:
        raise InputError(f"{label[:_LONGEST_LABEL]!r} cannot name an activity.", "Give a short name, as in rowing.")
    return label.strip()


class Enrolment(Stream):
    """Reads samples as a stream does, but keeps the windows in place of predicting."""

    def __init__(self, bundle: Any, **options: Any) -> None:
        bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        manifest = bundle.manifest
        per_length = 1 if manifest.model.get("state_shape") else min(_WINDOWS_PER_LENGTH, manifest.window_samples)
        super().__init__(bundle, stride_s=manifest.window_s / per_length, **options)
        self._start_over()

    def take(self) -> Example:
        """All that was pushed since it was last taken."""
        self.finish()
        example = Example(np.array(self._kept, np.float32), round(self.seconds, 3))
        self._start_over()
        return example

    def save(self, label: str, example: Example | None = None) -> dict[str, Any]:
        """Store an example (by default, what was just pushed) under `label`, which may be new to the model."""
        label = check_label(label)
        windows, seconds = example or self.take()
        if not len(windows):
            raise InputError(
                f"The recording of {label!r} has no {self.manifest.window_s:g} s without a gap, as a window needs.",
                "Record the activity for longer; 10 s is a good start.",
            )
        known = {label_key(name): name for name in self.manifest.labels}
        label, new = known.get(label_key(label), label), label_key(label) not in known
        self.knowledge.add(label, windows, self._scorer.embed(windows), seconds)
        return {"label": label, "seconds": seconds, "windows": len(windows), "new_activity": new}

    def _start_over(self) -> None:
        self._kept: list[np.ndarray] = []
        self.seconds, self._seen, self._every = 0.0, 0, 1

    def _run(self, batch: list[Window]) -> list[Prediction]:
        for window, samples in zip(batch, self._checked(batch)):
            self.seconds += self.manifest.window_s if window.first else self.stride_s
            if self._seen % self._every == 0:
                self._kept.append(samples.copy())
            if len(self._kept) > _MOST_WINDOWS:
                self._kept, self._every = self._kept[::2], 2 * self._every
            self._seen += 1
        return []
