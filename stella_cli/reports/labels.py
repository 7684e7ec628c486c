"""What `stella labels` prints."""

import shlex
from typing import Any

from stella_cli.reports.terminal import facts, line, table

_TIERS = {
    "1": ("accepted", "1.0"),
    "2": ("accepted, with a second choice, a doubt or an ambiguous verb", "0.8"),
    "3": ("corrected", "0.5 or 0.7"),
    "4": ("skipped, rejected or tied; left out", "0"),
}
_CONFLICTS_SHOWN = 10


def show_proposals(result: dict[str, Any]) -> None:
    facts(
        f"{result['proposals']}: {result['source']} by {result['model']}",
        {
            "narrations": f"{result['narrations']:,}, of which {result['distinct']:,} differ",
            "asked": f"{result['asked']:,} now, {result['distinct'] - result['asked']:,} earlier",
            "no class": result["unanswered"] or None,
            "next": _command(result, "sample", result["proposals"]),
        },
    )
    rows = ((name, f"{count:,}", f"{count / result['narrations']:.1%}") for name, count in result["per_class"].items())
    table("Proposed classes", ("class", "narrations", "share"), rows)


def show_sample(result: dict[str, Any]) -> None:
    facts(
        f"{result['sheet']}: {result['rows']:,} rows to review",
        {
            "drawn from": f"{result['distinct']:,} distinct of {result['narrations']:,} narrations",
            "reviewed before": result["already_reviewed"] or None,
            "stands for": f"{result['covers']:.1%} of the narrations, before near-duplicates",
            "verdict": "gold (right), bad (put the right class in corrected_action) or skip",
            "next": _command(result, "merge", result["proposals"], result["sheet"], "--out", "RECORDINGS"),
        },
    )
    rows = ((name or "(none)", f"{own['distinct']:,}", f"{own['rows']:,}") for name, own in result["per_class"].items())
    table("By proposed class", ("class", "distinct", "rows"), rows)


def show_merge(result: dict[str, Any]) -> None:
    agreement, conflicts = result["agreement"], result["conflicts"]
    facts(
        f"{result['rows']:,} labels in {result['folder']}",
        {
            "sources": ", ".join(f"{count:,} {source}" for source, count in result["sources"].items() if count),
            "split by video": ", ".join(f"{own['rows']:,} {part}" for part, own in result["files"].items()),
            "model and reviewers": _agreement(agreement["model"], "rows"),
            "between reviewers": _agreement(agreement["reviewers"], "pairs of verdicts"),
            "between near-duplicates": _agreement(agreement["propagation"], "reviewed pairs"),
            "conflicts": f"{conflicts['count']:,} wordings were given several classes",
            "next": shlex.join(["stella", "train", "ego4d", "--data", result["folder"]]),
        },
    )
    if result["reviewed"]:
        tiers = result["tiers"].items()
        rows = ((tier, *_TIERS[tier], f"{count:,}", f"{count / result['reviewed']:.1%}") for tier, count in tiers)
        table("Tiers of the reviewed rows", ("tier", "meaning", "weight", "rows", "share"), rows)
    accepted = {name: "" if share is None else f"{share:.1%}" for name, share in agreement["per_class"].items()}
    classes = ((name, f"{count:,}", accepted[name]) for name, count in result["per_class"].items())
    table("Classes", ("class", "labels", "proposals accepted"), classes)
    names = {"reviewed": "reviewed", "propagated": "and propagated"}
    names |= {"all": "and model-labelled"} if result["sources"]["model-labelled"] else {}
    covered = (
        (name, *(f"{result['coverage'][key][of]:.1%}" for of in ("narrations", "time"))) for key, name in names.items()
    )
    table("Coverage", ("labels", "of narrations", "of narrated time"), covered)
    if conflicts["count"]:
        pairs = ((" / ".join(pair["labels"]), pair["count"]) for pair in conflicts["pairs"][:_CONFLICTS_SHOWN])
        table("Conflicts", ("classes", "wordings"), pairs)
        line("--json lists each wording.")


def _agreement(own: dict[str, Any], unit: str) -> str | None:
    if not own["count"]:
        return None
    kappa = "" if own["kappa"] is None else f", kappa {own['kappa']:.2f}"
    return f"{own['share']:.1%} agree{kappa} (measured on {own['count']:,} {unit})"


def _command(result: dict[str, Any], *arguments: str) -> str:
    taxonomy = ["--taxonomy", str(result["taxonomy"])] if result["taxonomy"] else []
    return shlex.join(["stella", "labels", *arguments, *taxonomy])
