"""What every reader yields: one wearer's samples as read, before any resampling."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

UNLABELLED = -1


@dataclass
class Recording:
    name: str
    values: np.ndarray  # float32 [rows, channels]; NaN where a value is missing
    channels: tuple[str, ...]
    units: tuple[str, ...]  # "" where unknown
    times: np.ndarray | None = None  # float64 seconds
    rate_hz: float | None = None  # where the format states it
    subject: str = ""
    label_names: Sequence[str] = ()
    labels: np.ndarray | None = None  # per row: an index into label_names, or UNLABELLED
    part: str = ""  # "train", "validation" or "test", where the files say which
    rows_read: int = field(default=-1)  # of all the files that it was joined from

    def __post_init__(self) -> None:
        if self.rows_read < 0:
            self.rows_read = len(self.values)

    def label_all(self, label: str) -> "Recording":
        self.label_names, self.labels = (label,), np.broadcast_to(np.int32(0), len(self.values))
        return self

    def label_by_code(self, codes: np.ndarray, legend: dict[int, str]) -> "Recording":
        """Codes that the legend lacks are unlabelled."""
        self.label_names, self.labels = tuple(legend.values()), np.full(len(codes), UNLABELLED, dtype=np.int32)
        for index, code in enumerate(legend):
            self.labels[codes == code] = index
        return self


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that puts s2 before s10."""
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if part.isdigit() else (0, part.casefold())
        for part in re.split(r"(\d+)", name)
    ]


def same_text(name: str) -> str:
    """What is left of a label or subject without its letter case, separators and leading zeros."""
    text = re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])", " ", name.casefold()).strip()
    return re.sub(r"(?<![\d.])0+(?=\d)", "", re.sub(r"^(-?\d+)[.,]0+$", r"\1", text))
