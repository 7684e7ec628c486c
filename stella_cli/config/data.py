"""The `[data]`, `[split]` and `[window]` tables of a profile."""

from pathlib import Path

from stella_cli.config.quantities import Hertz, Seconds
from stella_cli.config.strict import Strict


class DataSpec(Strict):
    reader: str = "auto"
    path: Path | None = None
    channels: tuple[str, ...] = ()  # all of them when empty


class SplitSpec(Strict):
    test_subjects: tuple[str, ...] = ()
    validation_subjects: tuple[str, ...] = ()


class WindowSpec(Strict):
    length: Seconds = 2.0
    stride: Seconds = 1.0  # how often a prediction is due; training and scoring never depend on it
    rate: Hertz | None = None  # the recordings' own when unset
