"""Options that shape a workload, shared by the commands that train."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from stella_cli.commands.options import quantity


def _not_recordings(profile: str | None) -> str | None:
    if profile and (path := Path(profile)).exists() and (path.is_dir() or path.suffix.lower() not in ("", ".toml")):
        from stella_cli.config.strict import shipped

        if profile.lower() not in shipped("profiles"):
            raise typer.BadParameter(f"that is no TOML file; for recordings: --data {shlex.quote(profile)}")
    return profile


ProfileArgument = Annotated[
    str | None,
    typer.Argument(
        help="A name from `stella profiles`, or a TOML file. Default: watch, or own-data with --data.",
        callback=_not_recordings,
    ),
]
RunArgument = Annotated[str | None, typer.Argument(help="A run's id or folder. Default: the newest.")]
TestSubjectsOption = Annotated[str | None, typer.Option("--test-subjects", help="Subjects to hold out, as in 13,14.")]
BudgetOption = Annotated[float | None, quantity("duration", "Wall-clock time to keep within. Default: 6m.", "--budget")]
SeedOption = Annotated[int | None, typer.Option("--seed", help="Seeds the weights and the order of training.")]
DeviceOption = Annotated[str, typer.Option("--device", help="Where to train: auto, cpu, cuda or cuda:N.")]
BackboneOption = Annotated[
    str | None, typer.Option("--backbone", help="The frozen LLM: a Hugging Face name or a folder. Default: GPT-2.")
]
WindowOption = Annotated[
    float | None, quantity("duration", "How much signal each prediction sees, as in 4s.", "--window")
]
RateOption = Annotated[
    float | None, quantity("rate", "The model's sampling rate, and that of files with no clock.", "--rate")
]
