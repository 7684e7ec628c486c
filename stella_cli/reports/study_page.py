"""A study's plot: action F1 against model size, or against scenario F1."""

from typing import Any

from matplotlib.axes import Axes

from stella_cli.progress import log
from stella_cli.reports.page import Section, write_page
from stella_cli.reports.plots import COLOURS, FAINT, plot, ticks
from stella_cli.workspace import Workspace, key_of


def front(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The points that no other beats on both coordinates, where higher is better."""
    return sorted(p for p in points if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points))


def write_study_page(workspace: Workspace, result: dict[str, Any], against: str) -> dict[str, str]:
    """`{"page": path}`, or nothing where the data cannot give the plot."""
    by_size, points = against == "size", {}
    for row in result["variants"]:
        x = row.get("runs", [{}])[0].get("parameters") if by_size else row.get("scenario", {}).get("macro_f1")
        if x is not None:
            points[row["title"]] = (x / 1e6 if by_size else x, row["test"]["macro_f1"])
    if not points:
        log.warning("There is no plot, since no variant has a %s.", "size" if by_size else "scenario score")
        return {}

    def draw(axes: Axes) -> None:
        sign = -1 if by_size else 1
        best = front([(sign * x, y) for x, y in points.values()])
        axes.plot([sign * x for x, _ in best], [y for _, y in best], color=FAINT, linewidth=2, label="Pareto front")
        axes.scatter(*zip(*points.values(), strict=True), color=COLOURS[0], zorder=3)
        for name, point in zip(ticks(list(points), 40), points.values(), strict=True):
            axes.annotate(name, point, xytext=(5, 4), textcoords="offset points")
        axes.set(xlabel="Parameters, millions" if by_size else "Scenario macro F1", ylabel="Action macro F1")
        axes.margins(0.15)
        axes.legend()

    title = f"Study {result['study']} on {result['profile']}"
    path = workspace.folder("studies") / f"{key_of(title, points)}.html"
    figure = plot("Measured on test subjects; the mean over folds and seeds.", draw, height=4.5, wide=True)
    write_page(path, title, [Section("F1 against size" if by_size else "Actions against scenarios", [figure])])
    return {"page": str(path)}
