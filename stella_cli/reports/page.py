"""A report is a list of sections. It is written as one HTML file that needs no network, or as Markdown."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from stella_cli.progress import printable
from stella_cli.workspace import Workspace, key_of, replacing

Part = dict[str, str]  # some sections, as "html" and as "markdown"

_HERE = Path(__file__).parent
_MARKDOWN_SIGNS = re.compile(r"([\\`*_\[\]<>|&~#$!@]|:(?=//)|(?<=www)\.|^[-+=])")
_LIST_NUMBER = re.compile(r"^(\s*\d+)([.)])(?=\s|$)")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    marked: int | None = None  # the row to highlight


@dataclass(frozen=True)
class Figure:
    """Shown as an image, in which no text can act as markup."""

    caption: str
    svg: bytes
    wide: bool = False

    @property
    def uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


@dataclass(frozen=True)
class Tiles:
    """Headline figures: a name, a value and a small note each."""

    items: Sequence[tuple[str, str, str]]


Block = str | dict[str, object] | Table | Tiles | Figure | list[Figure]  # a str is a paragraph; a dict, named facts


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def part(sections: Sequence[Section]) -> Part:
    """Markdown leaves figures out; a section that holds nothing else goes with them."""
    paragraphs = []
    for section in sections:
        if blocks := [text for block in section.blocks if (text := _markdown_block(block))]:
            paragraphs += [f"## {_plain(section.title)}", *blocks]
    return {"html": _filled("sections.html", sections=sections), "markdown": "\n\n".join(paragraphs)}


def kept_part(workspace: Workspace, name: str, sections: Callable[[], Sequence[Section]]) -> Part:
    """Drawn once for each `name`, and again when the code that draws has changed."""
    code = sorted((path.name, path.stat().st_mtime_ns) for path in [*_HERE.glob("*.py"), *_HERE.glob("templates/*")])
    return workspace.remembered("cache/pages", key_of(name, code), lambda: part(sections()))


def html(title: str, parts: Sequence[Part]) -> str:
    head, end, tail = _filled("page.html", title=title).rpartition("</body>")
    return "".join([head, *(each["html"] for each in parts), end, tail])


def markdown(title: str, parts: Sequence[Part]) -> str:
    return "\n\n".join([f"# {_plain(title)}", *(each["markdown"] for each in parts)]) + "\n"


def _filled(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        finalize=lambda value: printable("" if value is None else value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template(template).render(values)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    write_text(path, html(title, [part(sections)]))


def _markdown_block(block: Block) -> str:
    if isinstance(block, str):
        return _plain(block)
    if isinstance(block, dict):
        return "\n".join(f"- **{_plain(name)}:** {_plain(value)}" for name, value in block.items() if value is not None)
    if isinstance(block, Table):
        header, *rows = ("| " + " | ".join(map(_plain, row)) + " |" for row in [block.header, *block.rows])
        return "\n".join([header, "|" + " --- |" * len(block.header), *rows])
    return ""


def _plain(text: object) -> str:
    line = printable("" if text is None else text).replace("\n", " ").strip()
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKDOWN_SIGNS.sub(r"\\\1", line))
