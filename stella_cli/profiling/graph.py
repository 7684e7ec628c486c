"""What a graph holds, and what one prediction costs in operations, bytes and nodes."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from stella_cli.profiling.model_file import Shape
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.golden import make_inputs
from stella_cli.runtime.trace import WHOLE, part_of, trace

_LARGEST_INPUT = 10**8  # values
_BITS: dict[int, int] = {TensorProto.INT4: 4, TensorProto.UINT4: 4}
_INTEGER_PRODUCTS = {"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul", "QGemm"}
_PRODUCTS = {"MatMul", "FusedMatMul", "Gemm", "FusedGemm", "MatMulNBits"} | _INTEGER_PRODUCTS
_CONVOLUTIONS = {"Conv", "FusedConv", "ConvInteger", "QLinearConv", "ConvTranspose"}
_VIEWS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Shape"}
# The inputs that hold weights, where the others are scales and zero points.
_WEIGHT_INPUTS = {
    **{"MatMulNBits": (1, 5), "MatMulInteger": (1,), "ConvInteger": (1,), "MatMulIntegerToFloat": (1, 6)},
    **{"DynamicQuantizeMatMul": (1, 4), "QLinearMatMul": (3,), "QLinearConv": (3, 8), "QGemm": (3, 6)},
    **{"DequantizeLinear": (0,), "QuantizeLinear": (0,), "GatherBlockQuantized": (0,)},
}


def describe(path: Path, shapes: dict[str, Shape]) -> dict[str, Any]:
    """Inputs, operators, versions and, per part, parameters and the work of one prediction."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # protobuf's own DecodeError, among others
        raise InputError(f"{path} is not a readable ONNX file ({error}).", "Copy or export it again.") from error
    if not model.graph.node:
        raise InputError(f"{path} holds no ONNX graph.", "Give a bundle folder or an .onnx file.")
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    weights |= {
        node.output[0]: node.attribute[0].t
        for node in model.graph.node
        if node.op_type == "Constant" and node.attribute[0].HasField("t")
    }
    fed = {tensor.name: tensor for tensor in model.graph.input if tensor.name not in weights}
    if unknown := shapes.keys() - fed.keys():
        raise InputError(f"{path} has no input named {min(unknown)!r}.", f"Its inputs are: {', '.join(fed)}.")
    inputs = [_input_spec(tensor, shapes) for tensor in fed.values()]
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    external = {item.value for tensor in weights.values() for item in tensor.external_data if item.key == "location"}
    # Running the graph once gives every shape, even past operators that ONNX cannot infer through.
    operators = trace(path, make_inputs(inputs), 1, optimize=False, threads=1)[0]
    return {
        "inputs": inputs,
        "external_files": sorted(external),
        "ir_version": model.ir_version,
        "opset": max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1),
        "operators": sorted({(node.domain, node.op_type) for node in nodes}),
        "static": all(dim.dim_value for tensor in model.graph.input for dim in tensor.type.tensor_type.shape.dim),
        **_Tally(weights, inputs).of(nodes, {operator["name"]: operator for operator in operators}),
    }


def _input_spec(tensor: onnx.ValueInfoProto, shapes: dict[str, Shape]) -> dict[str, Any]:
    declared = [max(dim.dim_value, 0) for dim in tensor.type.tensor_type.shape.dim]
    shape = shapes.get(tensor.name) or [size or int(axis == 0) for axis, size in enumerate(declared)]
    if not tensor.type.HasField("tensor_type") or tensor.type.tensor_type.elem_type == TensorProto.STRING:
        raise InputError(
            f"The input {tensor.name!r} is not a tensor of numbers.", "Export the model with plain inputs."
        )
    if not all(shape):
        example = "x".join(str(size or 100) for size in shape)
        raise InputError(
            f"The input {tensor.name!r} has a size that the file leaves open.",
            f"State it, as in --shape {tensor.name}={example}.",
        )
    if math.prod(shape) > _LARGEST_INPUT:
        raise InputError(f"The input {tensor.name!r} has over {_LARGEST_INPUT:,} values.", "Give a smaller --shape.")
    dtype = helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)
    dims = tensor.type.tensor_type.shape.dim
    free = {dim.dim_param: size for dim, size in zip(dims, shape, strict=False) if dim.dim_param}
    return {"name": tensor.name, "shape": shape, "dtype": dtype.name, "free": free}


def _bytes(tensor: TensorProto) -> int:
    bits = _BITS.get(tensor.data_type) or 8 * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return math.prod(tensor.dims) * bits // 8


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class _Tally:
    """Walks the nodes in order. A multiply-add is two FLOPs, and only matrix work is counted as FLOPs."""

    def __init__(self, weights: dict[str, TensorProto], inputs: list[dict[str, Any]]) -> None:
        self._weights = weights
        self._stored = dict(weights)  # also by the names that dequantized, cast or reshaped weights go by
        self._shapes = {name: list(tensor.dims) for name, tensor in weights.items()}
        self._shapes |= {spec["name"]: spec["shape"] for spec in inputs}
        self._counted: set[str] = set()

    def of(self, nodes: list[onnx.NodeProto], traced: dict[str, dict[str, Any]]) -> dict[str, Any]:
        parts: dict[str, Counter[str]] = defaultdict(Counter)
        work: Counter[str] = Counter()
        uncounted = set()
        part = next((name for node in nodes if (name := part_of(node.name, ""))), WHOLE)
        for index, node in enumerate(nodes):
            part = part_of(node.name, part)
            operator = traced.get(node.name or f"{node.op_type}_{index}", {})
            for names, key in ((node.input[:1], "input_type_shape"), (node.output, "output_type_shape")):
                for name, typed in zip(filter(None, names), operator.get(key, ()), strict=False):
                    self._shapes.setdefault(name, *typed.values())
            parts[part]["parameters"] += self._parameters(node)
            if node.op_type in ("DequantizeLinear", "Cast", "Transpose", *_VIEWS) and node.input[0] in self._stored:
                self._stored[node.output[0]] = self._stored[node.input[0]]
                continue
            if node.op_type == "QuantizeLinear" and node.input[0] in self._stored:  # done once, at loading
                dims = self._stored[node.input[0]].dims
                self._stored[node.output[0]] = TensorProto(data_type=TensorProto.INT8, dims=dims)
                continue
            work["nodes"] += 1
            try:
                flops = self._flops(node)
            except (KeyError, IndexError):
                uncounted.add(node.op_type)
                continue
            parts[part]["flops"] += flops
            if flops:
                stored = [self._stored[name] for name in node.input if name in self._stored]
                kind = _arithmetic(node, stored)
                work.update({f"{kind}_flops": flops, f"{kind}_bytes": sum(map(_bytes, stored))})
            if node.op_type not in _VIEWS:
                work["activations"] += math.prod(self._shapes.get(node.output[0], [0]))
        return {"parts": parts, "work": work, "uncounted": sorted(uncounted)}

    def _parameters(self, node: onnx.NodeProto) -> int:
        count = 0
        for position, name in enumerate(node.input):
            tensor = self._weights.get(name)
            if tensor is None or name in self._counted or position not in _WEIGHT_INPUTS.get(node.op_type, (position,)):
                continue
            self._counted.add(name)
            if node.op_type == "MatMulNBits" and position == 1:
                count += _attributes(node)["K"] * _attributes(node)["N"]
            elif tensor.dims and tensor.data_type not in (TensorProto.INT64, TensorProto.BOOL):
                count += math.prod(tensor.dims)
        return count

    def _flops(self, node: onnx.NodeProto) -> int:
        """Raises KeyError for work whose size is unknown."""

        def size(name: str) -> int:
            return math.prod(self._shapes[name])

        op, inputs, output = node.op_type, node.input, node.output[0]
        if op in _PRODUCTS:
            return 2 * size(output) * self._shapes[inputs[0]][0 if _attributes(node).get("transA") else -1]
        if op in _CONVOLUTIONS:
            kernel = self._shapes[inputs[_WEIGHT_INPUTS.get(op, (1,))[0]]]
            return 2 * size(inputs[0] if op == "ConvTranspose" else output) * math.prod(kernel[1:])
        if op in ("LSTM", "GRU", "RNN"):
            return 2 * math.prod(self._shapes[inputs[0]][:2]) * (size(inputs[1]) + size(inputs[2]))
        if op == "MultiHeadAttention" or (op == "Attention" and not node.domain):
            key, past = (inputs[1] if len(inputs) > 1 else "") or inputs[0], 6 if node.domain else 4
            keys = self._shapes[key][2 if len(self._shapes[key]) == 4 else 1]
            return 4 * size(output) * (keys + sum(self._shapes[name][2] for name in inputs[past : past + 1] if name))
        if op == "Einsum":
            terms = _attributes(node)["equation"].decode().replace(" ", "").partition("->")[0].split(",")
            if any("." in term for term in terms):
                raise KeyError(op)
            sizes = {
                k: n
                for term, name in zip(terms, inputs, strict=True)
                for k, n in zip(term, self._shapes[name], strict=True)
            }
            return 2 * math.prod(sizes.values())
        if op in ("If", "Loop", "Scan") or "Attention" in op or "LSTM" in op:
            raise KeyError(op)
        return 0


def _arithmetic(node: onnx.NodeProto, stored: list[TensorProto]) -> str:
    """Which kind of kernel does a node's matrix work."""
    kind = max(stored, key=_bytes).data_type if stored else TensorProto.FLOAT
    if node.op_type == "MatMulNBits" or kind in _BITS:
        return "blocked"
    if kind in (TensorProto.INT8, TensorProto.UINT8) or node.op_type in _INTEGER_PRODUCTS:
        return "int8"
    if kind == TensorProto.FLOAT16:
        return "fp16"
    return "conv" if node.op_type in _CONVOLUTIONS else "fp32"
