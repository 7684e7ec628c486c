"""A space of points, and what is known about each: its accuracy on one yardstick, and its cost on the target."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stella_cli.config.profile import Profile
from stella_cli.config.target import Target
from stella_cli.data.source import stamped_once
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.profile import REAL_TIME_DUTY
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError, StellaError
from stella_cli.search.costs import Cost, Costs
from stella_cli.search.forecast import TIMING_S, Forecast
from stella_cli.search.space import Point
from stella_cli.search.trials import Trial, Trials
from stella_cli.search.yardstick import Score, Yardstick
from stella_cli.workspace import Workspace

_WORST = ("worst_latency_s", "worst_duty_cycle", "peak_rss_bytes")


@dataclass(frozen=True)
class Setting:
    """Where trials run, and the device that their files are for."""

    workspace: Workspace
    target: Target
    plan: Plan
    cluster: str | None = None
    device: str = "auto"
    retime: bool = False  # whether finished points are timed afresh
    target_typed: str | None = None  # a name or a path, for the command that deploys the answer


@dataclass(frozen=True, eq=False)
class Result:
    point: Point
    trial: Trial
    score: Score
    cost: Cost
    paced: Cost | None

    @property
    def worst(self) -> dict[str, Any]:
        worst = {key: max(self.cost[key], (self.paced or self.cost)[key]) for key in _WORST}
        return worst | {"real_time": worst["worst_duty_cycle"] < REAL_TIME_DUTY}

    @cached_property
    def figures(self) -> dict[str, Any]:
        """What limits bound, each at the more pessimistic of the timings."""
        return self.cost | self.worst | {"macro_f1": self.score.macro_f1, "window_s": self.point.knobs["window"]}

    @property
    def sound(self) -> bool:
        return self.trial.quantization["gate_passed"]


def grouped(points: Iterable[Point], by: Callable[[Point], str]) -> dict[str, list[Point]]:
    groups = defaultdict(list)
    for point in points:
        groups[by(point)].append(point)
    return dict(groups)


def by_model(points: Iterable[Point]) -> list[list[Point]]:
    return list(grouped(points, lambda point: point.model).values())


@contextmanager
def opened(setting: Setting) -> Iterator[Trials]:
    """Every window length repeats the data's warnings, so each is let through once."""
    seen: set[str] = set()

    def first_time(record: logging.LogRecord) -> bool:
        repeated = record.levelno >= logging.WARNING and record.getMessage() in seen
        seen.add(record.getMessage())
        return not repeated

    log.addFilter(first_time)
    try:
        with closing(Trials(setting.workspace, setting.target, setting.cluster, setting.device)) as trials:
            yield trials
    finally:
        log.removeFilter(first_time)


class Bench:
    @stamped_once()
    def __init__(self, setting: Setting, trials: Trials, points: Sequence[Point], meter: bool = False) -> None:
        self.setting, self.trials, self.points = setting, trials, list(points)
        self.costs = Costs(setting.workspace, setting.target, setting.plan, meter)
        self.failures: dict[str, StellaError] = {}  # by point
        self._scores: dict[tuple[str, str | None], Score] = {}
        self._results: dict[str, Result] = {}
        for model in by_model(points):
            try:
                trials.data(model[0].profile)
            except InputError as error:
                self.failures |= {point.key: error for point in model}
        if not self.usable():
            raise next(iter(self.failures.values()))
        cuts = [(model[0].profile, trials.data(model[0].profile)) for model in by_model(self.usable())]
        self.yardstick = Yardstick(setting.workspace, cuts)

    def usable(self) -> list[Point]:
        return [point for point in self.points if point.key not in self.failures]

    def score(self, profile: Profile, scheme: str | None = None) -> Score | None:
        trial = self.trials.find(profile, scheme)
        if trial and (trial.run, scheme) not in self._scores:
            self._scores[trial.run, scheme] = self.yardstick.score(self.trials.data(profile), trial.predicted)
        return self._scores[trial.run, scheme] if trial else None

    def result(self, point: Point) -> Result | None:
        if point.key not in self._results and point.key not in self.failures:
            trial = self.trials.find(point.profile, point.scheme)
            if trial and trial.bundle and (cost := self.costs.known(trial.bundle, point)):
                score, paced = self.score(point.profile, point.scheme), self.costs.known(trial.bundle, point, True)
                assert score
                self._results[point.key] = Result(point, trial, score, cost, paced)
        return self._results.get(point.key)

    def results(self) -> list[Result]:
        return [result for point in self.points if (result := self.result(point))]

    def open(self, points: Sequence[Point]) -> None:
        """Train the points' openings alone."""
        self.trials.finish((point.opening, ()) for point in points)
        sides = {point.side: self.trials.errors.get(self.trials.key(point.opening)) for point in points}
        self.failures |= {point.key: error for point in self.usable() if (error := sides.get(point.side))}

    def finish(self, points: Sequence[Point]) -> None:
        """Train and compile them all, and only then time them: a cluster's node may be this machine."""
        points = [point for point in points if not self.result(point)]
        self.trials.finish((model[0].profile, [point.scheme for point in model]) for model in by_model(points))
        for point in points:
            trial = self.trials.find(point.profile, point.scheme)
            if not (trial and trial.bundle):
                self.failures[point.key] = self.trials.errors[self.trials.key(point.profile)]
                continue
            try:
                self.costs.take(self.trials.bundle(trial), point)
            except InputError as error:
                if point.knobs["provider"] == self.points[0].knobs["provider"]:
                    raise  # the device itself is at fault, and no other point would fare better
                self.failures[point.key] = error

    def retime(self) -> None:
        for result in self.results():
            self.costs.forget(str(result.trial.bundle), result.point)
            del self._results[result.point.key]
            self.finish([result.point])

    def pace(self, result: Result) -> None:
        self.costs.take(self.trials.bundle(result.trial), result.point, paced=True)
        del self._results[result.point.key]

    def forecast(self) -> Forecast:
        forecast = Forecast(self.trials)
        for model in by_model(self.usable()):
            forecast.learn(model[0].opening, [])
            forecast.learn(model[0].profile, list({point.scheme for point in model}))
        return forecast

    def expected_s(self, points: Sequence[Point]) -> dict[str, list[float]]:
        """The seconds that each step still to be done for these points is likely to take."""
        forecast, key = self.forecast(), self.trials.key
        models = {key(model[0].profile): model for model in by_model(points)}.values()
        profiles = {key(profile): profile for model in models for profile in (model[0].opening, model[0].profile)}
        steps = {
            "training": [forecast.training_s(profile) for profile in profiles.values()],
            "compiling": [forecast.compiling_s(model[0].profile, [p.scheme for p in model]) for model in models],
            "timing": [TIMING_S if self.costs.measured else 0.1 for point in points if not self.result(point)],
        }
        return {step: [seconds for seconds in times if seconds] for step, times in steps.items()}
