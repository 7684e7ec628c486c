"""What a recommendation says: the chosen point, published, or else the one that came nearest."""

import math
import shlex
from dataclasses import replace

from stella_cli.artifacts import RUNS
from stella_cli.compiling.compiler import describe, publish
from stella_cli.config.target import LOCAL
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.errors import ConstraintError
from stella_cli.search.bench import Bench, Result, Setting
from stella_cli.search.choice import ANY, Goal, choose, within_noise
from stella_cli.search.findings import Document, detail, row
from stella_cli.search.limits import Check
from stella_cli.search.screen import Screen
from stella_cli.search.space import Point, on_engine
from stella_cli.search.titles import Titles
from stella_cli.training.runs import Run


def why_unfinished(bench: Bench, screen: Screen, point: Point) -> str:
    if broken := screen.verdict(point):
        return f"ruled out before training: {broken[0].breach}"
    if point.spare and bench.trials.find(point.profile):
        return "not needed: a narrower scheme kept the accuracy"
    if opening := bench.score(point.opening):
        return f"stopped after the first stage, at F1 {opening.macro_f1:.3f}"
    return "not tried"


def answer(bench: Bench, goal: Goal, winner: Result) -> Document:
    workspace, titles = bench.setting.workspace, Titles(bench.points)
    run = Run.open(workspace.root / RUNS / winner.trial.run).made_newest(winner.point.profile)
    bundle = publish(workspace, bench.trials.bundle(winner.trial), winner.point.stride_s, run)
    own, published = row(bench, titles, winner), describe(bundle)
    return {
        **(winner.paced or winner.cost),
        **winner.worst,
        **published,
        "model_sha256": bundle.manifest.model_sha256,
        "accuracy": bundle.manifest.accuracy,
        **{key: own[key] for key in ("id", "title", "knobs", "samples", "validation", "hurried")},
        "headroom": [check.described() for check in goal.limits.checks(winner.figures)],
        "deploy": _deploy_command(bench.setting, bundle, winner.point),
        "without_llm": _without_llm(bench, titles, goal, winner),
        "detail": detail(bench, winner),
    }


def _deploy_command(setting: Setting, bundle: Bundle, point: Point) -> str | None:
    target, plan, provider = setting.target, setting.plan, point.knobs["provider"]
    if plan.host and plan.host.transport == "adb":  # the bundle goes into an app
        return None
    words = ["stella", "deploy", str(bundle.folder)]
    if (typed := setting.target_typed or target.name) != LOCAL:
        words += ["--target", typed]
    words += (
        ["--folder", "deployed"]
        if target.is_local and not plan.host
        else ["--host", str(plan.host or "ssh://USER@DEVICE")]
    )
    words += ["--provider", provider] if on_engine(target, provider) != target else []
    words += ["--python", plan.python] if plan.python else []
    words += ["--allow-fallback"] if plan.allow_fallback else []
    return shlex.join(words + (["--threads", str(point.knobs["threads"])] if point.knobs["threads"] else []))


def _without_llm(bench: Bench, titles: Titles, goal: Goal, winner: Result) -> Document | None:
    plain = [result for result in bench.results() if not result.point.profile.model.uses_llm]
    best = choose(plain, Goal(replace(goal.limits, min_f1=None), ANY, "f1"))
    if not (best and winner.point.profile.model.uses_llm):
        return None
    lead = {"lead": winner.score.macro_f1 - best.score.macro_f1, "lead_interval": winner.score.lead_over(best.score)}
    return row(bench, titles, best) | lead | {"as_accurate": within_noise(best.score, winner.score)}


def nearest_miss(bench: Bench, screen: Screen, goal: Goal) -> Document:
    results = [result for result in bench.results() if goal.admits(result.point)]
    standings: list[tuple[Point, list[Check]]] = [(r.point, goal.limits.broken(r.figures)) for r in results if r.sound]
    if not standings:
        standings = [(p, checks) for p in bench.usable() if goal.admits(p) and (checks := screen.verdict(p))]
    if not standings:
        for error in bench.failures.values():
            raise error
        raise ConstraintError("No file kept the accuracy of its model.", "Add fp32 to --scheme.")
    point, broken = min(standings, key=lambda standing: math.prod(check.load for check in standing[1]))
    advice = f"Relax the limit to {' '.join(check.relaxed(point.stride_s) for check in broken)}"
    if goal.family != ANY and point.profile.model.uses_llm and {c.limit for c in broken} - {"min_f1", "max_window"}:
        advice += ", or let a model without an LLM compete with --model any"
    nearest = {
        "id": point.key,
        "title": Titles(bench.points).point(point),
        "knobs": point.knobs,
        "reason": "; ".join(check.breach for check in broken),
        "broken": [check.described() for check in broken],
        "advice": advice + ".",
    }
    result = bench.result(point)
    return {"nearest": nearest, "detail": detail(bench, result) if result else None}
