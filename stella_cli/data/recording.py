"""What every reader yields: one wearer's samples as read, before any resampling."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from stella_cli.runtime.clock import is_epoch
from stella_cli.runtime.errors import InputError

UNLABELLED = -1
MOST_LABELS = 2000
MOST_CHANNELS = 512
PARTS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "validation"
)
_PART_CELLS = PARTS | {"dev": "validation", "holdout": "test", "hold out": "test", "held out": "test"}  # not folders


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
    doubts: np.ndarray | None = None  # per row: 100 less the confidence in its label, in percent
    part: str = ""  # "train", "validation" or "test", where the files say which
    rows_read: int = -1  # of all the files that it was joined from
    files: tuple[PurePosixPath, ...] = ()
    take: str = ""  # tells it from other recordings of the same subject in the same file
    format: str = ""
    ignored: Sequence[str] = ()  # columns that are not used
    dates_in_doubt: bool = False  # they may be day first or month first

    def __post_init__(self) -> None:
        if self.rows_read < 0:
            self.rows_read = len(self.values)

    @property
    def on_calendar(self) -> bool:
        """Whether its clock tells the date, and so can be compared with another device's."""
        return self.times is not None and is_epoch(float(self.times[len(self.times) // 2]))

    def keep_rows(self, rows: np.ndarray) -> None:
        self.values = self.values[rows]
        self.times = None if self.times is None else self.times[rows]
        self.labels = None if self.labels is None else self.labels[rows]
        self.doubts = None if self.doubts is None else self.doubts[rows]

    def label_all(self, label: str) -> "Recording":
        self.label_names, self.labels = (label,), np.broadcast_to(np.int16(0), len(self.values))
        return self

    def label_by_code(self, codes: np.ndarray, legend: dict[int, str]) -> "Recording":
        """Codes that the legend lacks are unlabelled."""
        self.label_names, self.labels = tuple(legend.values()), np.full(len(codes), UNLABELLED, dtype=np.int16)
        for index, code in enumerate(legend):
            self.labels[codes == code] = index
        return self


def required_rate(recording: Recording) -> float:
    if recording.rate_hz is None:
        raise InputError(
            f"{recording.name} has no time column, so its sampling rate is unknown.",
            "Give it with --rate, as in --rate 50Hz (--data-rate where --rate lists rates to try).",
        )
    return recording.rate_hz


def usual_rate(rates_and_rows: Iterable[tuple[float, int]]) -> float:
    """The rate that the middle row of these recordings has, to three figures."""
    rates, rows = np.array(sorted(rates_and_rows)).T
    return float(f"{rates[np.searchsorted(rows.cumsum(), rows.sum() / 2)]:.3g}")


def label_codes(texts: Sequence[str], origin: str) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each text's index among them."""
    index = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    if len(index) > MOST_LABELS:
        raise InputError(
            f"{origin} has more than {MOST_LABELS} different labels.", "Name the right column with --rename NAME=label."
        )
    return list(index), np.array([index[text] for text in texts], dtype=np.int16)


def part_named(text: str) -> str:
    """`Testing` is "test"; what names no split is ""."""
    return _PART_CELLS.get(same_text(text), "")


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that puts s2 before s10."""
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if part.isdecimal() else (0, part.casefold())
        for part in re.split(r"(\d+)", name)
    ]


@functools.lru_cache(maxsize=1 << 14)
def same_text(name: str) -> str:
    """What is left of a label or subject without its letter case, separators, leading zeros and final period."""
    text = re.sub(r"[\s_\0]+|(?<=[^\W\d])-(?=[^\W\d])", " ", unicodedata.normalize("NFKC", name)).strip()
    text = re.sub(r"^(-?\d+)[.,]0+$|(?<=\w)\.$", r"\1", text.casefold() if len(text) > 1 else text)
    return re.sub(r"(?<![\d.])0+(?=\d)", "", text)
