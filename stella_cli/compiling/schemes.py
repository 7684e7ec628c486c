"""Which layers each scheme narrows, and to how many bits. Loads without torch."""

from dataclasses import dataclass
from importlib.metadata import version

from stella_cli.config.target import Target
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import key_of

FLOAT = 32
WIDER = {4: 8, 8: FLOAT}
MAX_DROP = 0.01  # of validation macro F1
MIN_AGREEMENT = 0.97
QUANTIZED = ("fp16", "int8", "int4", "int8-llm", "int4-llm")
AUTO = "auto"
COMPILER_VERSION = 1  # raise it when the same run and request would give another file

Plan = dict[str, int]  # bits, by the path of a Linear layer


@dataclass(frozen=True)
class Request:
    """What to compile a run into."""

    scheme: str = "fp32"
    max_drop: float = MAX_DROP
    max_size: float | None = None  # bytes

    def __post_init__(self) -> None:
        if self.scheme not in ("fp32", *QUANTIZED, AUTO):
            raise InputError(
                f"There is no scheme {self.scheme!r}.", f"Choose from {', '.join(QUANTIZED)}, all or auto."
            )

    @property
    def bits(self) -> int:
        return 4 if self.scheme.startswith(("int4", AUTO)) else 8 if self.scheme.startswith("int8") else FLOAT

    @property
    def llm_only(self) -> bool:
        return self.scheme.endswith("-llm")

    def covers(self, layer: str) -> bool:
        """The labels' own rows and the sums of scores stay float: narrowing them is what collapses accuracy."""
        if self.llm_only:
            return layer.startswith("llm.")
        return not layer.startswith("head") or layer == "head.vocabulary"


def compiled_for(target: Target) -> str:
    """Part of the key of every compiled file, so that one from another compiler or gate is never taken for new."""
    return key_of(COMPILER_VERSION, version("stella-cli"), version("onnxruntime"), target.model_dump())


def usable_schemes(target: Target, uses_llm: bool) -> list[str]:
    """The schemes worth running on the target, best first."""
    return [
        scheme
        for scheme in target.schemes
        if (uses_llm or not scheme.endswith("-llm")) and (scheme != "fp16" or target.fast_fp16)
    ]


def default_scheme(target: Target, uses_llm: bool) -> str:
    return next((scheme for scheme in usable_schemes(target, uses_llm) if scheme != "fp32"), "fp32")
