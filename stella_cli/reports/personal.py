"""A personalization in the terminal."""

from typing import Any

from stella_cli.reports.terminal import facts, line, table


def show_personal(result: dict[str, Any]) -> None:
    wearer = f"subject {result['subject']}" if result["subject"] else "the wearer"
    tuned = "tuned, with" if result["tuned"] else "not tuned, with"
    how = "vote of" if result["method"] == "vote" else "LLM reading"
    facts(
        f"Run {result['run']}: {result['population_run']} for {wearer}" if result["adopted"] else "Nothing was adopted",
        {
            "method": f"{tuned} the {how} {result['k']} neighbours" if result["adopted"] else None,
            "windows": ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in result["windows"].items()),
            "split by time": _gain(result),
            "random draw": _gain(result["random_split"]) + ", flattered by windows beside the test's",
            "not recorded": ", ".join(result["unrecorded"]) or None,
            "set aside": " ".join(result["refusals"]) or None,
            "left out": ", ".join(result.get("skipped", ())) or None,
            "next": "stella quantize" if result["adopted"] else None,
        },
    )
    if result["retrieval"]:
        table(
            "Neighbours (split by time; k = 0 is the population model; latency measured in PyTorch, fp32)",
            ["k", "macro F1", "retrieval F1", "hit rate", "latency"],
            (
                [row["k"], *_scores(row, "macro_f1", "retrieval_f1", "hit_rate"), f"{row['latency_ms']:.1f} ms"]
                for row in result["retrieval"]
            ),
        )
    if "learning_curve" in result:
        table(
            "As data accumulates",
            ["recorded", "share of all", "macro F1"],
            ([f"{p['seconds']:.0f} s", f"{p['share']:.0%}", f"{p['macro_f1']:.3f}"] for p in result["learning_curve"]),
        )
        rivals = {"This model": result["after"], **result["baselines"]}
        rows = ([name, *_scores(scores, "macro_f1", "accuracy")] for name, scores in rivals.items())
        table("Beside models trained on the wearer's labels alone", ["model", "macro F1", "accuracy"], rows)


def show_erased(result: dict[str, Any]) -> None:
    line(f"Erased run {result['erased']} and {len(result['bundles'])} of its bundles. Copies elsewhere are untouched.")


def _gain(outcome: dict[str, Any]) -> str:
    text = f"macro F1 {outcome['before']['macro_f1']:.3f} before, {outcome['after']['macro_f1']:.3f} after (measured)"
    return text + "; the budget cut the tuning short" * outcome["hurried"]


def _scores(row: dict[str, Any], *keys: str) -> list[str | None]:
    return [f"{row[key]:.3f}" if key in row else None for key in keys]
