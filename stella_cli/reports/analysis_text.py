"""An analysis in words and tables, for the terminal and the HTML page alike."""

from typing import Any, NamedTuple

import tomlkit

from stella_cli.reports import terminal
from stella_cli.runtime.channels import listed

_PAIRS_IN_TERMINAL = 12
_VERDICTS = {True: "yes", False: "not shown", None: "too few recordings"}
_UNITS = {"subject": "subjects", "recording": "recordings", "time": "stretches of time"}


class Grid(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def title(result: dict[str, Any]) -> str:
    return f"What the sensor can tell apart: {result['profile']}"


def summary(result: dict[str, Any]) -> dict[str, object]:
    ceiling, model, pairs = result["ceiling"], result["model"], result["pairs"]
    verdicts = [pair["significant"] for pair in pairs]
    return {
        "data": f"{result['windows']:,} training and validation windows of {result['window_s']:g} s, "
        f"from {result['recordings']:,} recording{'s' * (result['recordings'] > 1)}",
        "subjects": listed(result["subjects"]) or None,
        "ceiling": ceiling
        and f"macro F1 {ceiling['macro_f1']:.3f} (measured; KNN-{ceiling['neighbours']} on {ceiling['features']} "
        f"window statistics, {ceiling['folds']} folds of {_UNITS[ceiling['grouped_by']]})",
        "model": model
        and f"macro F1 {model['macro_f1']:.3f} (measured on validation windows; {model['title']}, "
        + (f"bundle {model['bundle']})" if model["bundle"] else f"run {model['run']})"),
        "pairs": f"{verdicts.count(True)} of {len(pairs)} differ significantly (MMD, {result['permutations']:,} "
        f"permutations of recordings, Bonferroni at {result['alpha']:g})"
        + (f"; too few recordings to test {verdicts.count(None)}" if None in verdicts else ""),
    }


def grids(result: dict[str, Any], most_pairs: int | None = None) -> list[Grid]:
    judges = {key: name for key, name in (("knn", "KNN"), ("model", "model")) if result[key.replace("knn", "ceiling")]}
    counts = result["transitions"]["overall"]["counts"]
    classes = Grid(
        "Per class",
        ["label", "windows", *(f"{name} F1" for name in judges.values()), "most often changes to"],
        [
            [
                label,
                f"{own['windows']:,}",
                *(_figure(own[f"{key}_f1"], ".3f") for key in judges),
                _successor(result["labels"], counts, number),
            ]
            for number, (label, own) in enumerate(result["per_class"].items())
        ],
    )
    hardest = sorted(result["pairs"], key=lambda pair: [-(pair[f"{key}_error"] or 0) for key in reversed(judges)])
    pairs = Grid(
        "Pairs, hardest first (50% mixed up is chance)",
        ["pair", *(f"{name} mixes" for name in judges.values()), "Bhattacharyya", "MMD²", "p", "corrected", "differ"],
        [
            [
                " / ".join(pair["labels"]),
                *(_figure(pair[f"{key}_error"], ".0%") for key in judges),
                _figure(pair["bhattacharyya"], ".2f"),
                _figure(pair["mmd2"], ".3f"),
                _figure(pair["p"], ".4f"),
                _figure(pair["p_bonferroni"], ".3f"),
                _VERDICTS[pair["significant"]],
            ]
            for pair in hardest[:most_pairs]
        ],
    )
    merges = Grid(
        "Macro F1 as classes are merged, one step at a time",
        ["classes", "now one class", *(f"{name} F1" for name in judges.values())],
        [
            [str(step["classes"]), ", ".join(step["merged"]), *(f"{step['macro_f1'][key]:.3f}" for key in judges)]
            for step in result["merges"]
        ],
    )
    if not result["transitions"]["overall"]["changes"]:
        classes = Grid(classes.title, classes.header[:-1], [row[:-1] for row in classes.rows])
    return [classes, pairs, merges] if len(merges.rows) > 1 else [classes, pairs]


def merging_settings(result: dict[str, Any]) -> str:
    return tomlkit.dumps({"data": {"labels": result["merged_labels"]}}) if result["merged_labels"] else ""


def show_analysis(result: dict[str, Any]) -> None:
    terminal.facts(title(result), summary(result) | {"pictures": result["html"] or "stella report"})
    for grid in grids(result, _PAIRS_IN_TERMINAL):
        terminal.table(*grid)
    if settings := merging_settings(result):
        terminal.line("\nTo train on the merged classes, put this in your profile", "bold")
        terminal.line(settings.rstrip())
    terminal.line("\nAdvice", "bold")
    for sentence in result["advice"]:
        terminal.line(f"- {sentence}")


def _figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _successor(labels: list[str], counts: list[list[int]], label: int) -> str:
    others = {name: count for name, count in zip(labels, counts[label], strict=True) if count and name != labels[label]}
    commonest = max(others, key=others.__getitem__, default="")
    return commonest and f"{commonest} ({others[commonest] / sum(others.values()):.0%})"
