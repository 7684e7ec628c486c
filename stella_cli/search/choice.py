"""Choosing among finished points, and saying why each of the others lost. Validation data alone decides."""

from collections.abc import Sequence
from dataclasses import dataclass

from stella_cli.runtime.errors import InputError
from stella_cli.search.bench import Result
from stella_cli.search.limits import Limits
from stella_cli.search.space import Point
from stella_cli.search.yardstick import Score

OBJECTIVES = ("f1", "latency", "energy", "size")
ANY = "any"
WIDEST_TIE = 0.01  # of F1. With few subjects almost nothing is significant, yet a point is worth keeping.
_SAME_COST = {"latency": 1.1, "energy": 1.02, "size": 1.02}


@dataclass(frozen=True)
class Goal:
    limits: Limits
    family: str = "stella"  # the one that may win, or ANY
    optimize: str | None = None

    def __post_init__(self) -> None:
        if self.optimize not in (None, *OBJECTIVES):
            raise InputError(f"Cannot optimize {self.optimize!r}.", f"Choose from {', '.join(OBJECTIVES)}.")

    def admits(self, point: Point) -> bool:
        return self.family in (ANY, point.knobs["model"])

    def fits(self, result: Result) -> bool:
        return result.sound and not self.limits.broken(result.figures)

    @property
    def satisfices(self) -> bool:
        """Whether any F1 above the limit will do."""
        return self.limits.min_f1 is not None and self.optimize not in (None, "f1")

    @property
    def measure(self) -> str:
        return self.optimize if self.optimize in _SAME_COST else "latency"

    def cost(self, result: Result) -> float:
        """Energy is what predictions and sensors draw; where power is unknown, processor time stands in for it."""
        cost = result.cost
        if self.measure == "size":
            return cost["size_bytes"]
        if self.measure == "energy" and cost["power_w"] is not None:
            return max(cost["power_w"] - cost["power"]["idle_w"], 1e-12)
        threads = (result.point.knobs["threads"] or 1) if self.measure == "energy" else 1
        return cost["latency_ms"]["p50"] * threads


def within_noise(score: Score, best: Score) -> bool:
    gap = best.macro_f1 - score.macro_f1
    return gap <= 0 or (gap <= WIDEST_TIE and best.lead_over(score)[0] <= 0)


def choose(results: Sequence[Result], goal: Goal) -> Result | None:
    fitting = [result for result in results if goal.admits(result.point) and goal.fits(result)]
    if not fitting:
        return None
    best = max((result.score for result in fitting), key=lambda score: score.macro_f1)
    if goal.optimize == "f1":
        fitting = [result for result in fitting if result.score.macro_f1 == best.macro_f1]
    elif not goal.satisfices:
        fitting = [result for result in fitting if within_noise(result.score, best)]
    ceiling = min(map(goal.cost, fitting)) * _SAME_COST[goal.measure]
    return min(
        (result for result in fitting if goal.cost(result) <= ceiling),
        key=lambda r: (-r.score.macro_f1, r.point.knobs["threads"] or 1, r.cost["latency_ms"]["p50"]),
    )


def why_lost(rival: Result, winner: Result | None, goal: Goal) -> str:
    if rival is winner:
        return "chosen"
    if broken := goal.limits.broken(rival.figures):
        return "; ".join(check.breach for check in broken)
    if not rival.sound:
        return "quantizing lost too much accuracy"
    if winner is None or not goal.admits(rival.point):
        return "shown for comparison"
    gap, ratio = winner.score.macro_f1 - rival.score.macro_f1, goal.cost(rival) / goal.cost(winner)
    if gap > 0 and not within_noise(rival.score, winner.score):
        return f"F1 is {100 * gap:.1f} points lower"
    if ratio > _SAME_COST[goal.measure] or (gap < 0 and ratio > 1):
        return f"{ratio:.2f} times the {goal.measure}" + (f", for {-100 * gap:.1f} points of F1" if gap < 0 else "")
    if gap > 0:
        return f"F1 is {100 * gap:.1f} points lower" + (", at about the same cost" if ratio > 0.9 else "")
    more_threads = (rival.point.knobs["threads"] or 1) > (winner.point.knobs["threads"] or 1)
    return "more threads for about the same " + goal.measure if more_threads else "no better, and no faster"


def pareto(results: Sequence[Result]) -> set[str]:
    """The points that nothing beats on both F1 and latency."""
    front, best = set(), -1.0
    for result in sorted(results, key=lambda r: (r.cost["latency_ms"]["p50"], -r.score.macro_f1)):
        if result.sound and result.score.macro_f1 > best:
            front.add(result.point.key)
            best = result.score.macro_f1
    return front
