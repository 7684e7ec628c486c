"""Ruling points out by cost before they are trained."""

from collections import defaultdict
from collections.abc import Sequence

from stella_cli.compiling.untrained import Untrained
from stella_cli.progress import log
from stella_cli.search.bench import Bench, by_model
from stella_cli.search.costs import Cost
from stella_cli.search.limits import Check, Figures, Limits
from stella_cli.search.space import Point
from stella_cli.workspace import key_of

Costed = tuple[Point, Cost]
_KIN = ("model", "tower", "backbone", "llm_depth", "layout", "scheme", "provider", "threads")
_AMPLE_S = 0.25  # no prefix layout that fits one ONNX file comes near this, so it is not worth a probe
_LUCK = 0.9  # another timing of the same work may be this much better


class Screen:
    """Bounds a point's cost from below by its kin: the same network and file on fewer tokens or other windows.

    Kin are finished points, or else a file with random weights, which costs what the trained one will.
    """

    def __init__(self, bench: Bench, limits: Limits) -> None:
        self.bench, self.limits = bench, limits
        self.kept_out: dict[str, Figures] = {}  # the least that each ruled-out point would cost
        self._probes: list[Costed] = []

    def verdict(self, point: Point) -> list[Check]:
        """The limits that a point was ruled out for."""
        return self.breaks(point, self.kept_out.get(point.key, {}))

    def breaks(self, point: Point, floor: Figures) -> list[Check]:
        """A floor is inferred from other files, so it is an estimate even where they were measured."""
        duty = floor.get("worst_latency_s", 0) / point.stride_s
        return self.limits.broken(floor | {"worst_duty_cycle": duty, "source": "estimated"})

    def allowed(self, points: Sequence[Point], *, probe: bool = False) -> list[Point]:
        kin: dict[str, list[Costed]] = defaultdict(list)
        for other, cost in [*((result.point, result.cost) for result in self.bench.results()), *self._probes]:
            kin[_kinship(other)].append((other, cost))
        for point in points:
            if not self.bench.result(point) and self.breaks(point, floor := self._floor(point, kin[_kinship(point)])):
                self.kept_out[point.key] = floor
        left = [point for point in points if point.key not in self.kept_out]
        unknown = [p for p in left if probe and self._may_bind(p) and not self._settled(p, kin[_kinship(p)])]
        if not unknown:
            return left
        self._probe(by_model(unknown)[0])
        return self.allowed(left, probe=True)

    def _settled(self, point: Point, kin: list[Costed]) -> bool:
        """Whether a probe would add nothing, or it would fit even if time grew in step with the tokens."""
        for other, cost in kin:
            growth = point.knobs["tokens"] / other.knobs["tokens"]
            ceiling = cost | {"worst_latency_s": cost["worst_latency_s"] * max(1, growth)}
            if (growth == 1 and self._values(other) <= self._values(point)) or not self.breaks(point, ceiling):
                return True
        return False

    def _may_bind(self, point: Point) -> bool:
        limits = self.limits
        if not point.profile.model.uses_llm or self.bench.trials.find(point.profile):
            return False  # the probe would take about as long as the trial
        allowed_s = min(limits.max_duty * point.stride_s, limits.max_latency or _AMPLE_S)
        asked = limits.max_size or limits.max_power or (limits.max_ram and limits.max_ram_asked)
        return bool(asked) or allowed_s < _AMPLE_S or point.knobs["layout"] != "prefix"

    def _probe(self, model: list[Point]) -> None:
        """On the smallest input among its kin, which bounds them all."""
        bench, first = self.bench, model[0]
        alike = [
            p for p in bench.usable() if (_kinship(p), p.knobs["tokens"]) == (_kinship(first), first.knobs["tokens"])
        ]
        lightest = min(alike, key=self._values)
        log.info("Costing %s with random weights, before training it.", first.profile.model.title)
        workspace = bench.setting.workspace
        untrained = Untrained(workspace, lightest.profile, bench.trials.data(lightest.profile).signature)
        for point in model:
            cost = bench.costs.take(untrained.bundle(point.scheme, bench.setting.target), point)
            self._probes.append((Point(lightest.profile, point.knobs), cost))

    def _values(self, point: Point) -> int:
        signature = self.bench.trials.data(point.profile).signature
        return signature.window_samples * len(signature.channels)

    def _floor(self, point: Point, kin: list[Costed]) -> Figures:
        floor = {"window_s": point.knobs["window"]}
        for other, cost in kin:
            if (other.knobs["tokens"] or 0) > (point.knobs["tokens"] or 0):
                continue
            share = min(1, self._values(point) / self._values(other))  # time falls at most in step with the input
            luck = _LUCK if cost["source"] == "measured" else 1
            factors = {
                "worst_latency_s": share * luck,
                "size_bytes": 1 if share == 1 else _LUCK,
                "peak_rss_bytes": luck if share == 1 else _LUCK,
                "power_w": luck if share == 1 else 0,
            }
            floor |= {key: max(floor.get(key, 0), (cost[key] or 0) * factor) for key, factor in factors.items()}
        return floor


def _kinship(point: Point) -> str:
    return key_of([point.knobs[name] for name in _KIN])
