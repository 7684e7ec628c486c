from typing import Annotated

import typer

from stella_cli.commands.options import DataOption, JsonOption, WorkspaceOption, emit, quantity


def evaluate(
    model: Annotated[
        str | None, typer.Argument(metavar="[RUN|BUNDLE]", help="An id or a folder. Default: the newest run.")
    ] = None,
    data: DataOption = None,
    rate: Annotated[
        float | None, typer.Option(parser=quantity("rate"), help="The rate of files with no clock.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a run or a bundle, per class and per subject.

    It is scored on its own held-out subjects, or with --data on every labelled window there.

    Example: stella evaluate --data new-recordings.csv
    """
    from stella_cli.reports.accuracy import show_evaluation
    from stella_cli.training import evaluation
    from stella_cli.workspace import Workspace

    emit(evaluation.evaluate(Workspace.open(workspace), model, data, rate), as_json, show_evaluation)
