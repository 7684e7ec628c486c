from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands import device_options as device
from stella_cli.commands.options import JsonOption, WorkspaceOption, emit

targets = typer.Typer(rich_markup_mode=None)


@targets.callback(invoke_without_command=True)
def _list(context: typer.Context, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the known devices, show one, or describe a new one.

    Example: stella targets show jetson-xavier > my-board.toml
    """
    if context.invoked_subcommand:
        return
    from stella_cli.config.strict import shipped
    from stella_cli.config.target import load_target
    from stella_cli.reports.devices import show_targets

    emit({"targets": [load_target(name).model_dump() for name in shipped("targets")]}, as_json, show_targets)


@targets.command()
def show(
    name: Annotated[str, typer.Argument(help="A built-in target, or a TOML file.")],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a target and print its file, as a start for your own.

    Example: stella targets show raspberry-pi-5 > my-board.toml
    """
    from stella_cli.config.strict import locate
    from stella_cli.config.target import load_target
    from stella_cli.reports.terminal import line

    emit(
        load_target(name).model_dump(), as_json, lambda _: line(locate("targets", name).read_text("utf-8-sig").strip())
    )


@targets.command()
def probe(
    host: device.HostOption = None,
    output: Annotated[Path, typer.Option(dir_okay=False, help="The file to write; its name is the target's.")] = Path(
        "my-device.toml"
    ),
    threads: device.ThreadsOption = None,
    python: device.PythonOption = None,
    perf_test: device.PerfTestOption = None,
    timeout: device.TimeoutOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a target file: what a live device loads, and how fast.

    Example: stella targets probe --host ssh://pi@raspberrypi.local --output my-pi.toml
    """
    from stella_cli.profiling import probe as probing
    from stella_cli.reports.devices import show_probe

    plan = device.plan(host, threads=threads, python=python, perf_test=perf_test, timeout_s=timeout)
    emit({"file": str(output), **probing.probe(plan, output).model_dump()}, as_json, show_probe)
