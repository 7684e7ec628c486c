"""The command lines that the README and the manual tell a user to type."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
_CODE = re.compile(r"^```sh\n((?s:.*?))^```|^    (.*)", re.MULTILINE)
_COMMAND = re.compile(r"(?:^ *|\| |&& \.venv/bin/)stella ([a-z][^#\n]*)", re.MULTILINE)


def commands(page):
    """Each without its `stella`, in the page's order."""
    code = "\n".join(map("".join, _CODE.findall(page.read_text(encoding="utf-8").replace("\\\n", " "))))
    return [" ".join(line.split()) for line in _COMMAND.findall(code)]
