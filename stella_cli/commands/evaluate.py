from typing import Annotated

import typer

from stella_cli.commands.options import DataOption, JsonOption, WorkspaceOption, emit
from stella_cli.commands.reading import ColumnsOption, FileRateOption, RenameOption, UnitsOption, reading


def evaluate(
    model: Annotated[
        str | None, typer.Argument(metavar="[RUN|BUNDLE]", help="An id or a folder. Default: the newest run.")
    ] = None,
    data: DataOption = None,
    rate: FileRateOption = None,
    columns: ColumnsOption = None,
    rename: RenameOption = None,
    units: UnitsOption = None,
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

    other = reading(data, rate, columns, rename, units) if data else None
    emit(evaluation.evaluate(Workspace.open(workspace), model, other), as_json, show_evaluation)
