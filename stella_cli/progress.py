"""Notes and progress bars on standard error. The library is silent until the command line calls `show`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from stella_cli.runtime.errors import printable

log = logging.getLogger("stella")
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeElapsedColumn(),
    TextColumn("{task.fields[note]}", markup=False),
    console=stderr,
    transient=True,
    redirect_stdout=False,
    refresh_per_second=2,
)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        stderr.print(
            ("Warning: " if warning else "") + printable(record.getMessage()), style="yellow" if warning else ""
        )


def show() -> None:
    log.setLevel(logging.INFO)
    log.handlers = [_ConsoleHandler()]
    log.propagate = False


@contextmanager
def paused() -> Iterator[None]:
    """Leave the terminal to something else, such as ssh's question or a download's own bars."""
    showing = _bars.live.is_started
    if showing:
        _bars.stop()
    try:
        yield
    finally:
        if showing:
            _bars.start()


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar while the block runs. Yields `update(completed, note="")`."""
    if not (log.isEnabledFor(logging.INFO) and stderr.is_terminal):
        log.info("%s...", description)
        yield lambda completed, note="": None
        return
    bar = _bars.add_task(printable(description), total=total, note="")
    _bars.start()
    try:
        yield lambda completed, note="": _bars.update(bar, completed=completed, note=note)
    finally:
        _bars.remove_task(bar)
        if not _bars.tasks:
            _bars.stop()
