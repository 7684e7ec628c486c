from typing import Annotated

import typer

from stella_cli.commands import device_options as device
from stella_cli.commands.options import (
    DataOption,
    JsonOption,
    StrideOption,
    TargetOption,
    WorkspaceOption,
    comma_list,
    emit,
    quantity,
)
from stella_cli.commands.workload import BackboneOption, RateOption, WindowOption


def profile(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="bundle|file.onnx", help="Several are compared. Default: the newest bundle."),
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
        float | None, quantity("duration", "Keep the device busy this long, to see it throttle.")
    ] = None,
    battery: Annotated[str | None, typer.Option(help="A capacity, as in 5000mAh or 19Wh, for battery life.")] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Estimate, even where it could be measured.")] = False,
    shape: Annotated[
        list[str] | None, typer.Option(help="The shape of an ONNX file's input, as in x=1x6x100. Repeatable.")
    ] = None,
    allow_fallback: device.FallbackOption = False,
    python: device.PythonOption = None,
    perf_test: device.PerfTestOption = None,
    timeout: device.TimeoutOption = None,
    pytorch: Annotated[
        str | None,
        typer.Option(metavar="<device>", help="Time with PyTorch here: cuda (as a CUDA graph), cuda:N or cpu."),
    ] = None,
    random_weights: Annotated[
        bool,
        typer.Option(
            "--random-weights",
            help="Time an untrained model. The argument is then a profile; the next options change it.",
        ),
    ] = False,
    scheme: Annotated[str | None, typer.Option(help="Schemes to compare. Default: the target's first.")] = None,
    model: Annotated[str | None, typer.Option(help="The model family, as for `stella train`.")] = None,
    layout: Annotated[str | None, typer.Option(help="prefix or paper.")] = None,
    tokens: Annotated[int | None, typer.Option(help="Sensor tokens, as for `stella train`.")] = None,
    backbone: BackboneOption = None,
    llm_depth: Annotated[int | None, typer.Option(help="Keep only the LLM's first blocks.")] = None,
    data: DataOption = None,
    rate: RateOption = None,
    window: WindowOption = None,
    channels: Annotated[str | None, typer.Option(help="Channel names, or a count.")] = None,
    labels: Annotated[str | None, typer.Option(help="Label names, or a count.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure latency, memory and energy on a device.

    For a --target other than this machine, they are estimated unless --host reaches it.

    Example: stella profile --target jetson-xavier --host ssh://nvidia@jetson.local --stride 1s
    """
    from stella_cli.config.target import load_target
    from stella_cli.profiling.energy import watt_hours
    from stella_cli.profiling.model_file import ModelFile, parse_shapes
    from stella_cli.profiling.profile import profile_model
    from stella_cli.reports.profiling import show_comparison, show_profile
    from stella_cli.runtime.errors import InputError
    from stella_cli.search.references import model_for
    from stella_cli.workspace import Workspace

    store, device_target, shapes = Workspace.open(workspace), load_target(target), parse_shapes(shape or [])
    plan = device.plan(
        host,
        threads=threads,
        stride_s=stride,
        runs=runs,
        paced_runs=paced_runs,
        duration_s=duration,
        estimate=estimate,
        battery_wh=watt_hours(battery) if battery else None,
        allow_fallback=allow_fallback,
        python=python,
        perf_test=perf_test,
        timeout_s=timeout,
    )

    on_pytorch = None
    if pytorch:
        from stella_cli.search.on_pytorch import OnPyTorch

        on_pytorch = OnPyTorch.open(store, pytorch, device_target, plan)
        device_target, plan = on_pytorch.timing(plan)

    point = {"family": model, "layout": layout, "tokens": tokens, "backbone": backbone, "llm_depth": llm_depth}
    if random_weights:
        from stella_cli.compiling.untrained import Untrained
        from stella_cli.config.profile import load_profile
        from stella_cli.data.prepare import with_data_options

        if models and len(models) > 1:
            raise InputError("--random-weights takes one profile.", "To compare schemes, list them in --scheme.")
        workload = with_data_options(load_profile(models[0] if models else None, data), rate=rate, window=window)
        workload = workload.changed({f"model.{key}": value for key, value in point.items()})
        untrained = Untrained.of(store, workload, comma_list(channels) or (), comma_list(labels) or ())
        schemes = comma_list(scheme) or (None,)
        if on_pytorch:
            files = [on_pytorch.untrained(untrained, name) for name in schemes]
        else:
            files = [ModelFile.open(store, untrained.bundle(name, device_target)) for name in schemes]
    elif any(value is not None for value in (*point.values(), scheme, data, rate, window, channels, labels)):
        raise InputError(
            "A bundle's model, scheme and window are fixed when it is built.",
            "Add --random-weights to time other settings without training, or build them with `stella quantize`.",
        )
    elif on_pytorch:
        files = [on_pytorch.trained(reference) for reference in models or (None,)]
    else:
        files = [model_for(store, name, device_target, shapes, 4 * plan.timeout_s) for name in models or (None,)]
    if len(files) == 1:
        emit(profile_model(store, files[0], device_target, plan), as_json, show_profile)
    else:
        from stella_cli.profiling.compare import compare

        emit(compare(store, files, device_target, plan), as_json, show_comparison)
