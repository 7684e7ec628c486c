"""`stella predict`: labels for a recording or a live stream, without PyTorch."""

import sys
from typing import Annotated, Literal

import typer

from stella_cli.commands import streaming
from stella_cli.commands.options import JsonOption, StrideOption, WorkspaceOption, working
from stella_cli.commands.reading import ColumnsOption, FileRateOption, RenameOption, UnitsOption, reading


def predict(
    bundle: streaming.BundleArgument = None,
    file: streaming.FileArgument = None,
    stride: StrideOption = None,
    smooth: streaming.SmoothOption = None,
    segments: Annotated[bool, typer.Option("--segments", help="One row for each run of one activity.")] = False,
    min_confidence: streaming.MinConfidenceOption = None,
    reject_unfamiliar: streaming.RejectUnfamiliarOption = False,
    replay: Annotated[bool, typer.Option("--replay", help="Play a file in real time, with a live view.")] = False,
    speed: Annotated[float | None, typer.Option(min=0.01, max=1e6, help="Replay this many times faster.")] = None,
    rate: FileRateOption = None,
    columns: ColumnsOption = None,
    rename: RenameOption = None,
    units: UnitsOption = None,
    any_scale: streaming.AnyScaleOption = False,
    form: Annotated[Literal["csv", "jsonl"], typer.Option("--format", help="One line per window.")] = "csv",
    threads: Annotated[int | None, typer.Option(min=1, help="Threads for the model.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Label a recording or a live stream.

    It writes start_s,end_s,label,confidence, a row per window.

    Example: stella predict walk.csv --smooth 3s --segments
    """
    from stella_cli.artifacts import find_bundle
    from stella_cli.runtime import lines
    from stella_cli.runtime.decisions import Rules
    from stella_cli.runtime.output import write
    from stella_cli.runtime.stream import Stream
    from stella_cli.workspace import Workspace

    bundle, source = streaming.bundle_and_file(bundle, file)
    if (replay or speed) and lines.is_live(source):
        raise typer.BadParameter("live input sets its own pace; give a file to replay", param_hint="--replay")
    found = find_bundle(Workspace.open(workspace), bundle)
    spec, output = reading(source, rate, columns, rename, units), "json" if as_json else form
    rules = Rules(smooth or 0, min_confidence or 0, reject_unfamiliar)
    with Stream(found, stride_s=stride, rules=rules, check_scale=not any_scale, threads=threads) as stream:
        if lines.is_live(source):
            working.close()
            return lines.serve(stream, source, spec.hints(), output, segments)
        from stella_cli.data.prediction import Replay, predict_files

        if not (replay or speed):  # a fault in any recording is found before a row is written
            finished = list(predict_files(stream, spec, segments))
            working.close()
            return write(finished, sys.stdout, output, bundle=str(found.folder))
        from stella_cli.reports.live import live_view

        working.close()
        with live_view() as show:
            rows = predict_files(stream, spec, segments, Replay(speed or 1, show))
            write(rows, sys.stdout, output, bundle=str(found.folder))
