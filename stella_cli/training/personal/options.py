"""The choices of a personalization."""

from typing import Annotated, Literal

from pydantic import Field

from stella_cli.config.quantities import Seconds
from stella_cli.config.strict import Strict


class Options(Strict):
    method: Literal["vote", "paper"] = "vote"
    k: Annotated[int, Field(ge=1, le=64)] = 9
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    budget: Seconds = 110
