from typing import Annotated

import typer

from stella_cli.commands import device_options as device
from stella_cli.commands.options import JsonOption, TargetOption, WorkspaceOption, emit


def deploy(
    bundle: Annotated[str | None, typer.Argument(help="A folder or an id. Default: the newest bundle.")] = None,
    host: device.HostOption = None,
    folder: Annotated[
        str | None, typer.Option(help="Where it goes: on the device (default ~/stella), or here without --host.")
    ] = None,
    target: TargetOption = "local",
    threads: device.ThreadsOption = None,
    provider: Annotated[
        str | None, typer.Option(help="ONNX Runtime's execution provider, as in cuda. Default: the target's.")
    ] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Switch back to the previous model.")] = False,
    allow_fallback: device.FallbackOption = False,
    python: device.PythonOption = None,
    timeout: device.TimeoutOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a bundle and a streaming runner on a device.

    They are verified there, and only then replace the model in use, in one step.

    Example: stella deploy --target raspberry-pi-5 --host ssh://pi@raspberrypi.local
    """
    from stella_cli.config.target import load_target
    from stella_cli.profiling import deploy as deployment
    from stella_cli.reports.devices import show_deployment
    from stella_cli.search.references import bundle_model_for
    from stella_cli.workspace import Workspace

    if rollback and bundle:
        raise typer.BadParameter("it returns to the previous model, so give no bundle", param_hint="--rollback")
    store, device_target = Workspace.open(workspace), load_target(target)
    if provider:
        from stella_cli.search.space import on_engine

        device_target = on_engine(device_target, provider)
    plan = device.plan(host, threads=threads, allow_fallback=allow_fallback, python=python, timeout_s=timeout)
    if rollback:
        result = deployment.roll_back(device_target, plan, folder)
    else:
        deployment.destination(plan, folder)  # refused before any bundle is rebuilt
        result = deployment.deploy(bundle_model_for(store, bundle, device_target), device_target, plan, folder)
    emit(result, as_json, show_deployment)
