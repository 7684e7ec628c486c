"""`stella predict`: labels for a recording or a live stream, without PyTorch."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from stella_cli.commands.options import JsonOption, StrideOption, WorkspaceOption
from stella_cli.commands.reading import ColumnsOption, FileRateOption, RenameOption, UnitsOption, reading


def predict(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or its id from `stella runs`.")],
    file: Annotated[Path, typer.Argument(help="A file, folder or zip; - or a serial port for live lines.")],
    stride: StrideOption = None,
    rate: FileRateOption = None,
    columns: ColumnsOption = None,
    rename: RenameOption = None,
    units: UnitsOption = None,
    any_scale: Annotated[bool, typer.Option("--any-scale", help="Accept values far from the training data's.")] = False,
    form: Annotated[Literal["csv", "jsonl"], typer.Option("--format", help="One line per window.")] = "csv",
    threads: Annotated[int | None, typer.Option(min=1, help="Threads for the model.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Label a recording or a live stream: start_s,end_s,label,confidence.

    Example: stella predict my-bundle walk.csv --stride 0.5s
    """
    from stella_cli.artifacts import find_bundle
    from stella_cli.runtime import lines
    from stella_cli.runtime.stream import Stream
    from stella_cli.workspace import Workspace

    found = find_bundle(Workspace.open(workspace), bundle)
    spec = reading(file, rate, columns, rename, units)
    output = "json" if as_json else form
    with Stream(found, stride_s=stride, check_scale=not any_scale, threads=threads) as stream:
        if str(file) == "-" or file.is_fifo() or file.is_char_device():
            lines.serve(stream, file, spec.hints(), output)
        else:
            from stella_cli.data.prediction import predict_files

            lines.write([predict_files(stream, spec)], sys.stdout, output, bundle=str(found.folder))
