"""The live view of a replay, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from stella_cli.progress import printable, stderr
from stella_cli.runtime.decisions import UNKNOWN, Prediction

_BAR = 30


def view(prediction: Prediction, duty_cycle: float) -> Table:
    grid = Table.grid(padding=(0, 2))
    style = "yellow" if prediction.label == UNKNOWN else "bold green"
    grid.add_row(f"at {prediction.end_s:.1f} s", Text(printable(prediction.label), style))
    if prediction.scenario:
        grid.add_row("scenario", Text(printable(prediction.scenario)))
    grid.add_row("confidence", ProgressBar(1, prediction.confidence, _BAR), f"{prediction.confidence:.0%}")
    grid.add_row("duty cycle", ProgressBar(1, min(duty_cycle, 1), _BAR), f"{duty_cycle:.2%} (measured)")
    return grid


@contextmanager
def live_view() -> Iterator[Callable[[Prediction, float], None]]:
    """Rows that are written to a terminal meanwhile scroll above it."""
    with Live(
        Text("Waiting for the first window..."), console=stderr, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    ) as live:
        yield lambda prediction, duty_cycle: live.update(view(prediction, duty_cycle), refresh=True)
