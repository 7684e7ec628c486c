"""`stella enrol`: teach a bundle from a few labelled seconds, without PyTorch."""

from typing import Annotated, Any

import typer

from stella_cli.commands import streaming
from stella_cli.commands.options import JsonOption, WorkspaceOption, emit, quantity
from stella_cli.commands.reading import ColumnsOption, FileRateOption, RenameOption, UnitsOption, reading


def enrol(
    bundle: streaming.BundleArgument = None,
    file: streaming.FileArgument = None,
    label: Annotated[str | None, typer.Option(help="The activity, known or new. Default: the file's labels.")] = None,
    seconds: Annotated[float | None, quantity("duration", "Stop live input after this long, as in 10s.")] = None,
    show: Annotated[bool, typer.Option("--list", help="Show what is stored.")] = False,
    erase: Annotated[str | None, typer.Option(metavar="<label>", help="Erase one activity's enrolments.")] = None,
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

    Example: stella enrol rowing.csv --label rowing
    """
    from stella_cli.artifacts import find_bundle
    from stella_cli.reports.enrolment import show_knowledge
    from stella_cli.runtime import lines, runner
    from stella_cli.runtime.enrolment import Enrolment
    from stella_cli.runtime.knowledge import Knowledge
    from stella_cli.workspace import Workspace

    actions = show + (erase is not None) + erase_all
    if actions + (file is not None) > 1:
        raise typer.BadParameter("give one of a file, --list, --erase LABEL and --erase-all")
    bundle, source = (bundle, None) if actions else streaming.bundle_and_file(bundle, file)
    live = source is not None and lines.is_live(source)
    if live and label is None:
        raise typer.BadParameter("name the activity that the live input shows", param_hint="--label")
    if seconds and not live:
        raise typer.BadParameter("it is for live input; a file is enrolled whole", param_hint="--seconds")
    found = find_bundle(Workspace.open(workspace), bundle)
    knowledge, done = Knowledge(found), dict[str, Any]()
    if source is not None:
        spec = reading(source, rate, columns, rename, units)
        with Enrolment(found, check_scale=not any_scale) as enrolment:
            if live:
                done["added"] = [runner.enrol_lines(enrolment, source, spec.hints(), str(label), seconds)]
            else:
                from stella_cli.data.enrolling import enrol_files

                done["added"] = enrol_files(enrolment, spec, label)
    elif not show:
        done["erased"] = knowledge.erase(erase)
    emit({"bundle": str(found.folder)} | done | knowledge.listing(), as_json, show_knowledge)
