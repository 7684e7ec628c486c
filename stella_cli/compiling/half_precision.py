"""fp16 weights and activations, with float32 kept where range or small differences matter."""

import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from stella_cli.compiling.graph import constant, insert
from stella_cli.runtime.engines import open_engine

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
# Raw sensor units can pass fp16's range, and the order of labels rests on the scores' last digits.
_FLOAT32_PARTS = ("tower/conditioning", "head", "knowledge")
_VOCABULARY = "head/vocabulary"
# The statistics of a norm that is spelt out; LayerNormalization keeps its own in float32.
_STATISTICS = ("ReduceMean", "Sqrt", "Reciprocal")
_LARGEST = float(np.finfo(np.float16).max) / 4  # leaves room for windows beyond those that were tried


def to_half_precision(model: ir.Model, windows: np.ndarray) -> None:
    """In place; inputs and outputs stay float32, as do the nodes that come near fp16's limit on `windows`.

    The accuracy gate cannot find those: on a CPU, ONNX Runtime computes most fp16 operators in float32.
    """
    graph, found = model.graph, peaks(model, windows)

    def fits(value: ir.Value | None) -> bool:
        if value is None or value.dtype != _FLOAT:
            return True
        stored = value.const_value.numpy() if value.const_value is not None else None
        return (found.get(str(value.name), 0) if stored is None else max(stored.max(), -stored.min())) < _LARGEST

    wanted = {
        node: _HALF if _may_narrow(node) and all(map(fits, (*node.inputs, *node.outputs))) else _FLOAT for node in graph
    }
    converted: dict[ir.Value, ir.Value] = {}
    for node, dtype in wanted.items():
        for position, value in enumerate(node.inputs):
            if value is not None and value.dtype in (_HALF, _FLOAT) and value.dtype != dtype:
                if value not in converted:
                    converted[value] = _converted(value, dtype, node)
                node.replace_input_with(position, converted[value])
        for value in node.outputs:
            if value.dtype == _FLOAT:
                value.type = ir.TensorType(dtype)
    common.RemoveUnusedNodesPass()(model)


def peaks(model: ir.Model, windows: np.ndarray) -> dict[str, float]:
    """The largest magnitude of each float32 tensor that a node computes."""
    probe = model.clone()
    computed = (value for node in probe.graph for value in node.outputs)
    probe.graph.outputs.extend([v for v in computed if v.dtype == _FLOAT and not v.is_graph_output()])
    found: dict[str, float] = {}
    state = {str(value.name): np.zeros([1, *value.shape[1:]], np.float32) for value in model.graph.inputs[1:]}  # type: ignore[index]
    with tempfile.TemporaryDirectory() as folder:
        ir.save(probe, path := Path(folder, "probe.onnx"), external_data="weights")
        with closing(open_engine(path, optimize=False)) as engine:
            for window in windows:
                outputs = engine.run({"window": window[None], **state})
                state = {name: outputs[f"next_{name}"] for name in state}
                for name, tensor in outputs.items():
                    found[name] = max(found.get(name, 0), float(np.abs(tensor).max(initial=0)))
    return found


def _may_narrow(node: ir.Node) -> bool:
    name, is_float = str(node.name), any(value and value.dtype == _FLOAT for value in node.inputs)
    if not is_float or node.op_type in ("Cast", "Pow") or any(value.is_graph_output() for value in node.outputs):
        return False
    if name.startswith(_FLOAT32_PARTS):
        return name.startswith(_VOCABULARY)
    return not any(other.op_type in _STATISTICS for other in (node, *node.predecessors()))


def _converted(value: ir.Value, dtype: ir.DataType, first_reader: ir.Node) -> ir.Value:
    assert first_reader.graph is not None
    if value.const_value is not None:
        return constant(first_reader.graph, f"{value.name}.half", value.const_value.numpy().astype(np.float16))
    cast = insert(first_reader, "Cast", [value], value, to=dtype)
    cast.type = ir.TensorType(dtype)
    return cast
