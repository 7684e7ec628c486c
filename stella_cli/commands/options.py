"""Options that several commands share, and the one way a result is printed.

Command modules import the library inside their functions, so that `stella --help` loads none of it.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

working = ExitStack()  # holds the command's own bar, which must be closed before a result is written


def parse_quantity(kind: str, text: str) -> float:
    from stella_cli.config import quantities

    try:
        return getattr(quantities, kind)(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def quantity(kind: str, help_text: str, *flags: str) -> Any:
    """An option that takes a "duration", "rate", "size", "power" or "fraction"."""
    return typer.Option(*flags, parser=partial(parse_quantity, kind), metavar=f"<{kind}>", help=help_text)


def comma_list(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def refuse(reason: str, **flags: object) -> None:
    """Stop at any of these flags that was given, rather than ignore it."""
    for name, value in flags.items():
        if value is not None:
            raise typer.BadParameter(reason, param_hint="--" + name.replace("_", "-"))


WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace", file_okay=False, help="State folder. Default: $STELLA_WORKSPACE or ./stella-workspace."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
DataOption = Annotated[Path | None, typer.Option("--data", help="Recordings: a file, a folder or a zip.")]
TargetOption = Annotated[str, typer.Option("--target", help="A name from `stella targets`, or a TOML file.")]
StrideOption = Annotated[float | None, quantity("duration", "How often a prediction is due, as in 1s.", "--stride")]


def emit(document: Any, as_json: bool, render: Callable[[Any], None]) -> None:
    """Print a result to standard output, as JSON or for a person."""
    working.close()
    if as_json:
        print(json.dumps(document, indent=2, default=str))
    else:
        render(document)
