"""Options that shape a workload, shared by the commands that train."""

from typing import Annotated

import typer

from stella_cli.commands.options import quantity

ProfileArgument = Annotated[
    str | None,
    typer.Argument(metavar="[PROFILE]", help="A name from `stella profiles`, or a TOML file. Default: watch."),
]
RunArgument = Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's id or folder. Default: the newest.")]
TestSubjectsOption = Annotated[str | None, typer.Option("--test-subjects", help="Subjects to hold out, as in 13,14.")]
BudgetOption = Annotated[
    float | None,
    typer.Option("--budget", parser=quantity("duration"), help="Wall-clock time to keep within, as in 10m."),
]
SeedOption = Annotated[int | None, typer.Option("--seed", help="Seeds the weights and the order of training.")]
DeviceOption = Annotated[str, typer.Option("--device", help="Where to train: auto, cpu, cuda or cuda:N.")]
BackboneOption = Annotated[
    str | None, typer.Option("--backbone", help="The frozen LLM: a Hugging Face name or a folder. Default: GPT-2.")
]
WindowOption = Annotated[
    float | None, typer.Option("--window", parser=quantity("duration"), help="Its length, as in 4s.")
]
RateOption = Annotated[
    float | None,
    typer.Option("--rate", parser=quantity("rate"), help="The model's sampling rate, and that of files with no clock."),
]
