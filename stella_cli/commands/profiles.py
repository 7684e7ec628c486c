from typing import Annotated

import typer

from stella_cli.commands.options import JsonOption, WorkspaceOption, emit


def profiles(
    name: Annotated[str | None, typer.Argument(help="Print this profile in full, as TOML to edit.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the built-in workloads, or print one in full.

    Example: stella profiles watch
    """
    from stella_cli.config.profile import load_profile
    from stella_cli.config.strict import shipped
    from stella_cli.reports.listings import show_profile, show_profiles

    if name:
        emit(load_profile(name).model_dump(mode="json", exclude_none=True), as_json, show_profile)
    else:
        listed = [load_profile(name).model_dump(mode="json") for name in shipped("profiles")]
        emit({"profiles": listed}, as_json, show_profiles)
