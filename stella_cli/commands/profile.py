from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands import device_options as device
from stella_cli.commands.options import JsonOption, StrideOption, TargetOption, WorkspaceOption, emit, quantity


def profile(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="[BUNDLE|FILE.onnx]...", help="Several are compared. Default: the newest bundle."),
    ] = None,
    target: TargetOption = "local",
    host: device.HostOption = None,
    threads: device.ThreadsOption = None,
    stride: StrideOption = None,
    runs: Annotated[int | None, typer.Option(min=1, max=100_000, help="Runs back to back. Default: 200.")] = None,
    paced_runs: Annotated[
        int | None, typer.Option(min=0, max=100_000, help="Runs at the stride; 0 for none. Default: 8 seconds' worth.")
    ] = None,
    duration: Annotated[
        float | None,
        typer.Option(parser=quantity("duration"), help="Keep the device busy this long, to see it throttle."),
    ] = None,
    battery: Annotated[str | None, typer.Option(help="A capacity, as in 5000mAh or 19Wh, for battery life.")] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Estimate, even where it could be measured.")] = False,
    shape: Annotated[
        list[str] | None, typer.Option(help="The shape of an ONNX file's input, as in x=1x6x100. Repeatable.")
    ] = None,
    allow_fallback: device.FallbackOption = False,
    python: device.PythonOption = None,
    timeout: device.TimeoutOption = device.TIMEOUT_S,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure latency, memory and energy on a device, or estimate them without it.

    Example: stella profile --target jetson-xavier --host ssh://nvidia@jetson.local --stride 1s
    """
    from stella_cli.artifacts import find_bundle
    from stella_cli.config.target import load_target
    from stella_cli.profiling.energy import watt_hours
    from stella_cli.profiling.hosts import parse_host
    from stella_cli.profiling.model_file import ModelFile, parse_shapes
    from stella_cli.profiling.plan import Plan
    from stella_cli.profiling.profile import profile_model
    from stella_cli.reports.profiling import show_comparison, show_profile
    from stella_cli.runtime.bundle import MANIFEST_FILE, MODEL_FILE
    from stella_cli.workspace import Workspace

    store, device_target, shapes = Workspace.open(workspace), load_target(target), parse_shapes(shape or [])
    plan = Plan(
        host=parse_host(host),
        threads=threads,
        stride_s=stride,
        runs=runs,
        paced_runs=paced_runs,
        duration_s=duration,
        estimate=estimate,
        battery_wh=watt_hours(battery) if battery else None,
        allow_fallback=allow_fallback,
        python=python,
        timeout_s=timeout,
    )

    def opened(reference: str | None) -> ModelFile:
        path = Path(reference or "")
        in_bundle = path.name == MODEL_FILE and path.with_name(MANIFEST_FILE).is_file()
        if path.suffix.lower() == ".onnx" and not in_bundle:
            return ModelFile.open(store, path, shapes)
        return ModelFile.open(store, find_bundle(store, reference))

    files = [opened(reference) for reference in models] if models else [opened(None)]
    if len(files) == 1:
        emit(profile_model(store, files[0], device_target, plan), as_json, show_profile)
    else:
        from stella_cli.profiling.compare import compare

        emit(compare(store, files, device_target, plan), as_json, show_comparison)
