from typing import Annotated

import typer

from stella_cli.commands.options import DataOption, JsonOption, StrideOption, WorkspaceOption, comma_list, emit
from stella_cli.commands.workload import (
    BackboneOption,
    BudgetOption,
    DeviceOption,
    ProfileArgument,
    RateOption,
    SeedOption,
    TestSubjectsOption,
    WindowOption,
)


def train(
    profile: ProfileArgument = None,
    data: DataOption = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="stella; linear (the same tower, no LLM); hit-har; imu2clip, cnn-lstm-gru, cnn-mlp or mlp-mlp."
        ),
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="tower, patchtst, chronos, timesnet, itransformer, tsmixer or timemixer.")
    ] = None,
    layout: Annotated[str | None, typer.Option(help="prefix (fast), or paper (the paper's exact function).")] = None,
    tokens: Annotated[int | None, typer.Option(help="Sensor tokens. Default: 1 (prefix) or 16 (paper).")] = None,
    backbone: BackboneOption = None,
    label_text: Annotated[
        str | None, typer.Option(help="What the LLM scores: name, alias (one token) or generic.")
    ] = None,
    llm_depth: Annotated[int | None, typer.Option(help="Keep only the LLM's first blocks. Default: all.")] = None,
    distill: Annotated[str | None, typer.Option(metavar="<run>", help="Also learn from this run's answers.")] = None,
    rate: RateOption = None,
    window: WindowOption = None,
    stride: StrideOption = None,
    test_subjects: TestSubjectsOption = None,
    budget: BudgetOption = None,
    seed: SeedOption = None,
    device: DeviceOption = "auto",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model, or resume one that was interrupted.

    Example: stella train --data recordings.csv --window 2s --budget 5m
    """
    from stella_cli.config.profile import load_profile
    from stella_cli.data.prepare import with_data_options
    from stella_cli.progress import log
    from stella_cli.reports.accuracy import show_training
    from stella_cli.training.train import student_of, train_and_score
    from stella_cli.workspace import Workspace

    store = Workspace.open(workspace)
    workload = student_of(store, distill) if distill and not (profile or data) else load_profile(profile, data)
    workload = with_data_options(
        workload, rate=rate, window=window, stride=stride, test_subjects=comma_list(test_subjects)
    )
    changes: dict[str, dict[str, object]] = {
        "model": {
            "family": model,
            "tokenizer": tokenizer,
            "layout": layout,
            "tokens": tokens,
            "backbone": backbone,
            "label_text": label_text,
            "llm_depth": llm_depth,
        },
        "recipe": {"budget": budget, "seed": seed, "teacher": distill},
    }
    workload = workload.changed(
        {f"{table}.{key}": value for table, keys in changes.items() for key, value in keys.items()}
    )
    # Only a warning, so that one script can pass the same flags to every --model.
    spec = workload.model
    unused = [] if spec.uses_llm else ["layout", "tokens", "backbone", "label_text", "llm_depth"]
    for name in unused + ["tokenizer"] * spec.has_memory:
        if changes["model"][name] is not None:
            log.warning("--%s does nothing with --model %s.", name.replace("_", "-"), spec.family)
    emit(train_and_score(store, workload, device), as_json, show_training)
