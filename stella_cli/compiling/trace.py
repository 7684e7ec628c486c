"""From a PyTorch module to a float ONNX graph of standard operators."""

import ast
from collections.abc import Sequence

import onnx_ir as ir
from torch import nn

from stella_cli.compiling.graph import fold, node_name
from stella_cli.compiling.outline import SCOPES, Shelf, exported
from stella_cli.data.prepare import Signature

IR_VERSION = 10


def trace(module: nn.Module, signature: Signature, outputs: Sequence[str] = (), shelf: Shelf | None = None) -> ir.Model:
    """The batch is free. A Linear's MatMul is named `node_name(its path)`, and other nodes start with such a name."""
    model = exported(module, signature, outputs, shelf)
    model.ir_version = IR_VERSION
    linears = {path for path, child in module.named_modules() if isinstance(child, nn.Linear)}
    fold(model)
    path = "tower"
    for index, node in enumerate(model.graph):
        # Nodes that the optimizer made have no scope; they belong with the node before them.
        scopes = ast.literal_eval(node.metadata_props.get(SCOPES, "[]"))[1:-1]
        path = scopes[-1] if scopes else path
        is_linear = bool(scopes) and path in linears and node.op_type in ("MatMul", "Gemm")
        node.name = node_name(path) if is_linear else f"{node_name(path)}/{node.op_type}_{index}"
        node.metadata_props.clear()
    return model
