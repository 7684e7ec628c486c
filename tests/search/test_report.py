import base64
import csv
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.figure
import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.image import imread

from stella_cli.reports import analysis, plots, search_page
from stella_cli.reports.page import Section, Table, markdown, part
from stella_cli.reports.search_plots import latency_plot
from tests.search.conftest import AWKWARD_LABELS, AWKWARD_NAME


@pytest.fixture(scope="module")
def report(searched, tmp_path_factory):
    from stella_cli.reports.search_report import write_report
    from stella_cli.workspace import Workspace

    written = write_report(Workspace.open(searched.root), None, tmp_path_factory.mktemp("report"))
    return {name: Path(written[name]) for name in ("html", "markdown", "csv")}


def test_the_page_holds_everything_and_labels_stay_text(report):
    page = report["html"].read_text()
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert AWKWARD_NAME not in page and "=SUM(A1)&lt;b&gt;" in page
    figures = [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r'base64,([^"]*)"', page)]
    texts = {text for figure in figures for text in figure.itertext()}
    assert {"Pareto front", "Window", "Scheme", "Latency, ms", "Macro F1", *AWKWARD_LABELS[:2]} <= texts


def test_chromium_draws_the_page_with_no_network(report, tmp_path):
    offline = ["unshare", "--map-root-user", "--net"]  # flags alone do not stop its probe of a public address
    if not (shutil.which("chromium") and shutil.which("unshare")) or subprocess.run([*offline, "true"]).returncode:
        pytest.skip("needs Chromium and a network namespace")
    browser = [*offline, "chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}"]
    shot = [f"--screenshot={tmp_path / 'page.png'}", "--window-size=1200,700", "--dump-dom", "--enable-logging=stderr"]
    done = subprocess.run([*browser, *shot, report["html"].as_uri()], capture_output=True, text=True, timeout=120)
    assert "Provenance" in done.stdout and "<b> on" not in done.stdout
    assert not [line for line in done.stderr.splitlines() if "CONSOLE" in line and "file://" in line]
    pixels = imread(tmp_path / "page.png")[..., :3] * 255
    assert (abs(pixels - (0xE8, 0x82, 0x0C)).max(-1) < 8).sum() > 20, "the ring around the chosen point is not drawn"


def test_the_spreadsheet_has_every_point_and_no_formula(report, searched):
    with report["csv"].open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["id"] for row in rows} == {row["id"] for row in searched.answer["candidates"]}
    assert float(rows[0]["validation_macro_f1"]) == searched.answer["validation"]["macro_f1"]
    assert rows[0]["profile"] == f"'{AWKWARD_NAME}"


@pytest.mark.parametrize("text", [*AWKWARD_LABELS[:2], "a|b *c* `d` [e](f) ~~g~~", "# h", "- i", "1. j", "&amp; \\"])
def test_markdown_keeps_text_as_text(text):
    source = markdown("t", [part([Section("s", [text, Table(["h"], [[text]])])])])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    inline = [[(child.type, child.content) for child in token.children] for token in tokens if token.children]
    assert inline == [[("text", content)] for content in ("t", "s", text, "h", text)]


def test_one_format_is_chosen_by_the_file_name(again, stella, tmp_path):
    assert stella("report", "--output", tmp_path / "r.MD", "--json").json.keys() == {"search", "markdown"}
    assert "| Model |" in (tmp_path / "r.MD").read_text()
    assert stella("report", "--output", tmp_path / "r.pdf").code == 2
    assert "matches 0 searches" in stella("report", "nothing").err


def test_a_search_that_found_nothing_still_has_a_report(again, stella):
    assert again("--max-size", "10kB").code == 3
    assert "No point meets the limits" in Path(stella("report", "--json").json["html"]).read_text()


def test_limits_are_shown_as_they_were_given(again, stella, report):
    assert "--max-duty 50%, the target's " in report["markdown"].read_text()
    assert again("--max-ram", "900MB", "--min-f1", "0.5").code == 0
    shown = Path(stella("report", "--json").json["markdown"]).read_text()
    assert "--min-f1 0.5, --max-duty 50%, --max-ram 900 MB" in shown


def test_a_damaged_measurement_costs_only_its_dots(searched, tmp_path):
    (record := tmp_path / "measurement.json").write_text("{")
    rows = [row | {"source": "measured", "record": str(record)} for row in searched.answer["candidates"]]
    assert rows[0]["title"].encode() in latency_plot(searched.answer | {"candidates": rows}).svg


@pytest.mark.parametrize("names", [["a", "b"], ["W" * 50, *map(str, range(7))], [f"label {n}" for n in range(30)]])
def test_no_text_is_cut_off(searched, monkeypatch, names):
    overhangs = []

    def measured(figure, *_, **__):
        overhangs.append(max(*-figure.get_tightbbox().min, *figure.get_tightbbox().max - figure.get_size_inches()))

    monkeypatch.setattr(matplotlib.figure.Figure, "savefig", measured)
    plots.heat_map("", np.eye(len(names)), names, names, axes_names=("True", "Predicted"))
    plots.bars("", dict.fromkeys(names, 1), "F1")
    analysis._scatter("", np.eye(len(names))[:, :2], np.array(names))
    if len(names) == 2:
        search_page.sections(searched.answer)
    assert len(overhangs) >= 3 and max(overhangs) < 0.1  # inches


def test_an_analysis_is_drawn_once_and_joins_the_search(again, stella, monkeypatch):
    assert stella("analyze", "--permutations", 100).code == 0
    monkeypatch.setattr(analysis, "section", None)
    page = Path(stella("report", "--json").json["html"]).read_text()
    assert page.index("Provenance") < page.index("What the sensor can tell apart") < page.index("</body>")


def test_an_empty_workspace_says_what_to_run(stella):
    outcome = stella("report")
    assert (outcome.code, "stella recommend" in outcome.err) == (2, True)
