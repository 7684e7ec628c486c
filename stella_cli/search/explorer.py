"""Spending a budget on a space.

First many cheap openings are trained, which settle the window, rate, channels and tower. Only the promising ones go on
to be aligned with the LLM, compiled and timed.
"""

import time
from collections.abc import Callable, Sequence

from stella_cli.progress import log
from stella_cli.search.bench import Bench, by_model, grouped
from stella_cli.search.choice import WIDEST_TIE, Goal, choose
from stella_cli.search.proposals import Proposals
from stella_cli.search.screen import Screen
from stella_cli.search.space import LINEAR, LLM_KNOBS, SENSOR_KNOBS, Point
from stella_cli.search.titles import Titles

_OPENING_SHARE = 0.4  # of the budget
_OPENING_PATIENCE, _PATIENCE = 3, 2  # of the sampler's suggestions that bring nothing better
_ALIGNMENT_GAIN = 0.03  # the most F1 that a second stage is expected to add


class Explorer:
    def __init__(self, bench: Bench, screen: Screen, goal: Goal, deadline: float) -> None:
        self.bench, self.screen, self.goal, self.deadline = bench, screen, goal, deadline
        self.titles = Titles(bench.points)
        self.seed = bench.points[0].profile.recipe.seed

    def explore(self, more_openings: bool) -> None:
        if self._any_hope():
            self.bench.trials.fetch_backbones(point.profile for point in self._contenders())
            if more_openings or not any(map(self._opening_f1, self._contenders())):
                self._try_openings()
            self._try_models()
            self._add_comparison()

    def _contenders(self) -> list[Point]:
        return self.screen.allowed([point for point in self.bench.usable() if self.goal.admits(point)])

    def _any_hope(self) -> bool:
        """Cheapest first, since a probe that fails also rules out its larger kin."""
        models = sorted(by_model(self._contenders()), key=lambda model: model[0].knobs["tokens"] or 0)
        return any(self.screen.allowed([p for p in model if not p.spare], probe=True) for model in models)

    def _affords(self, points: Sequence[Point]) -> bool:
        return _ends_by(self.deadline, sum(map(sum, self.bench.expected_s(points).values())))

    def _opening_f1(self, point: Point) -> float | None:
        score = self.bench.score(point.opening)
        return score.macro_f1 if score else None

    def _batch(self, proposals: Proposals, among: Callable[[], list[str]]) -> list[str]:
        asked = (proposals.ask(among()) for _ in range(self.bench.trials.runner.width))
        return [key for key in asked if key]

    def _try_openings(self) -> None:
        sides = {side: points[0] for side, points in grouped(self._contenders(), lambda point: point.side).items()}
        options = {side: _settings(point, SENSOR_KNOBS, point.opening.model.family) for side, point in sides.items()}
        first = _one_knob_apart(options)
        proposals = Proposals(options, self.seed, first)
        best, stale = -1.0, 0

        deadline = time.monotonic() + _OPENING_SHARE * (self.deadline - time.monotonic())

        def affordable() -> list[str]:
            seconds = self.bench.forecast().training_s
            return [side for side, point in sides.items() if best < 0 or _ends_by(deadline, seconds(point.opening))]

        while stale < _OPENING_PATIENCE and (batch := self._batch(proposals, affordable)):
            self.bench.open([sides[side] for side in batch])
            for side in batch:
                if (f1 := self._opening_f1(sides[side])) is not None:
                    log.info("First stage, %s: validation F1 %.3f.", self.titles.sensing(sides[side]) or "as is", f1)
                    proposals.tell(side, f1)
                    best, stale = max(best, f1), 0 if f1 > best or side in first else stale + 1

    def _try_models(self) -> None:
        models = {model[0].model: model for model in by_model(self._contenders()) if self._opening_f1(model[0])}
        ranked = sorted(models, key=lambda key: self._promise(models[key][0]))
        leading = [key for key in ranked if models[key][0].side == models[ranked[0]][0].side]
        options = {key: _settings(models[key][0], (*SENSOR_KNOBS, *LLM_KNOBS)) for key in ranked}
        proposals = Proposals(options, self.seed, leading)
        stale = 0

        def worthwhile() -> list[str]:
            started = any(self.goal.admits(result.point) for result in self.bench.results())
            floor = self._least_promising()
            return [
                key
                for key in ranked
                if ((self._opening_f1(models[key][0]) or 0) >= floor or (key in leading and not started))
                and (left := self.screen.allowed([point for point in models[key] if not point.spare]))
                and (not started or self._affords(left))
            ]

        while stale < _PATIENCE and (batch := self._batch(proposals, worthwhile)):
            before = choose(self.bench.results(), self.goal)
            self._finish([point for key in batch for point in models[key]])
            for key in batch:
                own = [result for point in models[key] if (result := self.bench.result(point))]
                proposals.tell(key, max((r.score.macro_f1 for r in own if self.goal.fits(r)), default=0))
            after = choose(self.bench.results(), self.goal)
            stale = stale + 1 if after and after is before and not set(batch) & set(leading) else 0

    def _promise(self, point: Point) -> tuple[float, float]:
        """Best first: by the opening's F1, or by the size of its input where any F1 above the limit will do."""
        f1 = self._opening_f1(point) or 0
        if self.goal.satisfices and f1 >= (self.goal.limits.min_f1 or 0):
            signature = self.bench.trials.data(point.profile).signature
            size = signature.window_samples * len(signature.channels) * sum(point.profile.model.tower.widths)
            return -1 - 1 / size, point.knobs["tokens"] or 0
        return -f1, point.knobs["tokens"] or 0

    def _least_promising(self) -> float:
        """The F1 below which an opening is not taken further."""
        needed = (self.goal.limits.min_f1 or 0) - _ALIGNMENT_GAIN
        fitting = [r for r in self.bench.results() if self.goal.admits(r.point) and self.goal.fits(r)]
        if self.goal.satisfices or not fitting:
            return needed
        return max(needed, max(self._opening_f1(result.point) or 0 for result in fitting) - WIDEST_TIE)

    def _finish(self, points: list[Point]) -> None:
        self.bench.finish(self.screen.allowed([point for point in points if not point.spare], probe=True))
        for model in by_model(points):
            own = [result for point in model if (result := self.bench.result(point))]
            if own and not any(result.sound for result in own):
                self.bench.finish(self.screen.allowed([point for point in model if point.spare]))
            if own:
                best = max(result.score.macro_f1 for result in own)
                log.info("%s: validation F1 %.3f.", self.titles.model(model[0]), best)

    def _add_comparison(self) -> None:
        """The best opening is already a model with no LLM; it only needs compiling."""
        linear = self.screen.allowed([point for point in self.bench.usable() if point.knobs["model"] == LINEAR])
        if trained := [model for model in by_model(linear) if self._opening_f1(model[0])]:
            self._finish(max(trained, key=lambda model: self._opening_f1(model[0]) or 0))


def _ends_by(deadline: float, seconds: float) -> bool:
    return not seconds or time.monotonic() + seconds <= deadline


def _settings(point: Point, names: Sequence[str], family: str | None = None) -> dict[str, object]:
    return {"model": family or point.knobs["model"]} | {name: point.knobs[name] for name in names}


def _one_knob_apart(options: dict[str, dict[str, object]]) -> list[str]:
    """The profile's own settings, then each knob turned alone: the sampler learns most from these."""
    own = next(iter(options.values()), {})
    turned = {key: [name for name in own if option[name] != own[name]] for key, option in options.items()}
    near = [key for key in options if len(turned[key]) <= 1]
    return sorted(near, key=lambda key: [SENSOR_KNOBS.index(n) if n in SENSOR_KNOBS else 9 for n in turned[key]])
