"""What the user asks of an operating point, and how a point stands against that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from stella_cli.profiling.profile import REAL_TIME_DUTY

Figures = dict[str, Any]

# A limit's flag, the figure that it bounds, and how to write that figure.
_RULES = {
    "min_f1": ("macro_f1", "F1", 1, ""),
    "max_duty": ("worst_duty_cycle", "duty cycle", 100, "%"),
    "max_latency": ("worst_latency_s", "latency", 1e3, " ms"),
    "max_ram": ("peak_rss_bytes", "RAM", 1e-6, " MB"),
    "max_size": ("size_bytes", "size", 1e-6, " MB"),
    "max_window": ("window_s", "window", 1, " s"),
    "max_power": ("power_w", "power", 1, " W"),
}
TIMED = ("max_duty", "max_latency", "max_power")


class Check(NamedTuple):
    limit: str
    value: float
    bound: float
    estimated: bool = False
    asked: bool = True  # or else the bound is the target's own

    @property
    def flag(self) -> str:
        return "--" + self.limit.replace("_", "-")

    @property
    def load(self) -> float:
        """Above 1, the limit is broken."""
        top, bottom = (self.bound, self.value) if self.limit == "min_f1" else (self.value, self.bound)
        return top / max(bottom, 1e-12)

    def written(self, amount: float) -> str:
        _, _, factor, unit = _RULES[self.limit]
        return (f"{amount * factor:.3g}" if amount * factor < 1000 else f"{amount * factor:.0f}") + unit

    @property
    def given(self) -> str:
        setter = self.flag if self.asked else "the target's"
        return f"{setter} {self.written(self.bound)}"

    @property
    def figure(self) -> str:
        return f"{_RULES[self.limit][1]} {self.written(self.value)}{' (estimated)' * self.estimated}"

    @property
    def breach(self) -> str:
        side = "under" if self.limit == "min_f1" else "over"
        return f"{self.figure} is {side} {self.given}"

    def relaxed(self, stride_s: float) -> str:
        """The flag with a value that this point would meet, rounded the safe way."""
        enough = self.value - 0.001 if self.limit == "min_f1" else self.value * 1.01
        if self.limit == "max_window" and self.value == float(f"{self.value:.3g}"):
            enough = self.value
        if self.limit == "max_duty" and enough > 1:  # no share of this stride would do
            return f"--stride {1.01 * self.load * stride_s:.3g}s"
        return f"{self.flag} {self.written(max(enough, 0)).replace(' ', '')}"

    def described(self) -> dict[str, Any]:
        return {
            "limit": self.flag,
            "value": self.value,
            "bound": self.bound,
            "source": "estimated" if self.estimated else "measured",
            "text": f"{self.figure} against {self.given}",
        }


@dataclass(frozen=True)
class Limits:
    min_f1: float | None = None
    max_duty: float = REAL_TIME_DUTY
    max_latency: float | None = None  # seconds
    max_ram: float | None = None  # bytes
    max_size: float | None = None  # bytes
    max_window: float | None = None  # seconds
    max_power: float | None = None  # watts
    max_ram_asked: bool = True  # or else it is the target's memory

    @property
    def given(self) -> str:
        return ", ".join(check.given for check in self.checks({figure: 0 for figure, *_ in _RULES.values()}))

    def checks(self, figures: Figures) -> list[Check]:
        """Of the limits that are set, those whose figure is known."""
        return [
            Check(
                limit, figures[figure], bound, _is_estimated(limit, figures), limit != "max_ram" or self.max_ram_asked
            )
            for limit, (figure, *_) in _RULES.items()
            if (bound := getattr(self, limit)) is not None and figures.get(figure) is not None
        ]

    def broken(self, figures: Figures) -> list[Check]:
        return sorted((check for check in self.checks(figures) if check.load > 1 + 1e-9), key=lambda check: -check.load)


def _is_estimated(limit: str, figures: Figures) -> bool:
    if limit == "max_power":
        return figures.get("power", {}).get("source") != "measured"
    return limit in (*TIMED, "max_ram") and figures.get("source") == "estimated"
