"""What each Linear layer is fed on training windows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from stella_cli.data.windows import Windows

WINDOWS = 128
BATCH = 32
_MANY_ROWS = 8  # with fewer, there are too few samples for a covariance, and plain rounding keeps accuracy


@dataclass(frozen=True)
class Inputs:
    mean: np.ndarray  # [rows, channels], over windows
    covariance: Tensor | None = None  # [channels, channels], about each row's own mean; for an LLM with many rows


def calibration_windows(train: Windows, count: int = WINDOWS) -> Tensor:
    """Training windows, with the labels as evenly present as they can be."""
    order = np.random.default_rng(0).permutation(len(train))
    by_label = order[np.argsort(train.labels[order], kind="stable")]
    rank = np.arange(len(train)) - np.searchsorted(train.labels[by_label], train.labels[by_label])
    return torch.from_numpy(train.take(by_label[np.argsort(rank, kind="stable")[:count]]))


@contextmanager
def watching(layers: dict[str, nn.Linear], see: Callable[[str, Tensor, Tensor], Tensor | None]) -> Iterator[None]:
    """Call `see(name, input, output)` at each layer. What it returns, if anything, replaces the output."""
    hooks = [
        layer.register_forward_hook(lambda _, inputs, output, name=name: see(name, inputs[0], output))
        for name, layer in layers.items()
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


@torch.inference_mode()
def observe(model: nn.Module, layers: dict[str, nn.Linear], windows: Tensor, covariances: bool) -> dict[str, Inputs]:
    sums: dict[str, Tensor] = {}
    scatters: dict[str, Tensor] = {}
    for batch in windows.split(BATCH):

        def see(name: str, x: Tensor, _: Tensor, size: int = len(batch)) -> None:
            x = x.reshape(size, -1, x.shape[-1])
            sums[name] = sums.get(name, 0) + x.sum(0)
            if covariances and name.startswith("llm.") and x.shape[1] >= _MANY_ROWS:
                about_mean = (x - x.mean(0)).flatten(0, 1)
                scatters[name] = scatters.get(name, 0) + about_mean.T @ about_mean

        with watching(layers, see):
            model(batch)
    return {name: Inputs((total / len(windows)).numpy(), scatters.get(name)) for name, total in sums.items()}
