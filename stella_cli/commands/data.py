"""`stella data`: look at recordings, or download a public data set."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands.options import JsonOption, WorkspaceOption, comma_list, emit
from stella_cli.commands.reading import ColumnsOption, FileRateOption, RenameOption, UnitsOption, reading

data = typer.Typer(
    help="Inspect recordings, or fetch a public data set.\n\nExample: stella data inspect recordings.zip",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@data.command()
def inspect(
    path: Annotated[Path, typer.Argument(help="A file, folder or zip; or a profile, for the data that it reads.")],
    rate: FileRateOption = None,
    columns: ColumnsOption = None,
    rename: RenameOption = None,
    units: UnitsOption = None,
    channels: Annotated[str | None, typer.Option(help="Use only these channels or sensors, as in acc,gyro.")] = None,
    path_pattern: Annotated[str | None, typer.Option(help="What paths say, as in '{subject}/{label}_*.csv'.")] = None,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="Draw the data to a .png, .svg or .pdf.")] = None,
    write_profile: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a profile to edit.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what stella understands of some recordings.

    Example: stella data inspect recordings.zip --plot look.png --write-profile mine.toml
    """
    from stella_cli.data import summary
    from stella_cli.reports import recordings
    from stella_cli.workspace import Workspace

    flags = reading(None, rate, columns, rename, units).model_dump(exclude_defaults=True)
    store = Workspace.open(workspace)
    spec = summary.data_at(path, store)
    spec = spec.changed(flags | {"channels": comma_list(channels), "path_pattern": path_pattern})
    document = summary.inspected(spec, store, partial(recordings.plot, path=plot) if plot else None)
    if write_profile:
        summary.write_profile(write_profile, spec, document)
    emit(document | {"path": str(path), "plot": plot, "profile": write_profile}, as_json, recordings.show_summary)


@data.command()
def fetch(
    name: Annotated[str, typer.Argument(help="usc-had, mhealth, pamap2, hhar, gotov, skoda or opportunity.")],
    url: Annotated[str | None, typer.Option(help="Download from this mirror instead of the publisher.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Download a public data set into the workspace, where its profiles find it.

    Example: stella data fetch usc-had
    """
    from stella_cli.data.datasets.fetch import fetch
    from stella_cli.reports.recordings import show_download
    from stella_cli.workspace import Workspace

    emit(fetch(name, Workspace.open(workspace), url), as_json, show_download)
