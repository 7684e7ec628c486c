"""Every point of a grid, trained, compiled and timed."""

from stella_cli.config.profile import Profile
from stella_cli.search.bench import Bench, Setting, by_model, opened
from stella_cli.search.findings import Document, detail, findings, store
from stella_cli.search.space import Knobs, points
from stella_cli.search.titles import Titles


def sweep(setting: Setting, base: Profile, knobs: Knobs, *, dry_run: bool = False) -> Document:
    """Test subjects are never scored."""
    with opened(setting) as trials:
        bench = Bench(setting, trials, points(base, trials.data(base).signature, setting.target, knobs))
        if dry_run:
            return _plan(bench)
        if setting.retime:
            bench.retime()
        trials.fetch_backbones(point.profile for point in bench.usable())
        # On this machine each model is timed as it ends, so an interrupted sweep already has rows to show.
        for batch in [bench.usable()] if setting.cluster else by_model(bench.usable()):
            bench.finish(batch)
        if not (results := bench.results()):
            raise next(iter(bench.failures.values()))
        best = max(results, key=lambda result: result.score.macro_f1)
        document = findings(bench, lambda result: None if result.sound else "failed the accuracy gate")
        return store(setting.workspace, {"kind": "sweep"} | document | {"detail": detail(bench, best)})


def _plan(bench: Bench) -> Document:
    titles, steps = Titles(bench.points), bench.expected_s(bench.usable())
    states = {key: error.cause for key, error in bench.failures.items()} | {
        r.point.key: "done" for r in bench.results()
    }
    return {
        "kind": "plan",
        "plan": [
            {"title": titles.point(p), "knobs": p.knobs, "state": states.get(p.key, "to do")} for p in bench.points
        ],
        "steps": {step: {"count": len(times), "seconds": sum(times)} for step, times in steps.items()},
        "expected_s": sum(map(sum, steps.values())),
        "calibrated": bench.forecast().calibrated,
        "source": "estimated",
    }
