from typing import Annotated

import typer

from stella_cli.commands import device_options as remote
from stella_cli.commands import knobs as knob
from stella_cli.commands.options import (
    DataOption,
    JsonOption,
    StrideOption,
    TargetOption,
    WorkspaceOption,
    emit,
    quantity,
)
from stella_cli.commands.workload import DeviceOption, ProfileArgument, SeedOption, TestSubjectsOption


def recommend(
    profile: ProfileArgument = None,
    stride: StrideOption = None,
    data: DataOption = None,
    target: TargetOption = "local",
    host: remote.HostOption = None,
    budget: Annotated[float | None, quantity("duration", "Wall-clock time to search for. Default: 6m.")] = None,
    min_f1: Annotated[float | None, quantity("fraction", "Least validation macro F1, as in 0.9.")] = None,
    max_duty: Annotated[float, quantity("fraction", "Largest share of the stride spent predicting.")] = 0.5,
    max_latency: Annotated[float | None, quantity("duration", "Longest prediction, as in 20ms.")] = None,
    max_ram: Annotated[float | None, quantity("size", "Largest peak RAM, as in 256MB.")] = None,
    max_size: Annotated[float | None, quantity("size", "Largest bundle, as in 64MB.")] = None,
    max_window: Annotated[float | None, quantity("duration", "Longest window, which sets the reaction time.")] = None,
    max_power: Annotated[float | None, quantity("power", "Highest mean draw of the device, as in 4W.")] = None,
    optimize: Annotated[
        str | None, typer.Option(help="f1, latency, energy or size. Default: the fastest within noise of the best F1.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The family that may win, or any. Default: the profile's, stella.")
    ] = None,
    tokens: knob.Tokens = None,
    window: knob.Windows = None,
    rate: knob.Rates = None,
    hold: knob.Holds = None,
    channels: knob.Channels = None,
    tower: knob.Towers = None,
    backbone: knob.Backbones = None,
    llm_depth: knob.Depths = None,
    layout: knob.Layouts = None,
    scheme: knob.Schemes = None,
    provider: knob.Providers = None,
    threads: knob.Threads = None,
    retime: knob.Retime = False,
    data_rate: knob.DataRate = None,
    test_subjects: TestSubjectsOption = None,
    seed: SeedOption = None,
    device: DeviceOption = "auto",
    cluster: knob.Cluster = None,
    python: remote.PythonOption = None,
    perf_test: remote.PerfTestOption = None,
    allow_fallback: remote.FallbackOption = False,
    timeout: remote.TimeoutOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the model to ship, under your limits.

    It trains, quantizes and times models over windows, sensors, tokens, schemes and threads. A list replaces the values
    that it would try for that knob. When nothing fits, the exit code is 3.

    Example: stella recommend --stride 1s --data recordings.csv --target raspberry-pi-5 --max-size 64MB
    """
    from stella_cli.config.target import load_target
    from stella_cli.reports.searches import show_recommendation
    from stella_cli.search import recommend as search
    from stella_cli.search.bench import Setting
    from stella_cli.search.choice import Goal
    from stella_cli.search.limits import Limits
    from stella_cli.workspace import Workspace

    knobs = knob.parsed(
        **{"tokens": tokens, "window": window, "rate": rate, "hold": hold, "channels": channels, "tower": tower},
        **{"backbone": backbone, "llm_depth": llm_depth, "layout": layout},
        **{"scheme": scheme, "provider": provider, "threads": threads},
    )
    base = knob.workload(profile, data, knobs, data_rate, stride, test_subjects, seed)
    plan = remote.plan(host, python=python, perf_test=perf_test, allow_fallback=allow_fallback, timeout_s=timeout)
    setting = Setting(Workspace.open(workspace), load_target(target), plan, cluster, device, retime, target)
    limits = Limits(min_f1, max_duty, max_latency, max_ram, max_size, max_window, max_power)
    goal = Goal(limits, (model or base.model.family).lower(), optimize and optimize.lower())
    answer = search.recommend(setting, base, goal, knobs, budget)
    emit(answer, as_json, show_recommendation)
    search.require_fit(answer)
