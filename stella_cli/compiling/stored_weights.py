"""Convolutions' and recurrent layers' weights as 8-bit integers on disk. The runtime widens them once, on loading."""

import numpy as np
import onnx_ir as ir

from stella_cli.compiling.graph import insert

_WEIGHT_INPUTS = {"Conv": (1,), "GRU": (1, 2), "LSTM": (1, 2)}
_FEWEST = 4096  # a smaller tensor saves less than its scales and nodes cost


def storable(graph: ir.Graph) -> list[tuple[ir.Node, int, np.ndarray]]:
    found = (
        (node, position, node.inputs[position]) for node in graph for position in _WEIGHT_INPUTS.get(node.op_type, ())
    )
    return [
        (node, position, value.const_value.numpy())
        for node, position, value in found
        if value is not None and value.const_value is not None and value.const_value.size >= _FEWEST
    ]


def store_as_int8(graph: ir.Graph) -> None:
    for node, position, weight in storable(graph):
        inputs_of_one_output = (1, 2, 3)[: weight.ndim - 1] if node.op_type == "Conv" else (2,)
        scale = np.maximum(np.abs(weight).max(inputs_of_one_output, keepdims=True), 1e-12) / np.float32(127)
        like = node.inputs[position]
        widened = insert(node, "Cast", [np.round(weight / scale).astype(np.int8)], like, to=int(ir.DataType.FLOAT))
        node.replace_input_with(position, insert(node, "Mul", [widened, scale], like))
