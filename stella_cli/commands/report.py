from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands.options import JsonOption, WorkspaceOption, emit


def report(
    search: Annotated[
        str | None, typer.Argument(help="The id that `recommend` or `sweep` printed. Default: the newest.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A .html, .md or .csv file, or a folder for all three. Default: workspace."
        ),
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the evidence for a recommendation or a sweep.

    It comes as an HTML page that works offline, as Markdown and as CSV.

    Example: stella report --output report.html
    """
    from stella_cli.reports.search_report import write_report
    from stella_cli.reports.terminal import facts
    from stella_cli.workspace import Workspace

    emit(write_report(Workspace.open(workspace), search, output), as_json, lambda written: facts("Report", written))
