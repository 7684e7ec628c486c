"""Writes a target from a live device: what its runtime loads, and rates timed on a few small graphs."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tomlkit
from onnx import TensorProto, helper, numpy_helper

from stella_cli.config.target import Target, load_target
from stella_cli.profiling.doctor import ceilings, inspect, version_of
from stella_cli.profiling.measure import measure
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.progress import task
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.tensorrt_engine import OLDEST
from stella_cli.workspace import Workspace, read_json, replacing

_WIDTH, _PRODUCTS = 1024, 4
_LOADS = ("engine", "max_opset", "max_ir_version", "static_shapes", "domains", "unsupported_ops", "schemes")


def probe(plan: Plan, output: Path) -> Target:
    if output.suffix.lower() != ".toml":  # a bare name could be taken for a built-in target's
        raise InputError(f"{output} is not the name of a target's file.", "End --output in .toml.")
    if output.exists() or not output.parent.is_dir():
        problem = "already exists" if output.exists() else "is in no existing folder"
        raise InputError(f"{output} {problem}.", "Name another file with --output.")
    device = inspect(load_target(), plan)
    settings = {"description": f"{device['hardware']}, {device['system']}", **_runtime(device)}
    settings |= {"python": plan.python} if plan.python else {}
    settings |= {"memory": f"{device['memory_bytes'] / 1e6:.0f}MB"} if device["memory_bytes"] else {}
    if settings.get("engine") != "tensorrt":
        settings["threads"] = plan.threads or min(device["cores"], 4)
    settings |= _timed(Target.checked(settings | {"name": output.stem}, "the probed target"), plan)
    heading = "# Written by `stella targets probe`. The rates are those that small test graphs reached.\n"
    with replacing(output) as draft:
        draft.write_text(heading + tomlkit.dumps(settings), encoding="utf-8")
    return load_target(str(output.absolute()))


def _runtime(device: dict[str, Any]) -> dict[str, Any]:
    if "perf_test" in device:  # which does not tell its version; a current one is assumed
        return {}
    if "version" in device["tensorrt"] and version_of(device["tensorrt"]) >= OLDEST:
        like = load_target("jetson-xavier" if version_of(device["tensorrt"]) < (10,) else "jetson-orin-nano")
        return like.model_dump(mode="json", include={*_LOADS, "int8_format", "fast_fp16"})
    ort = device["onnxruntime"]
    if "version" not in ort:
        raise InputError(
            f"The device has neither ONNX Runtime nor TensorRT 8.5 or later ({ort['problem']}).",
            "`stella doctor --host ...` says how to install one.",
        )
    opset, ir_version = ceilings(ort)
    settings: dict[str, Any] = {"max_opset": opset, "max_ir_version": ir_version}
    if version_of(ort) < (1, 22):  # the first whose MatMulNBits takes every form that the quantizer writes
        settings |= {
            "unsupported_ops": ["MatMulNBits", "GatherBlockQuantized"],
            "schemes": ["int8-llm", "int8", "fp32"],
        }
    return settings


def _graph(rows: int, width: int, layers: int, shared: bool) -> onnx.ModelProto:
    """Dense layers that share one matrix, and so stay in cache, or each read their own."""
    random = np.random.default_rng(0)
    matrices = random.standard_normal((1 if shared else layers, width, width), np.float32) / np.float32(width**0.5)
    weights = [numpy_helper.from_array(matrix, f"w{index}") for index, matrix in enumerate(matrices)]
    nodes = [
        helper.make_node("MatMul", [f"x{i}", weights[i % len(weights)].name], [f"x{i + 1}"]) for i in range(layers)
    ]
    ends = [[helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, [rows, width])] for index in (0, layers)]
    return _model(helper.make_graph(nodes, "probe", ends[0], ends[1], weights))


def _integer_graph(rows: int) -> onnx.ModelProto:
    matrices = np.random.default_rng(0).integers(-64, 64, (_PRODUCTS, _WIDTH, _WIDTH), np.int8)
    weights = [numpy_helper.from_array(matrix, f"w{index}") for index, matrix in enumerate(matrices)]
    nodes = [helper.make_node("MatMulInteger", ["x", matrix.name], [f"y{matrix.name}"]) for matrix in weights]
    outputs = [helper.make_tensor_value_info(node.output[0], TensorProto.INT32, [rows, _WIDTH]) for node in nodes]
    x = helper.make_tensor_value_info("x", TensorProto.UINT8, [rows, _WIDTH])
    return _model(helper.make_graph(nodes, "probe", [x], outputs, weights))


def _model(graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def _timed(target: Target, plan: Plan) -> dict[str, Any]:
    rows, layers, nodes = 128 if target.on_cpu else 2048, 16, 200
    giga_operations = 2 * rows * _WIDTH**2 * _PRODUCTS / 1e9
    # Each graph, and the amount that it gets through in a run.
    graphs = {
        "fp32_gflops": (_graph(rows, _WIDTH, _PRODUCTS, shared=True), giga_operations),
        "memory_gb_s": (_graph(1, _WIDTH, layers, shared=False), 4 * layers * _WIDTH**2 / 1e9),
        "nodes_per_us": (_graph(1, 4, nodes, shared=True), nodes / 1e6),
    }
    if target.on_cpu:
        graphs["int8_gops"] = _integer_graph(rows), giga_operations
    quick, rates, peaks = dataclasses.replace(plan, quick=True, runs=50), {}, []
    with tempfile.TemporaryDirectory() as folder, task("Timing the device", total=len(graphs)) as update:
        scratch = Workspace(Path(folder))  # these timings should not calibrate a user's estimates twice
        for name, (graph, amount) in graphs.items():
            path = scratch.folder(name) / "probe.onnx"
            onnx.save(graph, path)
            record = read_json(measure(scratch, ModelFile.open(scratch, path, loading_s=None), target, quick))
            rates[name] = amount / np.median(record["back_to_back"]["samples_ms"]) * 1e3
            peaks.append(record["peak_rss_bytes"])
            update(len(rates))
    rates["node_us"] = 1 / rates.pop("nodes_per_us")
    rounded = {name: float(f"{rate:.3g}") for name, rate in rates.items()}
    return {"rates": rounded | {"attained": 1, "runtime_memory": f"{min(peaks) / 1e6:.0f}MB"}}
