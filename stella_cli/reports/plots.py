"""Drawing for the HTML page: one style, and the plots that several reports share."""

import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import offset_copy

from stella_cli.progress import printable
from stella_cli.reports.page import Figure

COLOURS = ("#2f6fb7", "#2a9d78", "#8b5fbf", "#c2495d", "#5b6675", "#b59a1c")
ACCENT, FAINT = "#e8820c", "#b9c2ce"
_LONGEST_TICK = 32
_MOST_NUMBERED = 20
_AXIS_NAME = 0.2  # inches from the figure's edge
_FONT_PT, _LARGEST_GRID = 9, 9.5  # the latter in inches
LEGEND_KEY = 0.6  # inches, before a legend's text
_STYLE: dict = {
    **{"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "stella", "font.size": _FONT_PT},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": FAINT, "axes.axisbelow": True},
    **{"axes.grid": True, "grid.color": "#edf0f4", "legend.frameon": False, "axes.titley": 1},
}


class Margins(NamedTuple):
    """Inches around the axes. The defaults hold numbers and the axes' names.

    They are stated because Matplotlib's layout engines take twice as long as the drawing itself.
    """

    left: float = 0.8
    right: float = 0.2
    bottom: float = 0.5
    top: float = 0.1


def plot(
    caption: str,
    draw: Callable[[Axes], object],
    *,
    height: float = 3.2,
    wide: bool = False,
    margins: Margins = Margins(),  # noqa: B008
) -> Figure:
    """`height` is in inches. Text stays text, so the reader's browser finds a font for any script."""
    width, (left, right, bottom, top) = 11 if wide else 5.4, margins
    inner_width, inner_height = max(2.5, width - left - right), max(0.2, height - bottom - top)
    width, height = left + inner_width + right, bottom + inner_height + top
    with _style():
        figure = matplotlib.figure.Figure((width, height))
        draw(figure.add_axes((left / width, bottom / height, inner_width / width, inner_height / height)))
        for axes in figure.axes:
            up = _AXIS_NAME if axes.yaxis.get_label_position() == "left" else width - _AXIS_NAME
            axes.xaxis.set_label_coords((left + inner_width / 2) / width, _AXIS_NAME / height, figure.transFigure)
            axes.yaxis.set_label_coords(up / width, (bottom + inner_height / 2) / height, figure.transFigure)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Figure(caption, svg.getvalue(), wide)


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def room_for(texts: Iterable[str], size: float = _FONT_PT) -> float:
    """Inches that hold the widest, with a gap on either side."""
    with _style():
        font = FontProperties(size=size)
        points = (text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] for text in texts)
        return 0.2 + 1.05 * max(points, default=0) / 72  # the reader's font may be wider


def name_rows(axes: Axes, names: Sequence[str], size: float = _FONT_PT) -> None:
    """At 0, 1, 2 and so on, from the top. Texts cost a third of what ticks do."""
    axes.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
    beside = offset_copy(axes.get_yaxis_transform(), axes.get_figure(root=True), x=-0.07)
    for place, name in enumerate(names):
        axes.text(0, place, name, ha="right", va="center", size=size, transform=beside)


def _name_columns(axes: Axes, names: Sequence[str], size: float, slant: float) -> None:
    axes.set(xticks=[], xlim=(-0.5, len(names) - 0.5))
    below = offset_copy(axes.get_xaxis_transform(), axes.get_figure(root=True), y=-0.08)
    for place, name in enumerate(names):
        axes.text(
            place, 0, name, ha="right", va="center", size=size, rotation=slant, rotation_mode="anchor", transform=below
        )


def ticks(names: Sequence[object], longest: int = _LONGEST_TICK) -> list[str]:
    texts = (printable(name).replace("\n", " ") for name in names)
    return [text if len(text) <= longest else text[: longest - 1] + "…" for text in texts]


def heat_map(
    caption: str,
    values: Sequence[Sequence[float]],
    rows: Sequence[str],
    columns: Sequence[str],
    *,
    axes_names: tuple[str, str] = ("", ""),
    number: str = "{:g}",
    by_row: bool = False,
) -> Figure:
    """`by_row` shades each cell by its share of its row, as a confusion matrix needs. Zeros are left blank."""
    cells = np.asarray(values, dtype=float)
    shade = cells / np.maximum(cells.sum(1, keepdims=True) if by_row else np.nanmax(cells), 1e-12)
    rows, columns = ticks(rows), ticks(columns)
    numbered, side = len(rows) <= _MOST_NUMBERED, min(_LARGEST_GRID, 1.1 + 0.26 * len(rows))
    size, slant = min(_FONT_PT, 0.85 * 72 * side / len(rows)), 40 if numbered else 90

    def draw(axes: Axes) -> None:
        axes.imshow(shade, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        axes.set(ylabel=axes_names[0], xlabel=axes_names[1])
        name_rows(axes, rows, size)
        _name_columns(axes, columns, size, slant)
        for row, column in np.argwhere(np.nan_to_num(cells) != 0) if numbered else ():
            colour = "white" if shade[row, column] > 0.55 else "black"
            text = number.format(cells[row, column])
            axes.text(column, row, text, ha="center", va="center", color=colour, size=8)

    named, room = _AXIS_NAME * any(axes_names), room_for({*rows, *columns}, size)
    margins = Margins(left=named + room, bottom=named + 0.1 + room * math.sin(math.radians(slant)))
    return plot(caption, draw, height=margins.bottom + side + margins.top, wide=len(columns) > 12, margins=margins)


def bars(caption: str, values: dict[str, float], axis_name: str) -> Figure:
    """Of scores between 0 and 1."""
    names = ticks(list(values))

    def draw(axes: Axes) -> None:
        drawn = axes.barh(range(len(values)), list(values.values()), 0.6, color=COLOURS[0])
        axes.bar_label(drawn, fmt="{:.3f}", padding=3)
        axes.set(xlabel=axis_name, xlim=(0, 1.1))
        name_rows(axes, names)

    return plot(caption, draw, height=min(30, 0.7 + 0.3 * len(values)), margins=Margins(left=room_for(names)))
