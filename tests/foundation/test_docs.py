"""What the manual tells a user to type must be something that stella accepts."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

from stella_cli.commands.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"(?:^ *|\| |&& \.venv/bin/)stella ([a-z][^#|>&\n]*)", re.MULTILINE)


def documented_commands():
    for page in PAGES:
        text = page.read_text(encoding="utf-8").replace("\\\n", " ")
        code = "\n".join(
            re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
            + re.findall(r"^    .*", text, re.MULTILINE)
        )
        yield from (f"{page.name}: {line.strip()}" for line in COMMAND.findall(code))


@pytest.mark.parametrize("line", sorted(set(documented_commands())))
def test_a_documented_command_parses(line):
    command, words = typer.main.get_command(app), shlex.split(line.partition(": ")[2])
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    assert command.name != "stella"
    assert command.make_context(command.name, words).args == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
