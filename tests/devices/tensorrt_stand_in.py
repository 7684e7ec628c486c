"""The names that each major version of TensorRT has, around ONNX Runtime. Its "GPU memory" is ordinary memory."""

import ctypes
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime

DataType = IntEnum("DataType", "FLOAT HALF")
LayerType = IntEnum("LayerType", "REDUCE IDENTITY MATRIX_MULTIPLY DEQUANTIZE")
TensorIOMode = IntEnum("TensorIOMode", "INPUT OUTPUT")

# The driver calls with the signatures of cuda.h, so that ctypes passes real pointers and sizes.
DRIVER = """
#include <stdlib.h>
#include <string.h>
typedef unsigned long long CUdeviceptr;
#define STREAM ((void *)0x123456789abc)
int cuInit(unsigned flags) { return getenv("NO_GPU") ? 100 : 0; }
int cuGetErrorName(int error, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = 0; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strncpy(name, "Stand-in", length); return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = STREAM; return 0; }
int cuCtxSetCurrent(void *context) { return context != STREAM; }
int cuStreamCreate(void **stream, unsigned flags) { *stream = STREAM; return 0; }
int cuStreamSynchronize(void *stream) { return stream != STREAM; }
int cuStreamDestroy_v2(void *stream) { return stream != STREAM; }
int cuMemAlloc_v2(CUdeviceptr *address, size_t size) { *address = (CUdeviceptr)malloc(size); return 0; }
int cuMemFree_v2(CUdeviceptr address) { free((void *)address); return 0; }
int cuMemcpyHtoDAsync_v2(CUdeviceptr to, void *from, size_t n, void *s)
    { memcpy((void *)to, from, n); return s != STREAM; }
int cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t n, void *s)
    { memcpy(to, (void *)from, n); return s != STREAM; }
"""


class Layer:
    num_inputs = num_outputs = 1
    precision = None

    def __init__(self, kind, given, made):
        self.type = LayerType[kind]
        self.get_input = lambda _: SimpleNamespace(dtype=DataType[given])
        self.get_output = lambda _: SimpleNamespace(dtype=DataType[made])

    def set_output_type(self, index, dtype):
        self.output_type = dtype


class Engine:
    def __init__(self, plan):
        self.session = onnxruntime.InferenceSession(bytes(plan))
        self.shapes = {tensor.name: tensor.shape for tensor in self.session.get_inputs() + self.session.get_outputs()}
        self.num_io_tensors, self.memory = len(self.shapes), {}
        self.get_tensor_name, self.get_tensor_shape = list(self.shapes).__getitem__, self.shapes.get
        self.get_tensor_dtype = lambda _: DataType.FLOAT
        self.get_tensor_mode = lambda name: TensorIOMode.INPUT if name == "window" else TensorIOMode.OUTPUT
        self.create_execution_context = lambda: self

    def set_tensor_address(self, name, memory):
        self.memory[name] = np.ctypeslib.as_array(
            ctypes.cast(memory, ctypes.POINTER(ctypes.c_float)), self.shapes[name]
        )

    def execute_async_v3(self, stream_handle):
        outputs = self.session.run(["scores", "embedding"], {"window": self.memory["window"]})
        self.memory["scores"][:], self.memory["embedding"][:] = outputs
        return stream_handle == 0x123456789ABC


def tensorrt(version, layers=()):
    """`.builds` lists the network flags and the builder flags of each build."""
    major, builds = int(version.split(".")[0]), []

    def create_network(flags):
        return SimpleNamespace(flags=flags, num_layers=len(layers), get_layer=layers.__getitem__)

    def create_builder_config():
        flags = set()
        return SimpleNamespace(flags=flags, set_flag=lambda flag: flags.add(flag.name))

    def build_serialized_network(network, config):
        builds.append((network.flags, config.flags))
        return network.plan

    def parser(network, logger):
        def parse_from_file(model):
            network.plan = Path(model).read_bytes()
            return network.plan != b"unreadable"

        error = SimpleNamespace(desc=lambda: "Plugin not found")
        return SimpleNamespace(parse_from_file=parse_from_file, num_errors=1, get_error=lambda _: error)

    steps = {step.__name__: step for step in (create_network, create_builder_config, build_serialized_network)}
    network_flags = {"EXPLICIT_BATCH": 0} if major < 11 else {}
    network_flags |= {"STRONGLY_TYPED": 1} if major >= 10 else {}
    return SimpleNamespace(
        __version__=version,
        builds=builds,
        **{kind.__name__: kind for kind in (DataType, LayerType, TensorIOMode)},
        ILogger=type("ILogger", (), {}),
        BuilderFlag=IntEnum("BuilderFlag", "FP16 INT8 PREFER_PRECISION_CONSTRAINTS" if major < 11 else "TF32"),
        NetworkDefinitionCreationFlag=IntEnum("NetworkDefinitionCreationFlag", network_flags),
        Builder=lambda logger: SimpleNamespace(**steps),
        OnnxParser=parser,
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda plan: Engine(plan) if plan else None),
    )
