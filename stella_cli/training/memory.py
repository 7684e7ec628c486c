"""Running a model over labelled windows; one with memory exactly as a live stream would. Loads without torch."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from stella_cli import progress
from stella_cli.data.windows import Windows

Step = Callable[[dict[str, np.ndarray]], Mapping[str, np.ndarray]]


def chains(windows: Windows, history: int) -> list[np.ndarray]:
    """First rows of back-to-back windows that cover every given window and up to `history` before it."""
    assert windows.context is not None
    length, first = windows.length, windows.context.first
    earliest = windows.starts - length * np.minimum(history, (windows.starts - first) // length)
    order = np.lexsort((windows.starts, windows.starts % length, first))
    starts, earliest = windows.starts[order], earliest[order]
    begins = np.flatnonzero(
        np.r_[
            True, (np.diff(first[order]) != 0) | (np.diff(starts) % length != 0) | (earliest[1:] > starts[:-1] + length)
        ]
    )
    ends = np.r_[begins[1:], len(order)] - 1
    return [np.arange(earliest[begin], starts[end] + 1, length) for begin, end in zip(begins, ends, strict=True)]


def run_in_order(
    step: Step, windows: Windows, state_shape: tuple[int, ...], output: str, batch: int, title: str
) -> np.ndarray:
    """One output for each window. With memory its past runs first: the remembered windows, and those that they were
    centred on."""
    if not state_shape:
        return _each_alone(step, windows, output, batch, title)
    runs = sorted(chains(windows, 2 * state_shape[0]), key=len, reverse=True)
    seen, results, done = [], [], 0
    with progress.task(title, sum(map(len, runs))) as update:
        for first in range(0, len(runs), batch):
            for starts, result in _side_by_side(step, windows, runs[first : first + batch], state_shape, output):
                seen.append(starts)
                results.append(result)
                update(done := done + len(starts))
    order = np.argsort(ran := np.concatenate(seen))
    return np.concatenate(results)[order[np.searchsorted(ran[order], windows.starts)]]


def _each_alone(step: Step, windows: Windows, output: str, batch: int, title: str) -> np.ndarray:
    parts = []
    with progress.task(title, len(windows)) as update:
        for start in range(0, len(windows), batch):
            parts.append(step({"window": windows.take(slice(start, start + batch))})[output])
            update(start + len(parts[-1]))
    return np.concatenate(parts)


def _side_by_side(
    step: Step, windows: Windows, runs: list[np.ndarray], state_shape: tuple[int, ...], output: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    state = np.zeros((len(runs), *state_shape), np.float32)
    for index in range(len(runs[0])):
        starts = np.array([run[index] for run in runs if index < len(run)])
        outputs = step({"window": windows.at(starts), "state": state[: len(starts)]})
        state = outputs["next_state"]
        yield starts, outputs[output]
