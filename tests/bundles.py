"""Small but real bundles, for tests that need no training."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stella_cli.runtime.bundle import MODEL_FILE, Bundle, Manifest
from stella_cli.runtime.engines import open_engine
from stella_cli.workspace import file_sha256


def tiny_model(channels, samples, labels, *, batch="batch", width=8, seed=0):
    """A convolution, pooling and two dense layers. Opset 16 and IR 8, so that old runtimes load it too."""
    random = np.random.default_rng(seed)
    shapes = {"filters": (width, channels, 3), "mix": (width, width), "rows": (width, labels)}
    nodes = [
        helper.make_node("Conv", ["window", "filters"], ["filtered"], "tower/conv", pads=[1, 1]),
        helper.make_node("Relu", ["filtered"], ["active"], "tower/relu"),
        helper.make_node("ReduceMean", ["active"], ["embedding"], "tower/pool", axes=[2], keepdims=0),
        helper.make_node("MatMul", ["embedding", "mix"], ["hidden"], "llm/mix"),
        helper.make_node("MatMul", ["hidden", "rows"], ["scores"], "head/rows"),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("window", TensorProto.FLOAT, [batch, channels, samples])],
        [
            helper.make_tensor_value_info("scores", TensorProto.FLOAT, [batch, labels]),
            helper.make_tensor_value_info("embedding", TensorProto.FLOAT, [batch, width]),
        ],
        [
            numpy_helper.from_array((random.normal(size=shape) / width**0.5).astype(np.float32), name)
            for name, shape in shapes.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)


def write_bundle(
    folder,
    *,
    labels=("sit", "walk", "run"),
    channels=("acc_x", "acc_y", "acc_z"),
    window_samples=50,
    batch="batch",
    width=8,
    seed=0,
    model=None,
    **manifest,
):
    """Write a bundle around `model` (by default a tiny one). Other keywords replace fields of the manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / MODEL_FILE
    onnx.save(
        model or tiny_model(len(channels), window_samples, len(labels), batch=batch, width=width, seed=seed), path
    )
    engine = open_engine(path, threads=1)
    windows = np.random.default_rng(seed).normal(size=(2, len(channels), window_samples)).astype(np.float32)
    fields = {
        "labels": list(labels),
        "channels": list(channels),
        "units": [""] * len(channels),
        "channel_mean": [0.0] * len(channels),
        "channel_std": [1.0] * len(channels),
        "rate_hz": 25.0,
        "window_samples": window_samples,
        "stride_s": 1.0,
        "scheme": "fp32",
        "run": "untrained",
        "model_bytes": path.stat().st_size,
        "model_sha256": file_sha256(path),
        "golden": [
            {"window": window.tolist(), "scores": engine.run({"window": window[None]})["scores"][0].tolist()}
            for window in windows
        ],
    }
    Manifest(**fields | manifest).write(folder)
    return Bundle.open(folder)
