"""Rewriting a graph into the operators, opset and shapes that a target's runtime loads."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer, version_converter

from stella_cli.compiling.graph import insert, replace
from stella_cli.config.target import Target
from stella_cli.runtime.errors import InputError

OLDEST_OPSET = 13  # the first with a scale per channel in Q/DQ
_AXES_BECAME_INPUTS = 18
_SPLIT_CHANGED = 18  # ONNX's converter cannot take Split below this opset
_INHERENT = {"TopK", "GRU", "LSTM"}
_TANH_GELU = (math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi))
# Fitted by least squares to the exact GELU, from which it differs by 3e-5 at most when x² is capped.
_EXACT_GELU, _LARGEST_SQUARE = (0.79745847, 0.03705034, -0.00035873), 25


def lower(model: ir.Model, target: Target) -> None:
    """In place. A graph that the target loads as it is stays as it is."""
    if target.max_opset < OLDEST_OPSET:
        raise InputError(
            f"{target.name} stops at opset {target.max_opset}, and stella writes {OLDEST_OPSET} or later.",
            "Upgrade the device's runtime, and max_opset in its target file.",
        )
    if target.static_shapes:
        _fix_batch(model)
    for node in model.graph:
        node.attributes.pop("allowzero", None)  # no size is zero, and older parsers refuse the attribute
    for op_type, rule in _RULES.items():
        if not _can_keep(op_type, target):
            for node in [node for node in model.graph if node.op_type == op_type]:
                rule(node, target)
                model.graph.remove(node, safe=True)
    common.RemoveUnusedNodesPass()(model)
    if model.opset_imports[""] > target.max_opset:
        _require_operators(model, target)
        _convert_opset(model, target.max_opset)
    model.ir_version = min(model.ir_version, target.max_ir_version)


def require_loadable(model: ir.Model, target: Target) -> None:
    _require_operators(model, target)
    if model.opset_imports[""] > target.max_opset:
        raise InputError(
            f"ONNX could not convert this model to opset {target.max_opset}, the newest that {target.name} loads.",
            "Use another backbone, or `stella export --front-end`.",
        )


def _require_operators(model: ir.Model, target: Target) -> None:
    faults = sorted({node.op_type for node in model.graph if not _exists(node.op_type, target, node.domain)})
    filters = (node.inputs[1] for node in model.graph if node.op_type == "Conv")
    if target.conv_2d_only and any(len(_shape(each)) != 4 for each in filters):
        faults.append("a Conv that is not 2D")
    if faults:
        raise InputError(
            f"This model needs {', '.join(faults)}, which {target.name} cannot load.",
            "No scheme takes away a personal model's search or a recurrent layer. Use a --target that runs on the CPU."
            if _INHERENT.intersection(faults)
            else "Use another scheme or backbone, or correct the target file if its runtime has them.",
        )


def _exists(op_type: str, target: Target, domain: str = "") -> bool:
    return target.loads(op_type, domain) and (bool(domain) or onnx.defs.has(op_type, target.max_opset))


def _can_keep(op_type: str, target: Target) -> bool:
    return _exists(op_type, target) and (op_type != "Split" or target.max_opset >= _SPLIT_CHANGED)


def _convert_opset(model: ir.Model, opset: int) -> None:
    for node in model.graph:
        # Axes were once an attribute. The converter reads them from a Constant, but not from an initializer.
        if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and opset < _AXES_BECAME_INPUTS:
            axes = ir.tensor(_constant(node.inputs[1]), ir.DataType.INT64)
            node.replace_input_with(1, insert(node, "Constant", [], value=axes))
    version_converter.logger.setLevel("ERROR")  # it warns whenever it converts down
    version_converter.convert_version(model, opset, fallback=True)


def _fix_batch(model: ir.Model) -> None:
    for value in [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]:
        if value.shape is not None:
            value.shape = value.shape.evaluate({"batch": 1})
    optimizer.fold_constants(model, should_fold=lambda node: node.op_type not in ("QuantizeLinear", "DequantizeLinear"))


class _Speller:
    """Adds nodes in place of one, shaped as its output unless told otherwise."""

    def __init__(self, node: ir.Node) -> None:
        self.node, self.output = node, node.outputs[0]

    def __call__(self, op_type: str, *inputs: ir.Value | np.ndarray | float | None) -> ir.Value:
        values = [np.array(x, np.float32) if isinstance(x, float | int) else x for x in inputs]
        result = insert(self.node, op_type, values)
        shapes = [x.shape for x in values if isinstance(x, ir.Value)]
        result.type = self.output.type
        result.shape = self.output.shape if self.output.shape in shapes else shapes[0]
        return result

    def mean(self, x: ir.Value, axes: list[int]) -> ir.Value:
        result = insert(self.node, "ReduceMean", [x, np.array(axes, np.int64)], x)
        sizes = list(_shape(x))
        for axis in axes:
            sizes[axis] = 1
        result.shape = ir.Shape(sizes)
        return result


def _shape(value: ir.Value | None) -> ir.Shape:
    assert value is not None and value.shape is not None
    return value.shape


def _count(value: ir.Value | None, axes: list[int]) -> int:
    return math.prod(int(str(_shape(value)[axis])) for axis in axes)


def _constant(value: ir.Value | None) -> list[int]:
    assert value is not None and value.const_value is not None
    return value.const_value.numpy().tolist()


def _layer_norm(node: ir.Node, _: Target) -> None:
    """The spelling that TensorRT and ONNX Runtime fuse again. ONNX's own subtracts squares, which loses digits."""
    op, (x, scale, *bias) = _Speller(node), node.inputs
    assert x is not None
    rank = len(_shape(x))
    axes = list(range(node.attributes.get_int("axis", -1) % rank - rank, 0))
    centred = op("Sub", x, op.mean(x, axes))
    variance = op("Add", op.mean(op("Pow", centred, 2), axes), node.attributes.get_float("epsilon", 1e-5))
    scaled = op("Mul", op("Div", centred, op("Sqrt", variance)), scale)
    replace(op.output, op("Add", scaled, *bias) if any(bias) else scaled)


def _gelu(node: ir.Node, target: Target) -> None:
    op, x = _Speller(node), node.inputs[0]
    exact = node.attributes.get_string("approximate", "none") == "none"
    if exact and target.loads("Erf"):
        curve = op("Erf", op("Div", x, math.sqrt(2)))
    else:
        square = op("Min", op("Mul", x, x), _LARGEST_SQUARE) if exact else op("Mul", x, x)
        *lower_terms, series = _EXACT_GELU if exact else _TANH_GELU
        for term in reversed(lower_terms):
            series = op("Add", op("Mul", square, series), term)  # type: ignore[assignment]
        curve = op("Tanh", op("Mul", x, series))
    replace(op.output, op("Mul", op("Mul", x, op("Add", curve, 1)), 0.5))


def _log_softmax(node: ir.Node, _: Target) -> None:
    """Every x - log p is the same normaliser. Weighted by p, those whose p underflows do not count."""
    op, x, axis = _Speller(node), node.inputs[0], node.attributes.get_int("axis", -1)
    p = insert(node, "Softmax", [x], x, axis=axis)
    weighted = op("Mul", p, op("Sub", x, op("Log", op("Max", p, 1e-30))))
    replace(op.output, op("Sub", x, op("Mul", op.mean(weighted, [axis]), _count(x, [axis]))))


def _reduce_sum(node: ir.Node, _: Target) -> None:
    op, (x, axes) = _Speller(node), node.inputs
    mean = insert(node, "ReduceMean", [x, axes], op.output, keepdims=node.attributes.get_int("keepdims", 1))
    replace(op.output, op("Mul", mean, _count(x, _constant(axes))))


def _reciprocal(node: ir.Node, _: Target) -> None:
    op = _Speller(node)
    replace(op.output, op("Div", 1, node.inputs[0]))


def _expand(node: ir.Node, _: Target) -> None:
    x, shape = node.inputs
    replace(node.outputs[0], insert(node, "Mul", [x, np.ones(_constant(shape), np.float32)], node.outputs[0]))


def _split(node: ir.Node, _: Target) -> None:
    axis, start = node.attributes.get_int("axis", 0), 0
    index = partial(np.array, dtype=np.int64, ndmin=1)
    for output in node.outputs:
        end = start + _count(output, [axis])
        replace(output, insert(node, "Slice", [node.inputs[0], index(start), index(end), index(axis)], output))
        start = end


_RULES: dict[str, Callable[[ir.Node, Target], None]] = {
    "LayerNormalization": _layer_norm,
    "Gelu": _gelu,
    "LogSoftmax": _log_softmax,
    "ReduceSum": _reduce_sum,
    "Reciprocal": _reciprocal,
    "Expand": _expand,
    "Split": _split,
}
