"""Drawing for the HTML page: one style, and the plots that several reports share."""

import io
import warnings
from collections.abc import Callable, Sequence

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes

from stella_cli.progress import printable
from stella_cli.reports.page import Figure

COLOURS = ("#2f6fb7", "#2a9d78", "#8b5fbf", "#c2495d", "#5b6675", "#b59a1c")
ACCENT, FAINT = "#e8820c", "#b9c2ce"
_LONGEST_TICK = 32
_MOST_NUMBERED = 20
_STYLE: dict = {
    **{"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "stella", "font.size": 9},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": FAINT, "axes.axisbelow": True},
    **{"axes.grid": True, "grid.color": "#edf0f4", "legend.frameon": False},
}


def plot(caption: str, draw: Callable[[Axes], object], *, height: float = 3.2, wide: bool = False) -> Figure:
    """`height` is in inches. Text stays text, so the reader's browser finds a font for any script."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = matplotlib.figure.Figure((11 if wide else 5.4, height), layout="constrained")
        draw(figure.subplots())
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Figure(caption, svg.getvalue(), wide)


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

    def draw(axes: Axes) -> None:
        axes.pcolormesh(shade, cmap="Blues", vmin=0, vmax=1, rasterized=len(rows) > _MOST_NUMBERED)
        axes.set(ylabel=axes_names[0], xlabel=axes_names[1], ylim=(len(rows), 0))
        axes.set_xticks(np.arange(len(columns)) + 0.5, ticks(columns), rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(np.arange(len(rows)) + 0.5, ticks(rows))
        axes.grid(False)
        for row, column in np.argwhere(np.nan_to_num(cells) != 0) if len(rows) <= _MOST_NUMBERED else ():
            colour = "white" if shade[row, column] > 0.55 else "black"
            text = number.format(cells[row, column])
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=8)

    return plot(caption, draw, height=min(30, 2.2 + 0.26 * len(rows)), wide=len(columns) > 12)


def bars(caption: str, values: dict[str, float], axis_name: str) -> Figure:
    """Of scores between 0 and 1."""

    def draw(axes: Axes) -> None:
        drawn = axes.barh(range(len(values)), list(values.values()), 0.6, color=COLOURS[0])
        axes.bar_label(drawn, fmt="{:.3f}", padding=3)
        axes.set_yticks(range(len(values)), ticks(list(values)))
        axes.set(xlabel=axis_name, xlim=(0, 1.1), ylim=(len(values) - 0.4, -0.6))

    return plot(caption, draw, height=min(30, 0.9 + 0.3 * len(values)))
