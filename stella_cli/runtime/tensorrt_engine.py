"""TensorRT 8.5 to 11 through its Python API. An engine suits one GPU and one version, so the device builds its own."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from . import store
from .cuda import Gpu
from .engines import STATE, with_state
from .errors import InputError
from .facts import cache_folder

OLDEST = (8, 5)  # the first with the name-based tensor API
CACHED_ENGINES = 8
_PLAN_FILE = "engine.plan"
# By name, since `tensorrt.nptype` in 8.5 fails on NumPy 1.24 and later.
_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BOOL": "bool"}
_PINNED_LAYERS = ("ELEMENTWISE", "UNARY", "REDUCE", "SOFTMAX", "MATRIX_MULTIPLY")


class TensorRtEngine:
    threads: int | None = None

    def __init__(self, model_path: Path, trt: Any) -> None:
        self._trt = trt
        self._version = tuple(int(number) for number in trt.__version__.split(".")[:2])
        if self._version < OLDEST:
            raise InputError(
                f"TensorRT {trt.__version__} is too old; stella needs 8.5 or later.", "On a Jetson, flash JetPack 5.1."
            )
        self._gpu = Gpu()
        self.runtime = f"TensorRT {trt.__version__} on {self._gpu.name}"
        self._logger = _logger(trt)
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._cached_engine(model_path)
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise self._failure("make a context", "Free some GPU memory, or choose a smaller scheme.")
        self._inputs: dict[str, tuple[np.ndarray, int]] = {}
        self._outputs: dict[str, tuple[np.ndarray, int]] = {}
        for name in map(self._engine.get_tensor_name, range(self._engine.num_io_tensors)):
            shape, dtype = tuple(self._engine.get_tensor_shape(name)), self._engine.get_tensor_dtype(name).name
            if any(size < 0 for size in shape):
                raise InputError(f"{name!r} has a free size.", "Export the model with static shapes.")
            array = np.empty(shape, _DTYPES.get(dtype, dtype.lower()))
            address = self._gpu.allocate(array.nbytes)
            self._context.set_tensor_address(name, address)
            is_input = self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            (self._inputs if is_input else self._outputs)[name] = array, address
        self.state_shape = self._inputs[STATE][0].shape[1:] if STATE in self._inputs else ()
        self.fixed_batch = next((len(array) for array, _ in self._inputs.values() if array.ndim), None)

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Copies to and from the GPU are part of a run, as they are for an application."""
        inputs = with_state(inputs, self.state_shape)
        for name, (array, address) in self._inputs.items():
            if inputs[name].shape != array.shape:
                raise InputError(f"{name!r} has the shape {inputs[name].shape}.", f"Give it as {array.shape}.")
            array[...] = inputs[name]
            self._gpu.upload(array, address)
        if not self._context.execute_async_v3(self._gpu.stream.value):
            raise self._failure("run the model", "Check the GPU's free memory.")
        outputs = {name: np.empty_like(array) for name, (array, _) in self._outputs.items()}
        for name, (_, address) in self._outputs.items():
            self._gpu.download(address, outputs[name])
        self._gpu.wait()
        return outputs

    def close(self) -> None:
        if self._context is not None:
            self._context = None
            self._engine = None
            self._gpu.close()

    def _cached_engine(self, model_path: Path) -> Any:
        # Weights may lie in a file beside the model, under a name that begins with the model's.
        files = sorted(path for path in model_path.parent.iterdir() if path.name.startswith(model_path.stem))
        key = " ".join([self.runtime, *(store.sha256(path) for path in files if path.is_file())])
        folder = cache_folder("engines") / hashlib.sha256(key.encode()).hexdigest()[:16]
        if (folder / _PLAN_FILE).is_file():
            engine = self._runtime.deserialize_cuda_engine((folder / _PLAN_FILE).read_bytes())
            if engine is not None:
                os.utime(folder)
                return engine
        plan = memoryview(self._build(model_path))
        store.keep_newest(folder.parent, CACHED_ENGINES - 1)
        with store.draft_in(folder.parent, plan.nbytes) as draft:
            store.write(draft / _PLAN_FILE, [plan])
            folder.mkdir(exist_ok=True)
            (draft / _PLAN_FILE).replace(folder / _PLAN_FILE)
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise self._failure("load the engine that it built", "Free some GPU memory, or choose a smaller scheme.")
        return engine

    def _build(self, model_path: Path) -> Any:
        trt, major = self._trt, self._version[0]
        builder = trt.Builder(self._logger)
        # From 10 on, precision comes from the file's own types: by request in 10, and always in 11.
        flag = "EXPLICIT_BATCH" if major < 10 else "STRONGLY_TYPED"
        network = builder.create_network(
            1 << int(getattr(trt.NetworkDefinitionCreationFlag, flag)) if major < 11 else 0
        )
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(str(model_path)):
            self._logger.errors += [parser.get_error(index).desc() for index in range(parser.num_errors)]
            raise self._failure(f"read {model_path.name}", "Build the bundle for this device, with --target.")
        config = builder.create_builder_config()
        if major < 10:
            _follow_file_precision(trt, network, config)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise self._failure("build an engine", "Free some memory on the device, or try another scheme.")
        return plan

    def _failure(self, action: str, next_step: str) -> InputError:
        return InputError("\n".join([f"{self.runtime} could not {action}.", *self._logger.errors[-3:]]), next_step)


def _logger(trt: Any) -> Any:
    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(message)

    return Logger()


def _follow_file_precision(trt: Any, network: Any, config: Any) -> None:
    """Before 10, fp16 is one switch for every layer, and a norm's statistics overflow in it unless they are pinned."""
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    if any(layer.type == trt.LayerType.DEQUANTIZE for layer in layers):
        config.set_flag(trt.BuilderFlag.INT8)
    if not any(layer.get_output(0).dtype == trt.DataType.HALF for layer in layers if layer.num_outputs):
        return
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    for layer in layers:
        if layer.type.name in _PINNED_LAYERS:
            tensors = [*map(layer.get_input, range(layer.num_inputs)), layer.get_output(0)]
            if all(tensor.dtype == trt.DataType.FLOAT for tensor in tensors):
                layer.precision = trt.DataType.FLOAT
                layer.set_output_type(0, trt.DataType.FLOAT)
