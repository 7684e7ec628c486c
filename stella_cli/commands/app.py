"""The `stella` program: its commands, and the one place where errors become exit codes."""

import atexit
import functools
import gc
import importlib
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from stella_cli.commands.options import working
from stella_cli.runtime.errors import InputError, StellaError, printable

app = typer.Typer(
    help="Turn labelled IMU recordings into an activity model proven to keep up on an edge device.",
    epilog="Start with: stella recommend --stride 1s",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

# In the order of `stella --help`. Each module defines a function, or a Typer group, of its own name.
COMMANDS = (
    *("recommend", "train", "evaluate", "export", "quantize", "profile", "sweep", "report", "predict", "deploy"),
    *("personalize", "enrol", "study", "analyze", "labels", "data", "runs", "profiles", "targets", "doctor"),
)


def _with_progress(title: str, command: Any) -> Callable[..., None]:
    """At a terminal, a bar runs for the whole command, so that no wait between the library's own bars is silent."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        from stella_cli import progress

        progress.show()
        with working:
            if progress.stderr.is_terminal:
                working.enter_context(progress.task(f"stella {title}"))
            command(**options)

    return run


for name in COMMANDS:
    command = getattr(importlib.import_module(f"stella_cli.commands.{name}"), name)
    if isinstance(command, typer.Typer):
        for member in command.registered_commands:
            member.callback = _with_progress(name, member.callback)
        app.add_typer(command, name=name)
    else:
        app.command(name)(_with_progress(name, command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stella {version('stella-cli')}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    # Libraries and large tables make many lasting objects. Searching them for cycles often, or at exit, is wasted time.
    gc.set_threshold(100_000, 1, 1)
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="stella")
    except StellaError as error:
        _fail(error)
    except OSError as error:
        _fail(InputError(str(error), "Check the path, its permissions and the free disk space, then run again."))


def _fail(error: StellaError) -> None:
    print(f"Error: {printable(error)}", file=sys.stderr)
    sys.exit(error.exit_code)
