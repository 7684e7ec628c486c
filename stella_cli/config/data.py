"""The `[data]`, `[split]` and `[window]` tables of a profile. docs/data.md explains each key."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field

from stella_cli.config.quantities import Hertz, Seconds
from stella_cli.config.strict import Strict

if TYPE_CHECKING:
    from stella_cli.runtime.columns import Hints

# People write subject 13 as a number.
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Share = Annotated[float, Field(gt=0, lt=1)]


class DataSpec(Strict):
    reader: str = "auto"  # or the name of a public data set
    path: Path | None = None
    channels: tuple[Name, ...] = ()  # all of them when empty
    rate: Hertz | None = None  # of files that have no clock
    labels: dict[str, str] = Field(default_factory=dict)  # renames and merges labels; "" leaves one out
    units: dict[str, str] = Field(default_factory=dict)  # by channel or sensor, or of "time"
    columns: tuple[str, ...] = ()  # names, in order, for files without a header
    rename: dict[str, str] = Field(default_factory=dict)  # a column, as to "label" or "time"; "" leaves it out
    path_pattern: str = ""  # such as "{subject}/{label}_*.csv"
    exclude: tuple[str, ...] = ()  # patterns of files not to read

    def hints(self) -> "Hints":
        from stella_cli.runtime.columns import Hints  # loads NumPy, which listing profiles does not need

        return Hints(self.columns, self.rename, self.units, self.rate, self.channels)


class SplitSpec(Strict):
    by: Literal["auto", "subject", "recording", "time"] = "auto"
    test_subjects: tuple[Name, ...] = ()
    validation_subjects: tuple[Name, ...] = ()
    test_recordings: tuple[str, ...] = ()  # patterns such as "*ADL4*"
    validation_recordings: tuple[str, ...] = ()
    test_share: Share = 0.2  # where nothing is named
    validation_share: Share = 0.15
    folds: Annotated[int, Field(ge=2)] | Literal["each"] | None = None  # by subject; "each" leaves one out
    fold: Annotated[int, Field(ge=1)] = 1


class WindowSpec(Strict):
    length: Seconds = 2.0
    stride: Seconds = 1.0  # how often a prediction is due; training and scoring never depend on it
    rate: Hertz | None = None  # the recordings' own when unset
    shrink: bool = False  # whether the default length gives way to a label whose recordings are all shorter
    labelled_share: Annotated[float, Field(gt=0, le=1)] = 1.0  # how much of a window must carry a label
