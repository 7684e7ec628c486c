"""The sections of a sweep's or a recommendation's page."""

from stella_cli.reports import wording
from stella_cli.reports.page import Block, Section, Table, Tiles
from stella_cli.reports.plots import bars, heat_map
from stella_cli.reports.profiling import milliseconds, percent
from stella_cli.reports.search_plots import knob_plots, latency_plot, pareto_plot
from stella_cli.reports.terminal import megabytes
from stella_cli.reports.wording import Document
from stella_cli.search.limits import Limits

_MOST_ROWS = 300


def sections(document: Document) -> list[Section]:
    found = [_summary(document)]
    if rows := document["candidates"]:
        header, cells = wording.candidate_table(document)
        cut = [f"The CSV file holds all {len(rows)}."] if len(rows) > _MOST_ROWS else []
        points = Table(header, cells[:_MOST_ROWS], 0 if "id" in document else None)
        found.append(Section("Every finished point", [wording.caption(document) + ".", *cut, points]))
        if figures := knob_plots(document):
            found.append(Section("Knob by knob", [figures]))
        found.append(Section("Latency distributions", [latency_plot(document)]))
    if document["detail"]:
        found.append(_mistakes(document))
    if document["skipped"]:
        header, cells = wording.skipped_table(document)
        found.append(Section("Points that were not finished", [Table(header, cells[:_MOST_ROWS])]))
    return [*found, _provenance(document)]


def _summary(document: Document) -> Section:
    front: list[Block] = [pareto_plot(document)] if document["candidates"] else []
    notes = wording.notes(document)
    if document["kind"] == "sweep":
        knobs = ", ".join(wording.heading(name).lower() for name in document["varied"])
        return Section(f"A sweep over {knobs or 'one point'}", [*front, *notes])
    if nearest := document.get("nearest"):
        return Section(
            "No point meets the limits",
            [f"The nearest is {nearest['title']}: {nearest['reason']}.", nearest["advice"], *front, *notes],
        )
    low, high = document["validation"]["interval"]
    tiles = [
        ("Validation F1", f"{document['validation']['macro_f1']:.3f}", f"{low:.3f} to {high:.3f}"),
        ("Test F1", f"{document['test']['macro_f1']:.3f}", "scored after the choice"),
        ("Median latency", milliseconds(document["latency_ms"]["p50"]), document["source"]),
        ("Duty cycle", percent(document["worst_duty_cycle"]), f"{document['source']}, at worst"),
        ("Peak RAM", megabytes(document["peak_rss_bytes"]), document["source"]),
        ("Bundle", megabytes(document["size_bytes"]), document["scheme"]),
    ]
    verdict = [text for text in [wording.llm_verdict(document)] if text]
    return Section(document["title"], [Tiles(tiles), *front, *verdict, wording.answer_facts(document), *notes])


def _mistakes(document: Document) -> Section:
    detail, labels = document["detail"], document["labels"]
    point = next(row for row in document["candidates"] if row["id"] == detail["id"])
    unanswered = any(row[-1] for row in detail["confusion"])
    confusion = [row if unanswered else row[:-1] for row in detail["confusion"]]
    columns = [*labels, "(no window)"] if unanswered else labels
    caption = "Confusion on validation data, shaded by each row's share."
    figures = [heat_map(caption, confusion, labels, columns, axes_names=("True", "Predicted"), by_row=True)]
    subjects = {name or "(unnamed)": own for name, own in detail["per_subject"].items()}
    f1 = {name: own["macro_f1"] for name, own in subjects.items()}
    figures.append(bars("Each validation subject.", f1, "Macro F1"))
    by_subject = [[name, f"{s['macro_f1']:.3f}", f"{s['accuracy']:.3f}", s["windows"]] for name, s in subjects.items()]
    table = Table(["Validation subject", "Macro F1", "Accuracy", "Moments"], by_subject)
    return Section("Where it goes wrong", [f"{point['title']}.", figures, table])


def _provenance(document: Document) -> Section:
    detail = document["detail"] or {}
    machine, limits = detail.get("machine"), document.get("limits")
    return Section(
        "Provenance",
        [
            {
                "Search": f"{document['search']}, {document['time']}, seed {document['seed']}",
                "Data": f"{document['data']} (profile {document['profile']})",
                "Held out": document["held_out"],
                "Limits": limits and Limits(**limits).given,
                "Budget": f"{document['budget_s']:g} s" if "budget_s" in document else None,
                "Run": document.get("run"),
                "Model SHA-256": document.get("model_sha256"),
                "Backbone": document.get("model", {}).get("backbone"),
                "Timed on": machine and f"{machine['hardware']}, {machine['cores']} cores, {detail['runtime']}",
                "Versions": ", ".join(f"{name} {version}" for name, version in document["versions"].items()),
            }
        ],
    )
