from typing import Annotated

import typer

from stella_cli.commands.options import JsonOption, StrideOption, TargetOption, WorkspaceOption, emit, refuse
from stella_cli.commands.workload import RunArgument


def export(
    run: RunArgument = None,
    target: TargetOption = "local",
    front_end: Annotated[
        bool, typer.Option("--front-end", help="Only the tower and projector, for a device that hosts the LLM.")
    ] = False,
    stride: StrideOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run as an fp32 bundle, checked against PyTorch.

    Example: stella export --target raspberry-pi-5
    """
    from stella_cli.compiling.compiler import Compiler, describe
    from stella_cli.compiling.schemes import Request
    from stella_cli.config.target import load_target
    from stella_cli.reports.bundles import show_bundle
    from stella_cli.training.runs import find_run
    from stella_cli.workspace import Workspace

    if front_end:
        refuse("a front end has no stride; its host decides when to run it", stride=stride)
    store, device = Workspace.open(workspace), load_target(target)
    trained = find_run(store, run)
    if front_end:
        from stella_cli.compiling.front_end import export_front_end

        emit(export_front_end(store, trained, device), as_json, show_bundle)
    else:
        emit(describe(Compiler(store, trained).bundle(Request("fp32"), device, stride)), as_json, show_bundle)
