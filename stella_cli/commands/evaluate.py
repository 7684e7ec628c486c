from typing import Annotated

import typer

from stella_cli.commands import streaming
from stella_cli.commands.options import DataOption, JsonOption, StrideOption, WorkspaceOption, emit, refuse
from stella_cli.commands.reading import ColumnsOption, FileRateOption, RenameOption, UnitsOption, reading


def evaluate(
    model: Annotated[
        str | None, typer.Argument(metavar="run|bundle", help="An id or a folder. Default: the newest run.")
    ] = None,
    data: DataOption = None,
    stream: Annotated[
        bool, typer.Option("--stream", help="Score false alarms, delay and rejection, as if live.")
    ] = False,
    stride: StrideOption = None,
    smooth: streaming.SmoothOption = None,
    min_confidence: streaming.MinConfidenceOption = None,
    reject_unfamiliar: streaming.RejectUnfamiliarOption = False,
    leave_out: Annotated[
        str | None, typer.Option(metavar="<label>", help="Train without this activity, and score its rejection.")
    ] = None,
    rate: FileRateOption = None,
    columns: ColumnsOption = None,
    rename: RenameOption = None,
    units: UnitsOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a run or a bundle, per class and per subject.

    It is scored on its own held-out subjects, or with --data on every labelled window there. The options from
    --stride to --leave-out imply --stream.

    Example: stella evaluate --data new-recordings.csv
    """
    from stella_cli.reports.accuracy import show_evaluation
    from stella_cli.training import evaluation
    from stella_cli.workspace import Workspace

    if data is None:
        refuse("it says how to read --data, which is not given", rate=rate, columns=columns, rename=rename, units=units)
    other = reading(data, rate, columns, rename, units) if data else None
    if stream or stride or smooth or min_confidence or reject_unfamiliar or leave_out:
        from stella_cli.reports.streaming import show_stream_scores
        from stella_cli.runtime.decisions import Rules
        from stella_cli.search.streaming import evaluate_stream

        rules = Rules(smooth or 0, min_confidence or 0, reject_unfamiliar)
        result = evaluate_stream(Workspace.open(workspace), model, other, rules, stride, leave_out)
        return emit(result, as_json, show_stream_scores)
    emit(evaluation.evaluate(Workspace.open(workspace), model, other), as_json, show_evaluation)
