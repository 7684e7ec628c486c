"""What the manual and the help tell a user to type or follow must be there."""

import re
import shlex

import pytest
import typer.main

from benchmarks import everything
from benchmarks.cases import CASES, STEPS
from stella_cli.commands.app import app
from tests.bundles import write_bundle
from tests.manual.pages import PAGES, README, commands
from tests.manual.reader import script

STELLA = typer.main.get_command(app)


def leaves(command):
    children = getattr(command, "commands", {}).values()
    return [leaf for child in children for leaf in leaves(child)] or [command]


def parse(line):
    command, words = STELLA, shlex.split(line.partition(" > ")[0])
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    assert command is not STELLA
    assert command.make_context(command.name, words).args == []
    return command


@pytest.mark.parametrize("line", sorted({line for page in PAGES for line in commands(page)} - set(script())))
def test_a_command_that_cannot_be_run_here_parses(line):
    parse(line)


@pytest.mark.parametrize("command", leaves(STELLA), ids=lambda command: command.name)
def test_help_has_an_example_that_parses_and_the_common_options(command):
    assert parse(command.help.partition("Example: stella ")[2]) is command
    assert {"--json", "--workspace"} <= {name for option in command.params for name in option.opts}


def test_no_summary_is_cut_short_on_a_narrow_terminal(stella, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in stella("--help").out.partition("Commands:")[2]


def test_flags_in_the_text_exist():
    flags = {name for command in leaves(STELLA) for option in command.params for name in option.opts}
    runner = re.findall(r'"(--[\w-]+)"', (README.parent / "stella_cli/runtime/runner.py").read_text())
    for page in PAGES:
        named = re.findall(r"`(?:stella [^`]*?)?(--[a-z][\w-]*)", page.read_text(encoding="utf-8"))
        assert set(named) <= {*flags, *runner, "--help", "--version"}, page.name


@pytest.mark.parametrize("name", ["predict.md", "bundles.md"])
def test_python_examples_print_a_label(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder in ("my-bundle", "BUNDLE"):
        labels = write_bundle(tmp_path / folder).manifest.labels
    text = (README.parent / "docs" / name).read_text(encoding="utf-8")
    sensor = [(row / 25, [0.0, 0.0, 1.0]) for row in range(60)]
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {"sensor": sensor})
    assert set(capsys.readouterr().out.split()) & set(labels)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = README.read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_table_of_times_has_the_benchmarks_cells(tmp_path):
    page = (README.parent / "docs/scale.md").read_text(encoding="utf-8")
    marks = everything.table({name: dict.fromkeys(step.cases, "x") for name, step in STEPS.items()}, list(CASES))
    assert marks in re.sub(r"(?<=\| )([\d.*]+ / \d+|not run)(?= \|)", "x", page)
    (copy := tmp_path / "scale.md").write_text(page, encoding="utf-8")
    everything.write_into(copy, marks)
    written = copy.read_text(encoding="utf-8")
    assert marks in written and written.count("\n") == page.count("\n")
