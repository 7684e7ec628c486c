"""What a sweep or a search found, as the document that is printed, stored and made into a report."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stella_cli.runtime.errors import InputError
from stella_cli.search.bench import Bench, Result
from stella_cli.search.choice import pareto
from stella_cli.search.space import Point
from stella_cli.search.titles import Titles
from stella_cli.workspace import Workspace, key_of, read_json

Document = dict[str, Any]
_FINDINGS = "findings"
_COPIED = (
    "source",
    "stride_s",
    "latency_ms",
    "duty_cycle",
    "worst_duty_cycle",
    "peak_rss_bytes",
    "size_bytes",
    "gflops",
    "power_w",
)


def findings(
    bench: Bench, reason: Callable[[Result], str | None], unfinished: Callable[[Point], str] = lambda _: "not tried"
) -> Document:
    titles, results = Titles(bench.points), bench.results()
    front, first = pareto(results), bench.usable()[0]
    skipped = {point: bench.failures.get(point.key) for point in bench.points if not bench.result(point)}
    return {
        "profile": first.profile.name,
        "data": str(first.profile.data.path or first.profile.data.reader),
        "held_out": bench.trials.data(first.profile).held_out,
        "target": bench.setting.target.name,
        "varied": titles.varied,
        "labels": list(bench.yardstick.labels),
        "candidates": [
            row(bench, titles, result) | {"pareto": result.point.key in front, "reason": reason(result)}
            for result in results
        ],
        "skipped": _skipped(titles, {p: error.cause if error else unfinished(p) for p, error in skipped.items()}),
        "first_stages": [
            {"knobs": point.knobs, "validation": {"macro_f1": score.macro_f1, "interval": score.interval}}
            for point in {point.side: point for point in bench.usable()}.values()
            if (score := bench.score(point.opening))
        ],
        "points": len(bench.points),
        "new_trials": bench.trials.fresh,
        "seed": first.profile.recipe.seed,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {name: version(name) for name in ("stella-cli", "torch", "onnxruntime")},
    }


def row(bench: Bench, titles: Titles, result: Result) -> Document:
    point, score = result.point, result.score
    return {
        "id": point.key,
        "title": titles.point(point),
        "model_title": point.profile.model.title,
        "knobs": point.knobs,
        "samples": bench.trials.data(point.profile).signature.window_samples,
        "run": result.trial.run,
        "bundle": str(bench.setting.workspace.root / str(result.trial.bundle)),
        **{name: point.knobs[name] for name in ("scheme", "threads", "tokens")},
        "validation": {
            "macro_f1": score.macro_f1,
            "interval": score.interval,
            "accuracy": score.accuracy,
            "windows": len(score.predicted),
            "covered": score.covered,
            "own_windows": result.trial.validation,
        },
        **result.trial.quantization,
        "hurried": result.trial.hurried,
        **{key: result.figures[key] for key in _COPIED},
        "noisy": result.cost.get("noisy", False),
        "record": result.cost.get("record"),
    }


def detail(bench: Bench, result: Result) -> Document:
    """One point's validation mistakes, for the report."""
    return {
        "id": result.point.key,
        "confusion": bench.yardstick.confusion(result.score),
        "per_subject": bench.yardstick.per_subject(result.score),
        "machine": result.cost.get("machine"),
        "runtime": result.cost.get("runtime"),
    }


def _skipped(titles: Titles, reasons: dict[Point, str]) -> list[Document]:
    groups: dict[tuple[str, str], list[Point]] = {}
    for point, reason in reasons.items():
        groups.setdefault((point.model, reason), []).append(point)
    return [
        {"title": titles.model(own[0]), "schemes": _schemes(own), "points": len(own), "reason": reason}
        for (_, reason), own in groups.items()
    ]


def _schemes(points: Sequence[Point]) -> list[str]:
    return list(dict.fromkeys(point.scheme for point in points))


def store(workspace: Workspace, document: Document) -> Document:
    name = key_of(document)
    document = {"search": name} | document
    workspace.note(_FINDINGS, name, document)
    return document


def searches(workspace: Workspace) -> list[Path]:
    return list((workspace.root / _FINDINGS).glob("*.json"))


def stored(workspace: Workspace, reference: str | None = None) -> Document:
    """By id or the start of one; by default the newest."""
    files = [path for path in searches(workspace) if path.name.startswith(reference or "")]
    if not files or (reference and len(files) > 1):
        problem = f"{reference!r} matches {len(files)} searches" if reference else "There is no sweep or recommendation"
        raise InputError(
            f"{problem} in {workspace.root}.", "`stella recommend` and `stella sweep` make one, and print its id."
        )
    return read_json(max(files, key=lambda path: path.stat().st_mtime_ns))
