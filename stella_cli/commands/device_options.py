"""Options of the commands that reach a device."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stella_cli.commands.options import quantity

if TYPE_CHECKING:
    from stella_cli.profiling.plan import Plan

HostOption = Annotated[str | None, typer.Option("--host", help="The device: ssh://user@host[:port] or adb://[serial].")]
PythonOption = Annotated[
    str | None, typer.Option("--python", help="The device's Python, as in ~/venv/bin/python. Default: python3.")
]
PerfTestOption = Annotated[
    Path | None,
    typer.Option(
        "--perf-test",
        exists=True,
        dir_okay=False,
        help="onnxruntime_perf_test built for Android; adb:// needs it once.",
    ),
]
ThreadsOption = Annotated[
    int | None, typer.Option("--threads", min=1, max=512, help="CPU threads. Default: the target's, or up to 4.")
]
TimeoutOption = Annotated[
    float | None, quantity("duration", "Give up on a device that is silent this long. Default: 30s.", "--timeout")
]
FallbackOption = Annotated[
    bool, typer.Option("--allow-fallback", help="Accept an accelerator that leaves some operators to the CPU.")
]


def plan(host: str | None, **settings: Any) -> "Plan":
    """A setting that is None keeps its default."""
    from stella_cli.profiling.hosts import parse_host
    from stella_cli.profiling.plan import Plan

    return Plan(parse_host(host), **{name: value for name, value in settings.items() if value is not None})
