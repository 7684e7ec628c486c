from stella_cli.commands.options import JsonOption, WorkspaceOption, emit


def runs(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the workspace's runs and bundles, newest first.

    Example: stella runs
    """
    from stella_cli.artifacts import inventory
    from stella_cli.reports.listings import show_inventory
    from stella_cli.workspace import Workspace

    emit(inventory(Workspace.open(workspace)), as_json, show_inventory)
