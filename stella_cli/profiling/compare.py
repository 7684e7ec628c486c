"""Several models side by side. A difference that the noise could explain is a tie."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

from stella_cli.config.target import Target
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.profile import is_measured, profile_model
from stella_cli.progress import log, task
from stella_cli.workspace import Workspace

ROUNDS = 5
SMALLEST_DIFFERENCE = 1.03


def compare(workspace: Workspace, models: list[ModelFile], target: Target, plan: Plan) -> dict[str, Any]:
    for model in models:
        model.check_loads_on(target)
    results = []
    for model in models:
        log.info("Profiling %s.", model.path.parent if model.bundle else model.path)
        results.append(profile_model(workspace, model, target, plan))
    if is_measured(target, plan):
        rounds = _take_turns(workspace, models, target, plan)
        fastest = int(np.argmin(np.log(rounds).mean(axis=1)))
        ratios = [ratio(times, rounds[fastest]) for times in rounds]
    else:
        fastest = int(np.argmin([result["latency_ms"]["p50"] for result in results]))
        best = results[fastest]["latency_ms"]
        ratios = [
            (own["p50"] / best["p50"], own["low"] / best["high"], own["high"] / best["low"])
            for own in (result["latency_ms"] for result in results)
        ]
    for index, (result, (times, low, high)) in enumerate(zip(results, ratios, strict=True)):
        verdict = "fastest" if index == fastest else "tie" if low <= 1 or times < SMALLEST_DIFFERENCE else "slower"
        result["comparison"] = {"verdict": verdict, "ratio": times, "low": low, "high": high}
    return {"fastest": results[fastest]["bundle"], "results": results}


def _take_turns(workspace: Workspace, models: list[ModelFile], target: Target, plan: Plan) -> list[list[float]]:
    """Each model's median in several fresh processes, since two processes differ by more than runs within one do."""
    quick = dataclasses.replace(plan, quick=True, reuse=False, duration_s=None)
    rounds: list[list[float]] = [[] for _ in models]
    with task("Timing them in turn", total=ROUNDS) as update:
        for done in range(ROUNDS):
            for times, model in list(zip(rounds, models, strict=True))[:: -1 if done % 2 else 1]:
                times.append(profile_model(workspace, model, target, quick)["latency_ms"]["p50"])
            update(done + 1)
    return rounds


def ratio(times: list[float], reference: list[float]) -> tuple[float, float, float]:
    """How many times as long, with a 95% interval from the paired rounds."""
    logs = np.log(times) - np.log(reference)
    reach = stdtrit(len(logs) - 1, 0.975) * logs.std(ddof=1) / math.sqrt(len(logs))
    return math.exp(logs.mean()), math.exp(logs.mean() - reach), math.exp(logs.mean() + reach)
