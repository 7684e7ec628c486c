"""A report is a list of sections. It is written as one HTML file that needs no network, or as Markdown."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stella_cli.progress import printable
from stella_cli.workspace import replacing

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


def html(title: str, sections: Sequence[Section]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        finalize=lambda value: printable("" if value is None else value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("page.html").render(title=title, sections=sections)


def markdown(title: str, sections: Sequence[Section]) -> str:
    """Figures are left out; a section that holds nothing else goes with them."""
    parts = [f"# {_plain(title)}"]
    for section in sections:
        if blocks := [text for block in section.blocks if (text := _markdown_block(block))]:
            parts += [f"## {_plain(section.title)}", *blocks]
    return "\n\n".join(parts) + "\n"


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    write_text(path, html(title, sections))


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
