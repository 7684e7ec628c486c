"""`stella enrol`: teach a bundle from a few labelled seconds, without PyTorch."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stella_cli.commands import streaming
from stella_cli.commands.options import JsonOption, WorkspaceOption, emit, quantity
from stella_cli.commands.reading import ColumnsOption, FileRateOption, RenameOption, UnitsOption, reading


def enrol(
    bundle: streaming.BundleArgument,
    file: Annotated[
        Path | None, typer.Argument(help="A file, folder or zip; - or a serial port for live lines.")
    ] = None,
    label: Annotated[str | None, typer.Option(help="The activity, known or new. Default: the file's labels.")] = None,
    seconds: Annotated[
        float | None, typer.Option(parser=quantity("duration"), help="Stop live input after this long, as in 10s.")
    ] = None,
    show: Annotated[bool, typer.Option("--list", help="Show what is stored.")] = False,
    erase: Annotated[str | None, typer.Option(metavar="LABEL", help="Erase one activity's enrolments.")] = None,
    erase_all: Annotated[bool, typer.Option("--erase-all", help="Erase every enrolment.")] = False,
    rate: FileRateOption = None,
    columns: ColumnsOption = None,
    rename: RenameOption = None,
    units: UnitsOption = None,
    any_scale: streaming.AnyScaleOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a wearer's own examples, or a new activity, to a bundle. Predictions use them at once.

    Example: stella enrol my-bundle rowing.csv --label rowing
    """
    from stella_cli.artifacts import find_bundle
    from stella_cli.reports.enrolment import show_knowledge
    from stella_cli.runtime import lines, runner
    from stella_cli.runtime.enrolment import Enrolment
    from stella_cli.runtime.knowledge import Knowledge
    from stella_cli.workspace import Workspace

    if (file is not None) + show + (erase is not None) + erase_all != 1:
        raise typer.BadParameter("give one of FILE, --list, --erase LABEL and --erase-all")
    live = file is not None and lines.is_live(file)
    if live and label is None:
        raise typer.BadParameter("name the activity that the live input shows", param_hint="--label")
    if seconds and not live:
        raise typer.BadParameter("it is for live input; a file is enrolled whole", param_hint="--seconds")
    found = find_bundle(Workspace.open(workspace), bundle)
    knowledge, done = Knowledge(found), dict[str, Any]()
    if file is not None:
        spec = reading(file, rate, columns, rename, units)
        with Enrolment(found, check_scale=not any_scale) as enrolment:
            if live:
                done["added"] = [runner.enrol_lines(enrolment, file, spec.hints(), str(label), seconds)]
            else:
                from stella_cli.data.enrolling import enrol_files

                done["added"] = enrol_files(enrolment, spec, label)
    elif not show:
        done["erased"] = knowledge.erase(erase)
    emit({"bundle": str(found.folder)} | done | knowledge.listing(), as_json, show_knowledge)
