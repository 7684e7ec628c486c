"""An analysis's part of a page. `stella analyze` draws it, so that `stella report` does not have to."""

from pathlib import Path
from typing import Any

from stella_cli.reports.page import Part, Section, html, kept_part, write_text
from stella_cli.workspace import Workspace

TITLE = "stella analysis"


def analysis_part(workspace: Workspace, result: dict[str, Any]) -> Part:
    def sections() -> list[Section]:
        from stella_cli.reports.analysis import section  # Matplotlib loads only when there is drawing to do

        return [section(result)]

    return kept_part(workspace, result["analysis"], sections)


def draw_analysis(workspace: Workspace, result: dict[str, Any], output: Path | None) -> None:
    part = analysis_part(workspace, result)
    if output:
        write_text(output, html(TITLE, [part]))
