"""Options of the commands that run a stream."""

from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands.options import quantity

BundleArgument = Annotated[
    str | None, typer.Argument(help="A folder, or an id from `stella runs`. Default: the newest bundle.")
]
FileArgument = Annotated[str | None, typer.Argument(help="A file, folder or zip; - or a serial port for live lines.")]
AnyScaleOption = Annotated[bool, typer.Option("--any-scale", help="Accept values far from the training data's.")]
SmoothOption = Annotated[float | None, quantity("duration", "Average over this long, as in 3s.", "--smooth")]
MinConfidenceOption = Annotated[float | None, quantity("fraction", 'Say "unknown" below this.', "--min-confidence")]
RejectUnfamiliarOption = Annotated[
    bool, typer.Option("--reject-unfamiliar", help='Say "unknown" for motion far from the training data.')
]


def bundle_and_file(first: str | None, second: str | None) -> tuple[str | None, Path]:
    """A lone argument is the file."""
    from stella_cli.runtime.bundle import MANIFEST_FILE

    if first is not None and second is not None:
        return first, Path(second)
    if first is None or Path(first, MANIFEST_FILE).is_file():
        raise typer.BadParameter("give a recording, or - for standard input", param_hint="file")
    return None, Path(first)
