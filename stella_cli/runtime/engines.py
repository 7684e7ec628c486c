"""One small interface over every inference library, and its ONNX Runtime implementation."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import sys
from pathlib import Path
from typing import Any, Iterator, Protocol

import numpy as np

from .errors import InputError
from .facts import usable_cores

CPU = "CPUExecutionProvider"
TENSORRT = "TensorRT"  # its own Python API, not ONNX Runtime's provider of a similar name
STATE = "state"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


class Engine(Protocol):
    fixed_batch: int | None  # None when the graph takes any batch size
    state_shape: tuple[int, ...]  # of the `state` input without its batch axis; empty for a model with no memory
    runtime: str  # the library and its version
    threads: int | None  # None where the CPU does not do the work

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]: ...

    def close(self) -> None: ...


def open_engine(model_path: str | Path, provider: str = CPU, threads: int | None = None, **settings: Any) -> Engine:
    if provider == TENSORRT:
        from .tensorrt_engine import TensorRtEngine

        return TensorRtEngine(Path(model_path), require("tensorrt"))
    return OnnxRuntimeEngine(Path(model_path), provider, threads, **settings)


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise InputError(
            f"Python cannot load {module} on this device ({error}).", "`stella doctor` says how to install it."
        ) from error


def with_state(inputs: dict[str, np.ndarray], state_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """A model with memory that is given none starts from zeros."""
    if not state_shape or STATE in inputs:
        return inputs
    return {**inputs, STATE: np.zeros((len(inputs["window"]), *state_shape), np.float32)}


def default_threads() -> int:
    # Left alone, ONNX Runtime counts the host's cores even in a container that may use two of them.
    return min(usable_cores(), 4)


@contextlib.contextmanager
def _returning_freed_memory() -> Iterator[None]:
    """Loading repacks each weight and frees the original, which glibc would keep: 30 MB more for a 48 MB model."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(_M_MMAP_THRESHOLD, 128 << 10)
    try:
        yield
    finally:
        if mallopt:  # glibc no longer tunes these itself, so they get the values that its tuning ends at
            mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            mallopt(_M_TRIM_THRESHOLD, 64 << 20)


class OnnxRuntimeEngine:
    def __init__(
        self,
        model_path: Path,
        provider: str = CPU,
        threads: int | None = None,
        provider_options: dict[str, str] | None = None,
        trace_prefix: Path | None = None,
        optimize: bool = True,
    ) -> None:
        ort = require("onnxruntime")
        if provider not in ort.get_available_providers():
            raise InputError(
                f"This ONNX Runtime has no {provider}, only {', '.join(ort.get_available_providers())}.",
                "Choose another target, or install a build that has it; `stella doctor` says how.",
            )
        options = ort.SessionOptions()
        options.log_severity_level = 4  # failures come back as exceptions
        options.intra_op_num_threads = threads or default_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads that poll cost power
        options.add_session_config_entry("session.x64quantprecision", "1")  # Q/DQ products saturate without VNNI
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if trace_prefix:
            options.enable_profiling = True
            options.profile_file_prefix = str(trace_prefix)
        self._model_path = model_path
        self.runtime = f"ONNX Runtime {ort.__version__}"
        self.threads: int | None = options.intra_op_num_threads
        try:
            with _returning_freed_memory():
                self.session = ort.InferenceSession(str(model_path), options, [provider], [provider_options or {}])
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            raise InputError(
                f"{self.runtime} cannot load {model_path}: {error}",
                "If it is too new, upgrade ONNX Runtime, or build it for the --target that `stella targets probe` "
                "writes. If it is damaged, copy or build it again.",
            ) from error
        self.session.disable_fallback()
        if self.session.get_providers()[0] != provider:
            raise InputError(
                f"{provider} did not start, and ONNX Runtime fell back to the CPU.",
                "Check its driver and libraries with `stella doctor`.",
            )
        self._outputs = [output.name for output in self.session.get_outputs()]
        shapes = [tensor.shape for tensor in self.session.get_inputs()]
        self.state_shape = next((tuple(t.shape[1:]) for t in self.session.get_inputs() if t.name == STATE), ())
        self.fixed_batch = shapes[0][0] if shapes and shapes[0] and isinstance(shapes[0][0], int) else None

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        inputs = with_state(inputs, self.state_shape)
        try:
            return dict(zip(self._outputs, self.session.run(self._outputs, inputs)))
        except Exception as error:
            raise InputError(
                f"{self._model_path} failed to run: {error}", "Check that the input has the shape that the model takes."
            ) from error

    def close(self) -> None:
        self.session = None
