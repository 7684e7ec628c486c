"""The `[recipe]` table of a profile."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from stella_cli.config.quantities import Seconds
from stella_cli.config.strict import Strict

INTERFERENCES = (0.0, 1.0)

Fraction = Annotated[float, Field(ge=0, le=1)]
Degrees = Annotated[float, Field(ge=0, le=180)]


class SequenceAugmentation(Strict):
    rotation_degrees: Degrees = 30
    scaling: Fraction = 0.3
    jitter: Fraction = 0.02


class Augmentation(Strict):
    rotation_degrees: Degrees = 30
    scaling: Fraction = 0.2  # of the motion about each window's mean, so gravity keeps its size
    jitter: Fraction = 0.05  # of each window's own spread, so still postures are not drowned
    half_turns: bool | None = None  # when unset, for each device that someone wore the other way round
    # The most of another window's motion that is added. When unset, the tower is trained with each of INTERFERENCES.
    interference: Annotated[float, Field(ge=0, le=4)] | None = None
    soft_edges: bool = True  # a window near a change of activity is partly of both
    time_warp: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    mixing: Fraction = 0.0  # share of windows that end with a piece of another
    class_balance: Fraction = 1.0  # 0 draws windows as they come; 1 draws each label equally often


class Stage(Strict):
    """An epoch is as many windows as cover the training data with half overlap."""

    epochs: PositiveFloat = 100
    min_steps: PositiveInt = 150
    max_steps: PositiveInt = 1500
    batch_size: Annotated[int, Field(ge=2, le=4096)] | None = None  # when unset, 64, or fewer for long LLM inputs
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.3
    warmup: Fraction = 0.05  # of the steps
    label_smoothing: Fraction = 0.1
    averaging: Fraction = 0.2  # weights are averaged over this last share of the stage
    patience: PositiveInt | None = None  # epochs without a better validation F1 before stopping

    def annealed(self, cosine: float) -> float:
        """The share of the learning rate, as `cosine` falls from 1 to 0."""
        return cosine

    def newest_share(self, done: float, averaged_steps: int) -> float:
        """How much of the kept weights the present ones replace, `done` of the way through."""
        return 1 / (averaged_steps + 1) if done >= 1 - self.averaging and not self.patience else 0


class AlignStage(Stage):
    epochs: PositiveFloat = 10
    min_steps: PositiveInt = 100
    max_steps: PositiveInt = 300
    weight_decay: NonNegativeFloat = 0.05
    tower_rate: NonNegativeFloat = 0.03  # the tower's learning rate, as a share of the projector's
    llm_rate: NonNegativeFloat = 0.02  # likewise for blocks that `model.llm_tuning` unfreezes
    distillation: Fraction = 0.5  # share of the target that comes from the first stage's answer


class SequenceStage(Stage):
    """HiT-HAR's recipe, with a laptop's batch and rate. An epoch is a sequence for every `stride` windows."""

    epochs: PositiveFloat = 40
    min_steps: PositiveInt = 100
    max_steps: PositiveInt = 150
    batch_size: Annotated[int, Field(ge=2, le=4096)] | None = 24
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 5e-4
    warmup: Fraction = 0.075
    label_smoothing: Fraction = 0.05
    final_rate: Fraction = 0.2
    ema_decay: Fraction = 0.999
    stride: PositiveInt = 10
    beta: Fraction = 0.3  # the scenario loss's share
    focal_gamma: NonNegativeFloat = 2.0
    label_encoder: str | None = None  # a sentence encoder whose view of the labels' names features are aligned to
    augmentation: SequenceAugmentation = SequenceAugmentation()

    def annealed(self, cosine: float) -> float:
        return self.final_rate + (1 - self.final_rate) * cosine

    def newest_share(self, done: float, averaged_steps: int) -> float:
        """An exponential average, whose memory grows with the steps so that a short run forgets its start."""
        return max(1 - self.ema_decay, 10 / (averaged_steps + 10))


class EncoderStage(Stage):
    """The first stage of a family with memory: its window encoder alone."""

    max_steps: PositiveInt = 2500
    learning_rate: PositiveFloat = 2e-3
    label_smoothing: Fraction = 0.05


class Recipe(Strict):
    two_stage: bool = True  # false trains everything at once, with `align`'s or `sequence`'s settings
    budget: Seconds = 360
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    augmentation: Augmentation = Augmentation()
    tower: Stage = Stage()
    align: AlignStage = AlignStage()
    encoder: EncoderStage = EncoderStage()  # these two replace the three above, for families with memory
    sequence: SequenceStage = SequenceStage()
    teacher: str | None = None  # a run whose answers the tower stage distils
