"""From a PyTorch module to a float ONNX graph of standard operators."""

import ast
import logging
import warnings
from collections.abc import Sequence

import onnx_ir as ir
import torch
from torch import nn

from stella_cli.compiling.graph import fold, node_name
from stella_cli.data.prepare import Signature
from stella_cli.models.classifier import Classifier

OPSET = 21
IR_VERSION = 10


def trace(module: nn.Module, signature: Signature, outputs: Sequence[str] = ()) -> ir.Model:
    """The batch is free. A Linear's MatMul is named `node_name(its path)`, and other nodes start with such a name."""
    examples = {"window": torch.zeros(2, len(signature.channels), signature.window_samples)}
    if isinstance(module, Classifier):
        outputs = module.outputs
        examples |= {"state": torch.zeros(2, *module.state_shape)} if module.state_shape else {}
    batch = {0: torch.export.Dim("batch")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's notes on its own internals
        program = torch.onnx.export(
            module.eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=list(outputs),
            dynamic_shapes=(batch,) * len(examples),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = program.model
    model.ir_version = IR_VERSION
    linears = {path for path, child in module.named_modules() if isinstance(child, nn.Linear)}
    fold(model)
    path = "tower"
    for index, node in enumerate(model.graph):
        # Nodes that the optimizer made have no scope; they belong with the node before them.
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[1:-1]
        path = scopes[-1] if scopes else path
        is_linear = bool(scopes) and path in linears and node.op_type in ("MatMul", "Gemm")
        node.name = node_name(path) if is_linear else f"{node_name(path)}/{node.op_type}_{index}"
        node.metadata_props.clear()  # they hold stack traces, with this machine's paths
    return model
