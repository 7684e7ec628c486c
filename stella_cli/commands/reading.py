"""Options that settle how ambiguous files are read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stella_cli.commands.options import comma_list, quantity

if TYPE_CHECKING:
    from stella_cli.config.data import DataSpec

FileRateOption = Annotated[float | None, quantity("rate", "Sampling rate of data with no time column.", "--rate")]
ColumnsOption = Annotated[
    str | None, typer.Option("--columns", help="Names for data with no header, as in time,acc_x,acc_y,acc_z.")
]
RenameOption = Annotated[
    str | None, typer.Option("--rename", help="Rename columns, as in kind=label,x=acc_x; NAME= leaves one out.")
]
UnitsOption = Annotated[
    str | None, typer.Option("--units", help="Units that the data does not state, as in acc=g,gyro=deg/s,time=ms.")
]


def reading(
    path: Path | None, rate: float | None, columns: str | None, rename: str | None, units: str | None
) -> "DataSpec":
    from stella_cli.config.data import DataSpec
    from stella_cli.runtime.columns import pairs

    names = tuple(comma_list(columns) or ())
    return DataSpec(path=path and path.resolve(), rate=rate, columns=names, rename=pairs(rename), units=pairs(units))
