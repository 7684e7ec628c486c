"""Options of the commands that reach a device."""

from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands.options import quantity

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
    float, typer.Option("--timeout", parser=quantity("duration"), help="Give up after this many silent seconds.")
]
FallbackOption = Annotated[
    bool, typer.Option("--allow-fallback", help="Accept an accelerator that leaves some operators to the CPU.")
]
TIMEOUT_S = 30.0
