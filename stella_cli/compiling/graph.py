"""Small edits to ONNX graphs, and the passes that make one lean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer

MICROSOFT = "com.microsoft"
_NO_LIMIT = 2**62
# Each output row of these depends on the same row of their inputs alone.
_ROW_WISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Cast", "Gelu", "Relu", "Sigmoid", "Tanh"),
    *("LayerNormalization", "MatMul", "MatMulNBits", "QuantizeLinear", "DequantizeLinear"),
}


def node_name(module_path: str) -> str:
    """`llm.decoder.h.0` becomes `llm/decoder.h.0`, so that a trace of the graph can be summed by part."""
    return module_path.replace(".", "/", 1)


def constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    tensor = ir.tensor(array, name=name)
    value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape), const_value=tensor)
    graph.register_initializer(value)
    return value


def insert(
    before: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | np.ndarray | None],
    like: ir.Value | None = None,
    domain: str = "",
    **attributes: Any,
) -> ir.Value:
    """Add a node ahead of `before` and return its output, typed and shaped as `like`. Arrays become constants."""
    graph = before.graph
    assert graph is not None
    count = before.meta["inserted"] = before.meta.get("inserted", 0) + 1
    name = f"{before.name}/{op_type}_{count}"
    values = [constant(graph, f"{name}.{i}", x) if isinstance(x, np.ndarray) else x for i, x in enumerate(inputs)]
    node = ir.node(op_type, values, attributes, domain=domain, name=name)
    graph.insert_before(before, node)
    graph.opset_imports.setdefault(domain, 1)
    output = node.outputs[0]
    output.name = f"{name}.out"
    if like is not None:
        output.type, output.shape = like.type, like.shape
    return output


def replace(old: ir.Value, new: ir.Value) -> None:
    """Make everything that read `old` read `new`."""
    if old.is_graph_output():
        old.name, new.name = new.name, old.name
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def fold(model: ir.Model) -> None:
    """Compute whatever does not depend on the window, however large."""
    optimizer.optimize(model, input_size_limit=_NO_LIMIT, output_size_limit=_NO_LIMIT)


def make_lean(model: ir.Model) -> None:
    for node in list(model.graph):
        if node.op_type == "Gather" and (node.name or "").startswith("llm/") and node.attributes.get_int("axis") == 1:
            _select_rows_early(node)
    for node in list(model.graph):
        _shorten_reshaping(node)
    common.RemoveUnusedNodesPass()(model)
    common.TopologicalSortPass()(model)
    common.ClearMetadataAndDocStringPass()(model)
    for value in [
        *model.graph.initializers.values(),
        *model.graph.inputs,
        *(v for n in model.graph for v in n.outputs),
    ]:
        value.metadata_props.clear()


def _select_rows_early(gather: ir.Node) -> None:
    """Move the choice of the rows that are read up to the last attention, so the last block computes no others."""
    source, indices = gather.inputs
    assert source is not None and indices is not None
    if indices.const_value is None or source.shape is None:
        return
    rows, selected = indices.const_value.numpy(), {}
    count = source.shape[1]

    def has_rows(value: ir.Value | None) -> bool:
        return value is not None and value.shape is not None and len(value.shape) == 3 and value.shape[1] == count

    # Only nodes whose every reader is also moving can move: attention still needs all rows.
    moving = {gather}
    for node in reversed(list(gather.graph or ())):
        reshapes_nothing = node.op_type == "Reshape" and node.inputs[0].shape == node.outputs[0].shape  # type: ignore[union-attr]
        readers = node.outputs[0].consumers()
        if (node.op_type in _ROW_WISE or reshapes_nothing) and has_rows(node.outputs[0]) and set(readers) <= moving:
            moving.add(node)
    for node in [node for node in gather.graph or () if node in moving and node is not gather]:
        for position, value in enumerate(node.inputs):
            if value is None or not has_rows(value) or value.producer() in moving:
                continue
            if value not in selected and value.const_value is not None:
                selected[value] = constant(value.graph, f"{value.name}.read", value.const_value.numpy()[:, rows])  # type: ignore[arg-type]
            elif value not in selected:
                selected[value] = insert(node, "Gather", [value, indices], value, axis=1)
                _set_rows(selected[value], len(rows))
            node.replace_input_with(position, selected[value])
        _set_rows(node.outputs[0], len(rows))
        if node.op_type == "Reshape":
            replace(node.outputs[0], node.inputs[0])  # type: ignore[arg-type]
    if len(moving) > 1:
        replace(gather.outputs[0], gather.inputs[0])  # type: ignore[arg-type]


def _set_rows(value: ir.Value, count: int) -> None:
    assert value.shape is not None
    value.shape = ir.Shape([value.shape[0], count, value.shape[2]])


def _shorten_reshaping(node: ir.Node) -> None:
    """Turn a chain of steps that move no data into one Reshape, which copies nothing."""
    output = node.outputs[0]
    if not _moves_no_data(node) or output.shape is None or sum(not isinstance(d, int) for d in output.shape) > 1:
        return
    source = node.inputs[0]
    while source is not None and (producer := source.producer()) is not None and _moves_no_data(producer):
        source = producer.inputs[0]
    assert source is not None
    if source.shape == output.shape and not output.is_graph_output():
        replace(output, source)
    elif node.op_type == "Transpose" or source is not node.inputs[0]:
        shape = np.array([d if isinstance(d, int) else -1 for d in output.shape], np.int64)
        replace(output, insert(node, "Reshape", [source, shape], output))


def _moves_no_data(node: ir.Node) -> bool:
    if node.op_type != "Transpose":
        return node.op_type in ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
    shape = node.inputs[0].shape  # type: ignore[union-attr]
    order = [axis for axis in node.attributes.get_ints("perm", ()) if shape is None or shape[axis] != 1]
    return order == sorted(order)
