"""The `stella` program: its commands, and the one place where errors become exit codes."""

import importlib
import sys

import typer

from stella_cli.runtime.errors import InputError, StellaError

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
for name in COMMANDS:
    command = getattr(importlib.import_module(f"stella_cli.commands.{name}"), name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command(name)(command)


@app.callback()
def _start() -> None:
    from stella_cli import progress

    progress.show()


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="stella")
    except StellaError as error:
        _fail(error)
    except OSError as error:
        _fail(InputError(str(error), "Check the path, its permissions and the free disk space, then run again."))


def _fail(error: StellaError) -> None:
    from stella_cli.progress import printable

    print(f"Error: {printable(error)}", file=sys.stderr)
    sys.exit(error.exit_code)
