"""Fixed-length windows over recordings, as views: samples are held once however much windows overlap."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


@dataclass(frozen=True)
class Context:
    """What surrounds each window, for models with memory."""

    first: np.ndarray  # int64 [windows]: the rows of its stretch that its split owns, labelled or not
    end: np.ndarray
    confidence: np.ndarray  # float [windows]: in its label, from 0 to 1
    scenario: np.ndarray  # int64 [windows]: an index into `scenarios`, or -1
    scenarios: tuple[str, ...]

    def subset(self, which: np.ndarray | slice) -> "Context":
        return Context(self.first[which], self.end[which], self.confidence[which], self.scenario[which], self.scenarios)


@dataclass(frozen=True)
class Windows:
    samples: np.ndarray  # float32 [time, channels]: gap-free stretches laid end to end
    length: int  # samples in a window
    starts: np.ndarray  # int64 [windows]: first row of each window; none crosses a stretch's end
    labels: np.ndarray  # int64 [windows]: index of the label that most of the window carries
    subjects: np.ndarray  # str [windows]
    stretches: np.ndarray  # int64 [windows]: which gap-free stretch of a recording it lies in
    context: Context | None = None

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, which: np.ndarray | slice) -> np.ndarray:
        """float32 [batch, channels, samples], the shape that a model takes."""
        return self.at(self.starts[which])

    def at(self, starts: np.ndarray) -> np.ndarray:
        """Like `take`, for the windows that begin at these rows."""
        return np.ascontiguousarray(sliding_window_view(self.samples, self.length, axis=0)[starts])

    def subset(self, which: np.ndarray | slice) -> "Windows":
        return Windows(
            self.samples,
            self.length,
            self.starts[which],
            self.labels[which],
            self.subjects[which],
            self.stretches[which],
            self.context and self.context.subset(which),
        )
