"""Sweeps and recommendations in the terminal."""

from collections import Counter

from stella_cli.reports import wording
from stella_cli.reports.terminal import duration, facts, line, table
from stella_cli.reports.wording import Document

_MOST_RIVALS = 20


def show_recommendation(answer: Document) -> None:
    if answer["candidates"]:
        header, rows = wording.candidate_table(answer, brief=True)
        table(wording.caption(answer), header, rows[:_MOST_RIVALS])
    counts: Counter[str] = Counter()
    for row in answer["skipped"]:
        counts[row["reason"].split(":")[0].split(", at")[0].rstrip(".")] += row["points"]
    if counts:
        line(
            "Other points: "
            + "; ".join(f"{count} {reason[0].lower()}{reason[1:]}" for reason, count in counts.items())
            + "."
        )
    _close(answer)
    if "nearest" not in answer:
        line()
        facts(f"Recommended for {answer['target']}: {answer['title']}", wording.answer_facts(answer))
        if verdict := wording.llm_verdict(answer):
            line(f"\n{verdict}")


def show_sweep(sweep: Document) -> None:
    table(wording.caption(sweep), *wording.candidate_table(sweep))
    if sweep["skipped"]:
        table("Left out", *wording.skipped_table(sweep))
    _close(sweep)


def _close(document: Document) -> None:
    for note in wording.notes(document):
        line(note)
    line(f"For plots and every point: stella report {document['search']}")


def show_plan(plan: Document) -> None:
    table(f"{len(plan['plan'])} points", ["Point", "State"], ([row["title"], row["state"]] for row in plan["plan"]))
    line()
    basis = "from finished trials in this sweep" if plan["calibrated"] else "roughly, for two laptop cores"
    steps = {step: f"{own['count']} to do, {duration(own['seconds'])}" for step, own in plan["steps"].items()}
    facts(f"Expected time: {duration(plan['expected_s'])} (estimated {basis})", dict(steps))
