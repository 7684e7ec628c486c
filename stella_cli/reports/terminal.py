"""Tables and lines for the terminal. Users' text is never read as markup or control codes."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stella_cli.progress import printable

_UNWRAPPED = 1000
_MOST_WRAPPED_CELLS = 1000  # Rich takes a tenth of a second to fit so many to the terminal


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
    cells = [[printable("" if cell is None else cell) for cell in row] for row in (header, *rows)]
    line(f"\n{title}", "bold")
    if len(cells) * len(header) > _MOST_WRAPPED_CELLS:
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]
        print(lines[0], "-" * (sum(widths) + 2 * len(widths) - 2), *lines[1:], sep="\n")
        return
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in cells[0]:
        grid.add_column(Text(name), overflow="fold")
    for row in cells[1:]:
        grid.add_row(*map(Text, row))
    _console().print(grid)


def duration(seconds: float) -> str:
    size, unit = (1, "s") if seconds < 120 else (60, "min") if seconds < 7200 else (3600, "h")
    return f"{seconds / size:.{1 if seconds / size < 10 else 0}f} {unit}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e6:.2g} MB"
