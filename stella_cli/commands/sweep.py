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


def sweep(
    profile: ProfileArgument = None,
    data: DataOption = None,
    tokens: knob.Tokens = None,
    window: knob.Windows = None,
    rate: knob.Rates = None,
    hold: knob.Holds = None,
    channels: knob.Channels = None,
    tower: knob.Towers = None,
    model: Annotated[str | None, typer.Option(metavar="<list>", help="Model families, as in stella,linear.")] = None,
    backbone: knob.Backbones = None,
    llm_depth: knob.Depths = None,
    layout: knob.Layouts = None,
    scheme: knob.Schemes = None,
    provider: knob.Providers = None,
    threads: knob.Threads = None,
    target: TargetOption = "local",
    host: remote.HostOption = None,
    stride: StrideOption = None,
    budget: Annotated[float | None, quantity("duration", "Longest time to train each model, as in 2m.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and its expected time, and stop.")] = False,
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
    """Train, compile and time every combination that you list.

    A knob that is not listed keeps the profile's value. Only validation scores are shown.

    Example: stella sweep --tokens 1,4,16 --window 2s,4s --dry-run
    """
    from stella_cli.config.target import load_target
    from stella_cli.reports.searches import show_plan, show_sweep
    from stella_cli.search import sweep as search
    from stella_cli.search.bench import Setting
    from stella_cli.workspace import Workspace

    knobs = knob.parsed(
        **{"tokens": tokens, "window": window, "rate": rate, "hold": hold, "channels": channels, "tower": tower},
        **{"model": model, "backbone": backbone, "llm_depth": llm_depth, "layout": layout},
        **{"scheme": scheme, "provider": provider, "threads": threads},
    )
    base = knob.workload(profile, data, knobs, data_rate, stride, test_subjects, seed)
    plan = remote.plan(host, python=python, perf_test=perf_test, allow_fallback=allow_fallback, timeout_s=timeout)
    setting = Setting(Workspace.open(workspace), load_target(target), plan, cluster, device, retime)
    result = search.sweep(setting, base.changed({"recipe.budget": budget}), knobs, dry_run=dry_run)
    emit(result, as_json, show_plan if dry_run else show_sweep)
