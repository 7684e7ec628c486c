"""The recommendation: search, choose, check the choice at the real stride, and only then score it on test subjects."""

import time
from dataclasses import replace
from functools import partial

from stella_cli.config.model import WITH_MEMORY
from stella_cli.config.profile import Profile
from stella_cli.progress import log
from stella_cli.runtime.errors import ConstraintError, InputError
from stella_cli.search.answer import answer, nearest_miss, why_unfinished
from stella_cli.search.bench import Bench, Result, Setting, opened
from stella_cli.search.choice import ANY, Goal, choose, why_lost
from stella_cli.search.findings import Document, findings, store
from stella_cli.search.limits import TIMED
from stella_cli.search.screen import Screen
from stella_cli.search.space import FAMILIES, LINEAR, Knobs, Point, around, points, window_within
from stella_cli.search.titles import Titles
from stella_cli.workspace import key_of

_SEARCHED = "cache/searched"
_MODEL_SHARE = 0.6  # of the budget, at most, for training one model
_CLOSING_SHARE, _CLOSING_S = 0.25, 25  # kept back for the comparison, the pacing and the test score
_SAFE_LOAD = 0.1  # a tenth of a limit leaves room for cold caches


def recommend(setting: Setting, base: Profile, goal: Goal, knobs: Knobs, budget_s: float | None = None) -> Document:
    """With no point that fits, the document has `nearest` in place of a bundle; see `require_fit`."""
    started, budget_s = time.monotonic(), budget_s or base.recipe.budget
    goal, stride_s = _for_target(goal, setting), base.window.stride
    base = base.changed({"recipe.budget": min(base.recipe.budget, _MODEL_SHARE * budget_s)})
    with opened(setting) as trials:
        signature = trials.data(base).signature
        rivals = [family for family in FAMILIES if family not in WITH_MEMORY or family == base.model.family]
        families = rivals if goal.family == ANY else [goal.family, LINEAR]
        space: Knobs = around(base, signature, goal.limits.max_window)
        if goal.family in WITH_MEMORY:  # it predicts once a window
            longest_s = min(stride_s, goal.limits.max_window or stride_s)
            space = {**space, "window": [window_within(longest_s, signature.rate_hz)]}
        space = {**space, **{name: values for name, values in knobs.items() if values}, "model": families}
        meter = bool(goal.limits.max_power or goal.optimize == "energy") and setting.plan.host is not None
        every = points(base, signature, setting.target, space, search=True)
        bench = Bench(setting, trials, every, meter)
        bench.failures |= {point.key: _too_seldom(point, stride_s) for point in every if point.stride_s > stride_s}
        if setting.retime:
            bench.retime()
        screen = Screen(bench, goal.limits)
        searched = _search(bench, screen, goal, started, budget_s)
        if goal.limits.max_power and any(result.cost["power_w"] is None for result in bench.results()):
            raise _unknown_power(setting)
        winner = _checked_choice(bench, goal, searched or setting.retime)
        document = findings(bench, partial(why_lost, winner=winner, goal=goal), partial(why_unfinished, bench, screen))
        document |= {"optimize": goal.optimize, "limits": vars(goal.limits), "budget_s": budget_s}
        verdict = answer(bench, goal, winner) if winner else nearest_miss(bench, screen, goal)
        document = {"kind": "recommendation"} | verdict | document | {"seconds": time.monotonic() - started}
        return store(setting.workspace, document)


def require_fit(document: Document) -> None:
    if nearest := document.get("nearest"):
        raise ConstraintError(
            f"No point meets the limits. The nearest is {nearest['title']}: {nearest['reason']}.", nearest["advice"]
        )


def _for_target(goal: Goal, setting: Setting) -> Goal:
    if goal.family not in (*FAMILIES, ANY):
        raise InputError(f"There is no model {goal.family!r}.", f"Choose from {', '.join(FAMILIES)} or {ANY}.")
    power = setting.target.power
    if goal.limits.max_power and not (setting.plan.host or (power.idle and power.busy)):
        raise _unknown_power(setting)
    if goal.limits.max_ram:
        return goal
    return replace(goal, limits=replace(goal.limits, max_ram=setting.target.memory, max_ram_asked=False))


def _too_seldom(point: Point, stride_s: float) -> ConstraintError:
    return ConstraintError(
        f"Too seldom: {point.profile.model.title} predicts once a window, and the stride is {stride_s:g} s.",
        "Shorten --window, or lengthen --stride.",
    )


def _unknown_power(setting: Setting) -> InputError:
    return InputError(
        f"The power of {setting.target.name} is not known, so --max-power cannot be checked.",
        "Give --host a device with a power meter, or set [power] idle and busy in the target's file.",
    )


def _search(bench: Bench, screen: Screen, goal: Goal, started: float, budget_s: float) -> bool:
    """A space is searched again only for a larger budget, for points that limits once kept out, or if nothing fits."""
    workspace, usable = bench.setting.workspace, bench.usable()
    name = key_of(
        [bench.trials.key(point.profile) for point in usable[:1]], [p.key for p in usable], bench.setting.target
    )
    earlier: Document = workspace.recall(_SEARCHED, name) or {"budget_s": 0, "kept_out": {}}
    spent = earlier["budget_s"] >= budget_s
    floors = [(point, earlier["kept_out"][point.key]) for point in usable if point.key in earlier["kept_out"]]
    settled = spent and all(bench.result(point) or screen.breaks(point, floor) for point, floor in floors)
    screen.kept_out |= {point.key: floor for point, floor in floors if settled and not bench.result(point)}
    screen.allowed(usable)
    if settled and choose(bench.results(), goal):
        log.info("Answering from %d finished points.", len(bench.results()))
        return False
    from stella_cli.search.explorer import Explorer  # Optuna loads only when there is searching to do

    log.info("Searching %d points of %s, within %g s.", len(usable), usable[0].profile.name, budget_s)
    deadline = started + budget_s - min(_CLOSING_S, _CLOSING_SHARE * budget_s)
    Explorer(bench, screen, goal, deadline).explore(more_openings=not settled)
    screen.allowed(bench.usable())
    kept_out = {key: floor for key, floor in screen.kept_out.items() if not spent or key in earlier["kept_out"]}
    workspace.note(_SEARCHED, name, {"budget_s": max(budget_s, earlier["budget_s"]), "kept_out": kept_out})
    return True


def _checked_choice(bench: Bench, goal: Goal, searched: bool) -> Result | None:
    """A tight loop flatters a device, so the choice is timed at the stride, and gives way if it then breaks a limit.

    An answer from finished trials that is far inside its limits is not kept waiting for that.
    """
    while (winner := choose(bench.results(), goal)) and bench.costs.measured and not winner.paced:
        close = any(check.load > _SAFE_LOAD for check in goal.limits.checks(winner.figures) if check.limit in TIMED)
        if not (close or searched):
            break
        log.info("Timing %s at the stride.", Titles(bench.points).point(winner.point))
        bench.pace(winner)
    return winner
