"""Fixed-length windows over recordings, as views: samples are held once however much windows overlap."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


@dataclass(frozen=True)
class Windows:
    samples: np.ndarray  # float32 [time, channels]: gap-free stretches laid end to end
    length: int  # samples in a window
    starts: np.ndarray  # int64 [windows]: first row of each window; none crosses a stretch's end
    labels: np.ndarray  # int64 [windows]: index of the label that most of the window carries
    subjects: np.ndarray  # str [windows]
    stretches: np.ndarray  # int64 [windows]: which gap-free stretch of a recording it lies in

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, which: np.ndarray | slice) -> np.ndarray:
        """float32 [batch, channels, samples], the shape that a model takes."""
        return np.ascontiguousarray(sliding_window_view(self.samples, self.length, axis=0)[self.starts[which]])

    def subset(self, which: np.ndarray | slice) -> "Windows":
        return Windows(
            self.samples,
            self.length,
            self.starts[which],
            self.labels[which],
            self.subjects[which],
            self.stretches[which],
        )
