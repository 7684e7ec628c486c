"""`stella personalize`: adapt a run to one wearer."""

from typing import Annotated, Literal

import typer

from stella_cli.commands.options import DataOption, JsonOption, WorkspaceOption, emit, quantity
from stella_cli.commands.reading import ColumnsOption, FileRateOption, RenameOption, UnitsOption, reading
from stella_cli.commands.workload import RunArgument


def personalize(
    run: RunArgument = None,
    data: DataOption = None,
    subject: Annotated[str | None, typer.Option(help="The wearer, where the data holds several people.")] = None,
    method: Annotated[
        Literal["vote", "paper"], typer.Option(help="Neighbours vote, or the LLM reads them as in the paper.")
    ] = "vote",
    k: Annotated[int | None, typer.Option("--k", help="Neighbours retrieved. Default: 9.")] = None,
    test_share: Annotated[
        float | None, quantity("fraction", "Of each activity, kept for scoring. Default: 0.5.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Leave out the baselines and the learning curve.")] = False,
    budget: Annotated[float | None, quantity("duration", "Wall-clock time to keep within. Default: 110s.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the random draw and the tuning.")] = None,
    erase: Annotated[bool, typer.Option("--erase", help="Remove the named personal run and its bundles.")] = False,
    rate: FileRateOption = None,
    columns: ColumnsOption = None,
    rename: RenameOption = None,
    units: UnitsOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Adapt a run to one wearer's labelled recordings. The result is a new run, which only you can read.

    Give a personal run to add recordings to it. A result that is worse on held-back data is not adopted (exit code 3).

    Example: stella personalize --data me.csv
    """
    from stella_cli.reports.personal import show_erased, show_personal
    from stella_cli.training.personal import personalize as personal
    from stella_cli.training.personal import wearer
    from stella_cli.training.personal.options import Options
    from stella_cli.training.runs import find_run
    from stella_cli.workspace import Workspace

    store = Workspace.open(workspace)
    if erase:
        if run is None or data is not None:
            raise typer.BadParameter("name the run to erase, and give no --data", param_hint="--erase")
        return emit(wearer.erase(store, find_run(store, run)), as_json, show_erased)
    if data is None:
        raise typer.BadParameter("give the wearer's labelled recordings", param_hint="--data")
    options = Options().changed({"method": method, "k": k, "test_share": test_share, "seed": seed, "budget": budget})
    result = personal.personalize(store, run, reading(data, rate, columns, rename, units), subject, options, not quick)
    emit(result, as_json, show_personal)
    personal.require_adopted(result)
