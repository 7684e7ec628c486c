"""`stella report`: a sweep or a recommendation as a page, as Markdown and as a spreadsheet."""

import csv
import io
from pathlib import Path

from stella_cli.reports import wording
from stella_cli.reports.analysis_report import TITLE, analysis_part
from stella_cli.reports.page import Section, html, kept_part, markdown, write_text
from stella_cli.reports.wording import Document
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.output import as_text
from stella_cli.search.findings import searches, stored
from stella_cli.training.analyses import stored_analyses
from stella_cli.workspace import Workspace

FORMATS = {".html": "html", ".md": "markdown", ".csv": "csv"}


def write_report(workspace: Workspace, reference: str | None, output: Path | None) -> Document:
    """A search, followed by the workspace's analyses; either is enough."""
    analyses = stored_analyses(workspace)
    document = stored(workspace, reference) if reference or not analyses or searches(workspace) else None
    name = document["search"] if document else "analyses"
    paths, texts = _paths(output or workspace.folder("reports", name)), {"csv": spreadsheet(document)}
    if set(paths) != {"csv"}:
        title, parts = TITLE, [analysis_part(workspace, result) for result in analyses]
        if document:
            title = f"stella {document['kind']} for {document['profile']} on {document['target']}"
            parts.insert(0, kept_part(workspace, name, lambda: _sections(document)))
        texts |= {"html": html(title, parts), "markdown": markdown(title, parts)}
    for kind, path in paths.items():
        write_text(path, texts[kind])
    return {"search": document and name} | {kind: str(path.resolve()) for kind, path in paths.items()}


def _sections(document: Document) -> list[Section]:
    from stella_cli.reports.search_page import sections  # Matplotlib loads only when there is drawing to do

    return sections(document)


def _paths(output: Path) -> dict[str, Path]:
    """A folder gets all three formats; a file, the one that its name ends in."""
    if output.is_dir() or not output.suffix:
        return {kind: output / f"report{suffix}" for suffix, kind in FORMATS.items()}
    if output.suffix.lower() not in FORMATS:
        raise InputError(
            f"A report cannot be a {output.suffix} file.",
            "End --output in .html, .md or .csv, or name a folder that exists.",
        )
    return {FORMATS[output.suffix.lower()]: output}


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
