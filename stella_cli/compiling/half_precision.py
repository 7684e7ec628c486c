"""fp16 weights and activations, with float32 kept where range or small differences matter."""

import warnings

import onnx_ir as ir
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16

# Raw sensor units can pass fp16's range, and the order of labels rests on the scores' last digits.
_FLOAT32_PARTS = ("tower/conditioning", "head")
_VOCABULARY = "head/vocabulary"
# The statistics of a norm that is spelt out; LayerNormalization keeps its own in float32.
_FLOAT32_OPS = ["Pow", "ReduceMean", "Sqrt", "Reciprocal"]


def to_half_precision(model: ir.Model) -> ir.Model:
    kept = [node.name for node in model.graph if str(node.name).startswith(_FLOAT32_PARTS) and node.name != _VOCABULARY]
    with warnings.catch_warnings(action="ignore"):  # one for each weight too small for fp16
        converted = convert_float_to_float16(
            ir.to_proto(model),
            keep_io_types=True,
            disable_shape_infer=True,
            op_block_list=[*DEFAULT_OP_BLOCK_LIST, *_FLOAT32_OPS],
            node_block_list=kept,
        )
    half = ir.from_proto(converted)
    half.graph.sort()
    _drop_round_trips(half.graph)
    return half


def _drop_round_trips(graph: ir.Graph) -> None:
    """The converter casts to fp16 and back between neighbouring float32 nodes, which would undo their purpose."""
    for node in graph:
        if node.op_type != "Cast" or node.attributes.get_int("to") != ir.DataType.FLOAT:
            continue
        narrowing = node.inputs[0] and node.inputs[0].producer()
        original = narrowing.inputs[0] if narrowing is not None and narrowing.op_type == "Cast" else None
        if original is not None and original.dtype == ir.DataType.FLOAT:
            if node.outputs[0].is_graph_output():
                node.replace_input_with(0, original)
            else:
                node.outputs[0].replace_all_uses_with(original)
