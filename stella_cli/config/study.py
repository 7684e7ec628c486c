"""A study is a list of variants to compare on one workload, with the figures that a paper published for them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from stella_cli.config.strict import Strict, locate, read_with_parents

Folds = Annotated[int, Field(ge=2)] | Literal["each", "none"]


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(seeds))


class Variant(Strict):
    title: str
    changes: dict[str, Any] = Field(default_factory=dict)  # laid over the profile
    reference: Literal["trees", "minirocket", "mantis-frozen", "mantis-tuned"] | None = None  # a library's model
    weights: str = "paris-noah/Mantis-8M"  # Mantis's: a hub name or a folder
    on_request: bool = False  # too large, or in need of an extra, so it runs only when --only names it
    published: dict[str, float] = Field(default_factory=dict)  # macro F1, by built-in profile


class Study(Strict):
    name: str
    description: str = ""
    source: str = ""  # of the published figures
    seeds: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1), AfterValidator(_distinct)] = (
        0,
        1,
        2,
    )
    quantized: bool = False  # score the exported file in the target's first scheme, not the trained model
    plot: Literal["size", "scenario"] | None = None  # what a page plots action F1 against
    folds: dict[str, Folds] = Field(default_factory=dict)  # by profile, where the source's differ from its own
    changes: dict[str, Any] = Field(default_factory=dict)  # common to every variant
    variants: Annotated[dict[str, Variant], Field(min_length=1)]  # the others are compared with the first


def load_study(name_or_path: str) -> Study:
    path = locate("studies", name_or_path)
    return Study.checked(read_with_parents("studies", path) | {"name": path.stem}, f"the study {path}")
