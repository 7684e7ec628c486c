"""PyTorch's export of a model, less its weights. It takes seconds to make and little room, so a workspace keeps it."""

import base64
import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass
from torch import Tensor, nn

from stella_cli.compiling.schemes import COMPILER_VERSION
from stella_cli.data.prepare import Signature
from stella_cli.models.classifier import Classifier
from stella_cli.workspace import Workspace, key_of

OPSET = 21
SCOPES = "pkg.torch.onnx.name_scopes"  # the modules that a node lies in
_OUTLINES = "cache/outlines"
_MAKERS = ("stella-cli", "torch", "transformers", "onnxscript", "onnx-ir")


@dataclass(frozen=True)
class Shelf:
    """Where one architecture's outline is kept."""

    workspace: Workspace
    key: str


def exported(module: nn.Module, signature: Signature, outputs: Sequence[str], shelf: Shelf | None) -> ir.Model:
    """The outline, filled in with the module's present weights."""

    def outline() -> str:
        return base64.b64encode(ir.to_proto(_outline(module, signature, outputs)).SerializeToString()).decode()

    module.eval()
    if shelf is None:
        text = outline()
    else:
        text = shelf.workspace.remembered(
            _OUTLINES, key_of(shelf.key, COMPILER_VERSION, *map(version, _MAKERS)), outline
        )
    model = ir.from_proto(onnx.load_model_from_string(base64.b64decode(text)))
    for value, tensor in _own_tensors(model, module):
        value.const_value, value.shape = ir.tensor(tensor.detach(), name=value.name), ir.Shape(tensor.shape)
    return model


def _outline(module: nn.Module, signature: Signature, outputs: Sequence[str]) -> ir.Model:
    examples = {"window": torch.zeros(2, len(signature.channels), signature.window_samples)}
    if isinstance(module, Classifier):
        outputs = module.outputs
        examples |= {"state": torch.zeros(2, *module.state_shape)} if module.state_shape else {}
    batch = {0: torch.export.Dim("batch")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's notes on its own internals
        program = torch.onnx.export(
            module,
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
    NameFixPass()(model)  # an output may have taken the name of a value inside
    model.graph.metadata_props.clear()
    for node in model.graph.all_nodes():
        for name in node.metadata_props.keys() - {SCOPES}:  # they hold stack traces, with this machine's paths
            del node.metadata_props[name]
    for value, _ in _own_tensors(model, module):
        value.const_value = ir.tensor([], value.dtype, value.name)
    return model


def _own_tensors(model: ir.Model, module: nn.Module) -> list[tuple[ir.Value, Tensor]]:
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    return [(value, own[name]) for name, value in model.graph.initializers.items() if name in own]
