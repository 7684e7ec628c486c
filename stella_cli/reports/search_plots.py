"""The plots of a sweep or a recommendation."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from stella_cli.reports.page import Figure
from stella_cli.reports.plots import ACCENT, COLOURS, FAINT, LEGEND_KEY, Margins, name_rows, plot, room_for, ticks
from stella_cli.reports.wording import Document, heading, ranked
from stella_cli.runtime.integrity import Damaged
from stella_cli.search.space import SENSOR_KNOBS
from stella_cli.search.titles import knob_text
from stella_cli.workspace import read_json

_MOST_DISTRIBUTIONS = 14
_GOLDEN = 0.618  # its multiples scatter evenly


def pareto_plot(document: Document) -> Figure:
    rows = document["candidates"]
    titles = list(dict.fromkeys(row["model_title"] for row in rows))

    def draw(axes: Axes) -> None:
        front = sorted((row for row in rows if row["pareto"]), key=_ms)
        edge = [*map(_ms, front), max(map(_ms, rows))], [*map(_f1, front), max(map(_f1, front), default=np.nan)]
        axes.step(*edge, where="post", color=FAINT, linewidth=2, label="Pareto front", zorder=1)
        for number, title in enumerate(titles):
            own, colour = [row for row in rows if row["model_title"] == title], COLOURS[number % len(COLOURS)]
            x, y = np.array([*map(_ms, own)]), np.array([*map(_f1, own)])
            if own[0]["source"] == "estimated":
                low, high = ([row["latency_ms"][end] for row in own] for end in ("low", "high"))
                axes.hlines(y, low, high, colour, alpha=0.3)
            axes.scatter(x, y, 34, colour, label=title, edgecolors="white", linewidths=0.6, zorder=3)
        for row in (row for row in rows if row["id"] == document.get("id")):
            low, high = row["validation"]["interval"]
            axes.vlines(_ms(row), low, high, ACCENT, alpha=0.6, zorder=2)
            axes.scatter(_ms(row), _f1(row), 190, "none", edgecolors=ACCENT, linewidths=2, label="Chosen", zorder=4)
        if floor := document.get("limits", {}).get("min_f1"):
            axes.axhline(floor, color=COLOURS[3], linestyle="--", linewidth=1, label="--min-f1")
        axes.set(xscale="log", xlabel=f"Median latency, ms ({rows[0]['source']})", ylabel="Validation macro F1")
        _plain_log(axes.xaxis)
        _cap_at_one(axes)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    interval = " The upright line is the chosen point's 95% interval." if "id" in document else ""
    caption = f"Accuracy against latency; up and to the left is better.{interval}"
    margins = Margins(right=LEGEND_KEY + room_for([*titles, "Pareto front"]))
    return plot(caption, draw, height=3.4, wide=True, margins=margins)


def knob_plots(document: Document) -> list[Figure]:
    figures = (_knob_plot(document, name) for name in document["varied"])
    return [figure for figure in figures if figure]


def _knob_plot(document: Document, name: str) -> Figure | None:
    """A search stops most sensor settings after their first stage, so those knobs are drawn from the first stages."""
    early = name in SENSOR_KNOBS and document["kind"] != "sweep"
    by_value: dict[Any, list[Document]] = defaultdict(list)
    rows = document["first_stages" if early else "candidates"]
    if "knobs" in document and name != "model" and not early:  # or the cheapest family would hide the knob's effect
        rows = [row for row in rows if row["knobs"]["model"] == document["knobs"]["model"]]
    for row in rows:
        if row["knobs"][name] is not None or (name == "llm_depth" and row["tokens"]):
            by_value[row["knobs"][name]].append(row)
    if len(by_value) < 2:
        return None
    values = sorted(by_value, key=lambda value: (value is None, value))
    best = [max(by_value[value], key=_f1) for value in values]

    def draw(axes: Axes) -> None:
        places = np.arange(len(values))
        for place, value in enumerate(values):
            axes.scatter([place] * len(by_value[value]), [*map(_f1, by_value[value])], 14, FAINT)
        low, high = np.transpose([row["validation"]["interval"] for row in best])
        axes.vlines(places, low, high, COLOURS[0], alpha=0.4)
        axes.plot(places, [*map(_f1, best)], "o-", color=COLOURS[0])
        axes.set_xticks(places, ticks([knob_text(name, value) or "all" for value in values], 18))
        axes.set(xlim=(-0.5, len(values) - 0.5), title=heading(name))
        axes.set_ylabel("Validation macro F1", color=COLOURS[0])
        _cap_at_one(axes)
        if not early:
            right = axes.twinx()
            fastest = [min(map(_ms, by_value[value])) for value in values]
            right.plot(places, fastest, "s--", color=ACCENT, markersize=4, linewidth=1)
            right.set_ylabel(f"Fastest median, ms ({rows[0]['source']})", color=ACCENT)
            right.set_ylim(0, 1.15 * max(fastest))
            right.grid(False)

    what = "first stage" if early else "point"
    caption = f"The best {what} at each value, with its 95% interval; grey dots are the others."
    return plot(caption, draw, height=2.7, margins=Margins(right=0.2 if early else 0.8, bottom=0.3, top=0.3))


def latency_plot(document: Document) -> Figure:
    rows = sorted(ranked(document)[:_MOST_DISTRIBUTIONS], key=_ms)
    measured = rows[0]["source"] == "measured"
    names = ticks([row["title"] for row in rows], 80)

    def draw(axes: Axes) -> None:
        for place, row in enumerate(rows):
            colour = ACCENT if row["id"] == document.get("id") else COLOURS[0]
            if samples := _samples(row["record"], "back_to_back"):
                spread = 0.54 * (np.arange(len(samples)) * _GOLDEN % 1 - 0.5)
                axes.plot(samples, place + spread, ".", color=colour, alpha=0.35, markersize=4, markeredgewidth=0)
            elif not measured:
                axes.hlines(place, row["latency_ms"]["low"], row["latency_ms"]["high"], colour, linewidth=4, alpha=0.5)
            if row["id"] == document.get("id") and (paced := _samples(document.get("record"), "paced")):
                axes.scatter(paced, [place] * len(paced), 22, COLOURS[3], marker="x", label="At the stride")
                axes.legend(loc="upper right")
            axes.vlines(_ms(row), place - 0.38, place + 0.38, "black", linewidth=1)
        axes.set(xscale="log", xlabel="Latency, ms")
        name_rows(axes, names)
        _plain_log(axes.xaxis)

    caption = "Each dot is one measured prediction" if measured else "Each bar is an estimate's range"
    height, margins = 0.8 + 0.3 * len(rows), Margins(left=room_for(names))
    return plot(f"{caption}; the black line is the median.", draw, height=height, wide=True, margins=margins)


def _samples(record: str | None, phase: str) -> list[float]:
    """None from a measurement that is gone or damaged; its median is still drawn."""
    with suppress(Damaged):
        return (read_json(Path(record)).get(phase) or {}).get("samples_ms", [])[:300] if record else []
    return []


def _cap_at_one(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(low, min(high, 1 + 0.06 * (1 - low)))


def _plain_log(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 8 * low else tuple(range(1, 10))))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}" if value < 1000 else f"{value:.0f}"))
    axis.set_minor_locator(NullLocator())


def _ms(row: Document) -> float:
    return row["latency_ms"]["p50"]


def _f1(row: Document) -> float:
    return row["validation"]["macro_f1"]
