"""`stella report`: a sweep or a recommendation as a page, as Markdown and as a spreadsheet."""

import csv
import io
from functools import partial
from pathlib import Path

from stella_cli.reports import wording
from stella_cli.reports.analysis import analysis_sections
from stella_cli.reports.page import Block, Section, Table, Tiles, html, markdown, write_text
from stella_cli.reports.plots import bars, heat_map
from stella_cli.reports.profiling import milliseconds, percent
from stella_cli.reports.search_plots import knob_plots, latency_plot, pareto_plot
from stella_cli.reports.terminal import megabytes
from stella_cli.reports.wording import Document
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.lines import as_text
from stella_cli.search.findings import searches, stored
from stella_cli.search.limits import Check
from stella_cli.workspace import Workspace

FORMATS = {".html": "html", ".md": "markdown", ".csv": "csv"}
_MOST_ROWS = 300


def write_report(workspace: Workspace, reference: str | None, output: Path | None) -> Document:
    """A search, followed by the workspace's analyses; either is enough."""
    analyses = analysis_sections(workspace)
    document = stored(workspace, reference) if reference or not analyses or searches(workspace) else None
    name = document["search"] if document else "analyses"
    paths = _paths(output or workspace.folder("reports", name))
    title = "stella analysis"
    if document:
        title = f"stella {document['kind']} for {document['profile']} on {document['target']}"
    parts = [*(sections(document) if document and set(paths) != {"csv"} else []), *analyses]
    writers = {
        "html": partial(html, title, parts),
        "markdown": partial(markdown, title, parts),
        "csv": partial(spreadsheet, document),
    }
    for kind, path in paths.items():
        write_text(path, writers[kind]())
    return {"search": document and name} | {kind: str(path.resolve()) for kind, path in paths.items()}


def _paths(output: Path) -> dict[str, Path]:
    """A folder gets all three formats; a file, the one that its name ends in."""
    if output.is_dir() or not output.suffix:
        return {kind: output / f"report{suffix}" for suffix, kind in FORMATS.items()}
    if output.suffix.lower() not in FORMATS:
        raise InputError(f"A report cannot be a {output.suffix} file.", "End --output in .html, .md or .csv.")
    return {FORMATS[output.suffix.lower()]: output}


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
    machine, limits = detail.get("machine"), document.get("limits", {})
    return Section(
        "Provenance",
        [
            {
                "Search": f"{document['search']}, {document['time']}, seed {document['seed']}",
                "Data": f"{document['data']} (profile {document['profile']})",
                "Held out": document["held_out"],
                "Limits": ", ".join(Check(name, 0, bound).given for name, bound in limits.items() if bound) or None,
                "Budget": f"{document['budget_s']:g} s" if "budget_s" in document else None,
                "Run": document.get("run"),
                "Model SHA-256": document.get("model_sha256"),
                "Backbone": document.get("model", {}).get("backbone"),
                "Timed on": machine and f"{machine['hardware']}, {machine['cores']} cores, {detail['runtime']}",
                "Versions": ", ".join(f"{name} {version}" for name, version in document["versions"].items()),
            }
        ],
    )


def spreadsheet(document: Document | None) -> str:
    """A row per finished point, in base units."""
    if not (document and document["candidates"]):
        return "id\r\n"
    rows = [
        {
            **{"id": row["id"], "profile": document["profile"], "target": document["target"]},
            **{{"window": "window_s", "rate": "rate_hz"}.get(name, name): v for name, v in row["knobs"].items()},
            "samples": row["samples"],
            **{f"validation_{key}": row["validation"][key] for key in ("macro_f1", "accuracy", "covered")},
            **dict(zip(("f1_low", "f1_high"), row["validation"]["interval"], strict=True)),
            "source": row["source"],
            **{f"latency_{key}_ms": row["latency_ms"].get(key) for key in ("p50", "p90", "p99", "low", "high")},
            **{key: row[key] for key in ("duty_cycle", "worst_duty_cycle", "peak_rss_bytes", "size_bytes", "power_w")},
            **{key: row[key] for key in ("gflops", "agreement", "gate_passed", "pareto", "reason", "run", "bundle")},
        }
        for row in wording.ranked(document)
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows)
    return text.getvalue()
