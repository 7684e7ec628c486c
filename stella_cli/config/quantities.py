"""Durations, rates, sizes, powers and fractions as people type them: `1.5s`, `50 Hz`, `64MB`."""

import math
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator

_NUMBER_AND_UNIT = re.compile(r"(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*(\D*)", re.ASCII)
_LONGEST_TEXT = 40
_LEAST, _MOST = 1e-9, 1e15  # in the base unit; arithmetic on what lies beyond could overflow


@dataclass(frozen=True, eq=False)
class Quantity:
    """Parses text into the base unit, which a bare number is taken to be in."""

    name: str
    example: str
    units: dict[str, float]

    def __call__(self, value: object) -> float:
        text = str(value).strip().lower()
        match = _NUMBER_AND_UNIT.fullmatch(text) if len(text) <= _LONGEST_TEXT else None
        factors = {"": 1.0} | {unit.lower(): factor for unit, factor in self.units.items()}
        if match and match[3] in factors:
            amount = float(match[1] + (match[2] or "")) * factors[match[3]]
            if _LEAST <= amount <= _MOST:
                return amount
        raise ValueError(
            f"{str(value)[:_LONGEST_TEXT]!r} is not a positive {self.name} in range; "
            f"write it like {self.example} (units: {', '.join(self.units)})"
        )


duration = Quantity("duration", "2.5s", {"us": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600})
rate = Quantity("rate", "50Hz", {"Hz": 1, "kHz": 1e3})
size = Quantity("size", "64MB", {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30})
power = Quantity("power", "2.5W", {"mW": 1e-3, "W": 1})


def fraction(value: object) -> float:
    """A share of one, written `0.9` or `90%`. A bare 90 is refused rather than guessed at."""
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise ValueError(f"{text[:_LONGEST_TEXT]!r} is not a fraction from 0 to 1; write it like 0.9 or 90%")
    return share


Seconds = Annotated[float, BeforeValidator(duration)]
Hertz = Annotated[float, BeforeValidator(rate)]
Bytes = Annotated[float, BeforeValidator(size)]
Watts = Annotated[float, BeforeValidator(power)]
