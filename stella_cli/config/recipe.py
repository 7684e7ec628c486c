"""The `[recipe]` table of a profile."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from stella_cli.config.quantities import Seconds
from stella_cli.config.strict import Strict

Fraction = Annotated[float, Field(ge=0, le=1)]


class Augmentation(Strict):
    rotation_degrees: Annotated[float, Field(ge=0, le=180)] = 30
    scaling: Fraction = 0.2  # of the motion about each window's mean, so gravity keeps its size
    jitter: Fraction = 0.05  # of each window's own spread, so still postures are not drowned
    time_warp: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    mixing: Fraction = 0.0  # share of windows that end with a piece of another
    class_balance: Fraction = 1.0  # 0 draws windows as they come; 1 draws each label equally often


class Stage(Strict):
    """An epoch is as many windows as cover the training data with half overlap."""

    epochs: PositiveFloat = 100
    min_steps: PositiveInt = 150
    max_steps: PositiveInt = 1500
    batch_size: Annotated[int, Field(ge=1, le=4096)] | None = None  # when unset, 64, or fewer for long LLM inputs
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05
    warmup: Fraction = 0.05  # of the steps
    label_smoothing: Fraction = 0.1
    averaging: Fraction = 0.2  # weights are averaged over this last share of the stage
    patience: PositiveInt | None = None  # epochs without a better validation F1 before stopping


class AlignStage(Stage):
    epochs: PositiveFloat = 10
    min_steps: PositiveInt = 100
    max_steps: PositiveInt = 300
    tower_rate: NonNegativeFloat = 0.03  # the tower's learning rate, as a share of the projector's
    llm_rate: NonNegativeFloat = 0.02  # likewise for blocks that `model.llm_tuning` unfreezes
    distillation: Fraction = 0.5  # share of the target that comes from the first stage's answer


class Recipe(Strict):
    two_stage: bool = True  # false trains everything through the LLM from the start, with `align`'s settings
    budget: Seconds = 360
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    augmentation: Augmentation = Augmentation()
    tower: Stage = Stage()
    align: AlignStage = AlignStage()
    teacher: str | None = None  # a run whose answers the tower stage distils
