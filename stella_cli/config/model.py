"""The `[model]` table of a profile."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from stella_cli.config.strict import Strict

PROMPT = "Classify the activity from the sensor window.\nAnswer:"  # the paper's Appendix C
HEADS = 8
WITH_MEMORY = ("hit-har", "imu2clip", "cnn-lstm-gru", "cnn-mlp", "mlp-mlp")

Width = Annotated[int, Field(ge=HEADS, le=4096, multiple_of=HEADS)]
Depth = Annotated[int, Field(ge=0, le=64)]
Stride = Annotated[int, Field(ge=1, le=256)]


class TowerSpec(Strict):
    widths: tuple[Width, Width, Width] = (64, 96, 128)
    depths: tuple[Depth, Depth, Depth] = (1, 1, 0)
    kernel: Literal[3, 5, 7, 9] = 3  # oneDNN trains wider depthwise kernels several times more slowly
    attention_blocks: Depth = 1
    convolutions: Literal["dense", "separable"] = "dense"  # of the stem and the patch embeddings
    positions: bool = True  # tells each step where in the window it lies
    stem_stride: Stride | None = None  # when unset, whatever leaves about 50 steps
    strides: tuple[Stride, Stride, Stride] = (2, 2, 2)
    mixer: Literal["residual", "repmixer", "attention"] = "residual"
    scales: Annotated[tuple[Literal["H2", "H3", "H4"], ...], Field(min_length=1)] = ("H3", "H4")


class ContextSpec(Strict):
    """Settings of the families with memory."""

    windows: Annotated[int, Field(ge=2, le=512)] = 30  # in a sequence, the newest included
    layers: Annotated[int, Field(ge=1, le=12)] = 1
    centring: bool = True  # subtract the recording's mean, which takes away sensor drift but also posture
    derived_channels: bool = True  # STELLA's, in place of the paper's two norms
    scenarios: tuple[str, ...] = ()  # filled in from the data


class ModelSpec(Strict):
    family: Literal["stella", "linear", "hit-har", "imu2clip", "cnn-lstm-gru", "cnn-mlp", "mlp-mlp"] = "stella"
    context: ContextSpec = ContextSpec()
    tokenizer: Literal["tower", "patchtst", "chronos", "timesnet", "itransformer", "tsmixer", "timemixer"] = "tower"
    tower: TowerSpec = TowerSpec()
    tokenizer_width: Width = 64  # of the other tokenizers
    derived_channels: bool = True
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    layout: Literal["prefix", "paper"] = "prefix"
    tokens: Annotated[int, Field(ge=1, le=256)] | None = (
        None  # when unset, 1 in the prefix layout and 16 in the paper's
    )
    label_text: Literal["name", "alias", "generic"] | None = None  # when unset, alias (prefix) or name (paper)
    projector_width: Width = 256
    backbone: str = "openai-community/gpt2"
    revision: str | None = None
    llm_depth: Annotated[int, Field(ge=1)] | None = None  # every block when unset
    llm_tuning: Literal["frozen", "last-two", "full"] = "frozen"
    prompt: Annotated[str, Field(max_length=2000)] = PROMPT

    @field_validator("family", "tokenizer", "layout", "label_text", "llm_tuning", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _scales_are_distinct(self) -> Self:
        if len(set(self.tower.scales)) != len(self.tower.scales):
            raise ValueError("tower.scales names a scale twice")
        return self

    @property
    def uses_llm(self) -> bool:
        return self.family == "stella"

    @property
    def has_memory(self) -> bool:
        return self.family in WITH_MEMORY

    @property
    def token_count(self) -> int:
        return self.tokens or (16 if self.layout == "paper" else 1)

    @property
    def title(self) -> str:
        if self.has_memory:
            return "HiT-HAR" if self.family == "hit-har" else self.family.upper()
        name = "linear head"
        if self.uses_llm:
            name = f"STELLA {self.layout}, {self.token_count} token{'s' * (self.token_count > 1)}"
        return name if self.tokenizer == "tower" else f"{name}, {self.tokenizer}"

    def sensor_side(self) -> "ModelSpec":
        """The same tower under a linear head: the first training stage, which all LLM settings share."""
        kept = ("tokenizer", "tower" if self.tokenizer == "tower" else "tokenizer_width", "derived_channels", "dropout")
        return ModelSpec(family="linear", **{name: getattr(self, name) for name in kept})

    def resolved(self) -> "ModelSpec":
        """With defaults spelt out and unused settings dropped, so that equal models compare equal."""
        if self.has_memory:
            return ModelSpec(family=self.family, context=self.context)
        if not self.uses_llm:
            return self.sensor_side()
        label_text = self.label_text or ("name" if self.layout == "paper" else "alias")
        return self.model_copy(update={"tokens": self.token_count, "label_text": label_text})
