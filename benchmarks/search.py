"""The search against a full grid of 60 points: how near it ends to the best feasible F1, and for how much work.

python benchmarks/search.py STATE_FOLDER watch tug=tug-watch.zip

Stop it at any time; it resumes from STATE_FOLDER. Work is processor time, children included, so a busy machine does not
distort it. To keep the grid affordable, GPT-2 is cut to two blocks and both stages are short.
"""

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stella_cli.config.profile import Profile, load_profile
from stella_cli.config.target import load_target
from stella_cli.profiling.plan import Plan
from stella_cli.search.bench import Bench, Setting, by_model, opened
from stella_cli.search.choice import Goal, choose
from stella_cli.search.limits import Limits
from stella_cli.search.recommend import recommend
from stella_cli.search.space import around, points
from stella_cli.workspace import Workspace

TARGET_GAP, TARGET_SHARE = 1.0, 0.2
SHORT = {"model.llm_depth": 2, "recipe.tower.max_steps": 200, "recipe.align": {"min_steps": 80, "max_steps": 80}}
SCHEMES = ["fp32", "int8-llm", "int4-llm", "int8", "int4"]
LIMITS = Limits(max_size=32e6)  # rules out fp32
BUDGET_S = 3600  # so that the search stops by itself, whatever the machine


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path, self.seconds = path, json.loads(path.read_text()) if path.exists() else {}

    @contextmanager
    def charge(self, name: str, *, keep_interrupted: bool = False) -> Iterator[None]:
        """An interrupted step counts for the search, and not for the grid, so interruptions never flatter it."""
        began, finished = sum(os.times()[:4]), False
        try:
            yield
            finished = True
        finally:
            if finished or keep_interrupted:
                self.seconds[name] = self.seconds.get(name, 0) + sum(os.times()[:4]) - began
                self.seconds[f"{name} done"] = finished
                self.path.write_text(json.dumps(self.seconds))

    def done(self, name: str) -> bool:
        return self.seconds.get(f"{name} done", False)


def compare(folder: Path, base: Profile) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ledger = Ledger(folder / "seconds.json")
    grid, search = (Setting(Workspace.open(folder / n), load_target(), Plan()) for n in ("grid", "search"))
    with opened(grid) as trials:
        signature = trials.data(base).signature
        knobs = around(base, signature, None) | {"rate": [signature.rate_hz], "scheme": SCHEMES, "threads": [1]}
        bench = Bench(grid, trials, points(base, signature, grid.target, knobs))
        if not ledger.done("search"):
            with ledger.charge("search", keep_interrupted=True):
                recommend(search, base, Goal(LIMITS), knobs, BUDGET_S)
        each_point = each_model = 0.0
        for model in by_model(bench.points):
            first = model[0]
            steps = {
                first.side: lambda first=first: bench.open([first]),
                first.model: lambda first=first: bench.finish([first]),  # alignment, the fp32 file and its timing
                f"{first.model} rest": lambda model=model: bench.finish(model),
            }
            for name, step in steps.items():
                if not ledger.done(name):
                    with ledger.charge(name):
                        step()
            tower, plainest, rest = (ledger.seconds[name] for name in steps)
            each_point += len(model) * (tower + plainest)  # a lower bound: quantizing costs more than fp32
            each_model += tower + plainest + rest
        best = choose(bench.results(), Goal(LIMITS, optimize="f1"))

    spent = ledger.seconds["search"]
    print(f"{base.name}: {len(bench.points)} points, best feasible validation F1 {best.score.macro_f1:.3f}")
    for optimize in (None, "f1"):
        answer = recommend(search, base, Goal(LIMITS, optimize=optimize), knobs, BUDGET_S)
        f1 = answer["validation"]["macro_f1"]
        gap = 100 * (best.score.macro_f1 - f1)
        print(f"  --optimize {optimize or 'unset'}: {f1:.3f}, {gap:.2f} points below (target {TARGET_GAP:g})")
        assert not answer["new_trials"]
    print(
        f"  search {spent:.0f} s; each point alone {each_point:.0f} s: {spent / each_point:.2f} (target {TARGET_SHARE})"
    )
    print(f"  each model alone, its schemes together, {each_model:.0f} s: {spent / each_model:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", type=Path)
    parser.add_argument("workloads", nargs="+", metavar="PROFILE[=DATA]")
    options = parser.parse_args()
    for workload in options.workloads:
        name, _, data = workload.partition("=")
        compare(
            options.state / name,
            load_profile(name, Path(data) if data else None).changed(SHORT | {"recipe.budget": BUDGET_S}),
        )


if __name__ == "__main__":
    main()
