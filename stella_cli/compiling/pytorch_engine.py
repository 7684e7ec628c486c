"""A bundle's model in PyTorch, behind the runtime's engine interface. On a GPU a prediction is one CUDA graph."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stella_cli.artifacts import RUNS
from stella_cli.compiling.untrained import model_of
from stella_cli.models.classifier import Classifier
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.engines import default_threads
from stella_cli.runtime.errors import InputError
from stella_cli.training.inference import load_model
from stella_cli.training.runs import Run

_WARM_UPS = 3  # cuBLAS and cuDNN must have chosen kernels and workspaces before a capture
_TIMES_KEPT = 200


def open_bundle(model_path: Path, provider_options: dict[str, str], threads: int | None, **_: Any) -> "PyTorchEngine":
    """Stands in for `open_engine` in the process that times a model."""
    bundle = Bundle.open(model_path.parent)
    manifest, device = bundle.manifest, torch.device(provider_options["device"])
    torch.set_num_threads(threads or default_threads())
    if manifest.model.get("random_weights"):
        model = model_of(bundle)
    else:
        model = load_model(Run.open(Path(provider_options["workspace"], RUNS, manifest.run)))
    try:
        return PyTorchEngine(
            model, (len(manifest.channels), manifest.window_samples), device, manifest.scheme == "fp16"
        )
    except torch.OutOfMemoryError as error:
        raise InputError(f"The model does not fit in {device}'s memory.", "Free some, or use fp16.") from error


def narrow_to_half(model: Classifier) -> None:
    """The LLM and its vocabulary, whose weights are the cost. In the small tower, casts would only add kernels.

    PyTorch's norms and softmaxes accumulate in float32 whatever they are given.
    """
    for path, module in model.named_modules():
        if path in ("llm", "head.vocabulary"):
            module.half()
            module.register_forward_pre_hook(lambda _, inputs: tuple(x if x is None else x.half() for x in inputs))


class PyTorchEngine:
    """Every run reads and writes the same buffers, as a CUDA graph requires, and includes the copies to and fro."""

    fixed_batch: int | None = 1

    def __init__(self, model: Classifier, window_shape: tuple[int, int], device: torch.device, half: bool) -> None:
        on_gpu = device.type == "cuda"
        if on_gpu:
            torch.cuda.set_device(device.index or 0)
        if half:
            narrow_to_half(model.eval())
        self._model, self._device = model.eval().to(device), device
        self.state_shape = model.state_shape
        shapes: dict[str, tuple[int, ...]] = {"window": window_shape} | (
            {"state": model.state_shape} if model.state_shape else {}
        )
        self._inputs = {name: torch.zeros(1, *shape, pin_memory=on_gpu) for name, shape in shapes.items()}
        self._outputs = {
            name: torch.zeros(value.shape, pin_memory=on_gpu)
            for name, value in zip(model.outputs, self._predict(), strict=True)
        }
        self.device_ms: deque[float] = deque(maxlen=_TIMES_KEPT)  # of the latest runs, between CUDA events
        self._launch = self._captured() if on_gpu else self.step
        self.threads = None if on_gpu else torch.get_num_threads()
        self.runtime = f"PyTorch {torch.__version__}" + (f" on {torch.cuda.get_device_name()}" if on_gpu else "")

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        for name, buffer in self._inputs.items():
            buffer.numpy()[...] = inputs.get(name, 0)  # a missing state is empty
        self._launch()
        return {name: value.numpy().copy() for name, value in self._outputs.items()}

    def close(self) -> None:
        self._launch = self.step  # frees the graph

    def step(self) -> None:
        """All that a CUDA graph holds. Nothing here may wait for the GPU."""
        for buffer, value in zip(self._outputs.values(), self._predict(), strict=True):
            buffer.copy_(value, non_blocking=True)

    @torch.no_grad()
    def _predict(self) -> tuple[Tensor, ...]:
        return self._model(*(buffer.to(self._device, non_blocking=True) for buffer in self._inputs.values()))

    def _captured(self) -> Callable[[], None]:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                self.step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

        def replay() -> None:
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            self.device_ms.append(start.elapsed_time(end))

        return replay
