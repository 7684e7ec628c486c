"""Runs and their scores in the terminal."""

from typing import Any

from stella_cli.reports.terminal import facts, table


def score_line(scores: dict[str, Any] | None) -> str | None:
    if not scores:
        return None
    return (
        f"macro F1 {scores['macro_f1']:.3f}, accuracy {scores['accuracy']:.3f} (measured, {scores['windows']} windows)"
    )


def _with_memory(scores: dict[str, Any]) -> dict[str, str | None]:
    """Beside the deployed, causal actions: scenarios, and the model that sees the whole recording."""
    return {key.replace("_", " "): score_line(scores.get(key)) for key in ("scenario", "offline", "offline_scenario")}


def show_training(result: dict[str, Any]) -> None:
    counts = result["parameters"]
    facts(
        f"Run {result['run']}: {result['model']} on {result['profile']}",
        {
            "parameters": f"{counts['trainable']:,} trainable of {counts['total']:,}",
            "held out": result["held_out"],
            "validation": score_line(result["validation"]),
            "test": score_line(result["test"]),
            **_with_memory(result["test"]),
            "next": "stella quantize",
        },
    )


def show_evaluation(result: dict[str, Any]) -> None:
    scored, name = result["test"], "given data" if "data" in result else "test"
    facts(
        f"Bundle {result['bundle']} ({result['model']})"
        if "bundle" in result
        else f"Run {result['run']}: {result['model']}",
        {
            "data": result.get("data") or result["held_out"],
            "validation": score_line(result["validation"]),
            name: score_line(scored),
            **_with_memory(scored),
        },
    )
    table(
        f"Per class ({name})",
        ["label", "precision", "recall", "F1", "windows"],
        (
            [label, *(f"{own[key]:.3f}" for key in ("precision", "recall", "f1")), own["windows"]]
            for label, own in scored["per_class"].items()
        ),
    )
    table(
        f"Per subject ({name})",
        ["subject", "macro F1", "accuracy", "windows"],
        (
            [who, f"{own['macro_f1']:.3f}", f"{own['accuracy']:.3f}", own["windows"]]
            for who, own in scored["per_subject"].items()
        ),
    )
    numbers = [str(number) for number, _ in enumerate(result["labels"], 1)]
    table(
        "Confusion (a row is the true label; a column is the prediction)",
        ["", *numbers],
        (
            [f"{number} {label}", *(count or "." for count in row)]
            for number, label, row in zip(numbers, result["labels"], scored["confusion"], strict=True)
        ),
    )
