"""An analysis on the HTML page, with its pictures."""

import itertools
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from stella_cli.reports import analysis_text as text
from stella_cli.reports.page import Block, Figure, Section, Table
from stella_cli.reports.plots import COLOURS, LEGEND_KEY, Margins, heat_map, plot, room_for, ticks

_MOST_PAIRS = 30
_MOST_SCENARIOS = 12
_MARKERS = "o^sDvP*X<>"


def section(result: dict[str, Any]) -> Section:
    blocks: list[Block] = [text.summary(result), *result["advice"], _separability(result) + _maps(result)]
    for grid in text.grids(result, _MOST_PAIRS):
        blocks += [grid.title, Table(grid.header, grid.rows)]
    return Section(text.title(result), blocks + _transitions(result))


def _separability(result: dict[str, Any]) -> list[Figure]:
    labels = result["labels"]

    def between_pairs(key: str) -> list[list[float]]:
        cells = np.zeros((len(labels), len(labels)))
        for pair in result["pairs"]:
            a, b = map(labels.index, pair["labels"])
            cells[a, b] = cells[b, a] = max(pair[key] or 0, 0)
        return cells.tolist()

    figures = [
        heat_map(f"{name} (measured); the lighter, the more alike", between_pairs(key), labels, labels, number=number)
        for key, name, number in (
            ("bhattacharyya", "Bhattacharyya distance between samples", "{:.1f}"),
            ("mmd2", "MMD² between windows", "{:.2f}"),
        )
    ]
    for key, caption in (("ceiling", "KNN-5, on held-out folds"), ("model", "The model, on validation windows")):
        if result[key]:
            confusion = result[key]["confusion"]
            figures.append(heat_map(caption, confusion, labels, labels, axes_names=("true", "predicted"), by_row=True))
    return figures


def _maps(result: dict[str, Any]) -> list[Figure]:
    tsne = result["tsne"]
    of = "the model's embeddings of validation windows" if result["model"] else "window statistics"
    colourings = {"class": [result["labels"][label] for label in tsne["labels"]], "scenario": tsne["scenarios"]}
    return [
        _scatter(f"t-SNE of {of}, by {kind}. Only nearness has meaning", np.array(tsne["points"]), np.array(names))
        for kind, names in colourings.items()
        if len(set(names)) > 1 and tsne["points"]
    ]


def _scatter(caption: str, points: np.ndarray, names: np.ndarray) -> Figure:
    groups, (x, y) = np.unique(names).tolist(), points.T
    colours = COLOURS if len(groups) <= len(COLOURS) else colormaps["tab10"](range(10)).tolist()
    legend, legend_columns = ticks(groups), len(groups) // 26 + 1

    def draw(axes: Axes) -> None:
        styles = itertools.cycle(itertools.product(_MARKERS, colours))
        drawn = [
            axes.scatter(
                x[names == name], y[names == name], s=12, color=colour, marker=marker, alpha=0.75, linewidths=0
            )
            for name, (marker, colour) in zip(groups, styles, strict=False)
        ]
        axes.set(xticks=[], yticks=[])
        axes.legend(drawn, legend, loc="center left", bbox_to_anchor=(1, 0.5), ncols=legend_columns)

    margins = Margins(left=0.1, bottom=0.1, right=legend_columns * (LEGEND_KEY + room_for(legend)))
    return plot(caption, draw, height=5.5, wide=True, margins=margins)


def _transitions(result: dict[str, Any]) -> list[Block]:
    found, labels = result["transitions"], result["labels"]
    if not found["overall"]["changes"]:
        return ["No recording changes its label, so there are no transitions to show."]
    scenarios = sorted(found["per_scenario"].items(), key=lambda item: -item[1]["steps"])[:_MOST_SCENARIOS]
    figures = [
        heat_map(
            f"What follows what, {where} ({matrix['steps']:,} steps)",
            matrix["probabilities"],
            labels,
            labels,
            axes_names=("this window", "the next labelled window"),
            number="{:.2f}",
            by_row=True,
        )
        for where, matrix in [("overall", found["overall"]), *((f"in {name}", own) for name, own in scenarios)]
        if matrix["steps"]
    ]
    return [figures]
