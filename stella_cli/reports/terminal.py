"""Tables and lines for the terminal. Users' text is never read as markup or control codes."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stella_cli.progress import printable

_UNWRAPPED = 1000


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED  # a pipe gets whole lines
    return console


def line(text: object = "", style: str = "") -> None:
    _console().print(Text(printable(text), style=style), soft_wrap=True)


def facts(title: str, rows: dict[str, object]) -> None:
    """A heading, then one `name  value` line per fact; facts that are None are left out."""
    line(title, "bold")
    width = max(map(len, rows), default=0)
    for name, value in rows.items():
        if value is not None:
            line(f"  {name:<{width}}  {value}")


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in header:
        grid.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable("" if cell is None else cell)) for cell in row))
    line(f"\n{title}", "bold")
    _console().print(grid)


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f} MB"
