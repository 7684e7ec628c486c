"""Options of the commands that run a stream."""

from typing import Annotated

import typer

from stella_cli.commands.options import quantity

BundleArgument = Annotated[str, typer.Argument(help="A bundle's folder, or its id from `stella runs`.")]
AnyScaleOption = Annotated[bool, typer.Option("--any-scale", help="Accept values far from the training data's.")]
SmoothOption = Annotated[
    float | None, typer.Option("--smooth", parser=quantity("duration"), help="Average over this long, as in 3s.")
]
MinConfidenceOption = Annotated[
    float | None, typer.Option("--min-confidence", parser=quantity("fraction"), help='Say "unknown" below this.')
]
RejectUnfamiliarOption = Annotated[
    bool, typer.Option("--reject-unfamiliar", help='Say "unknown" for motion far from the training data.')
]
