import copy
import re
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from stella_cli.compiling.front_end import export_front_end
from stella_cli.compiling.half_precision import to_half_precision
from stella_cli.compiling.loadable import loadable_schemes
from stella_cli.compiling.lowering import lower, require_loadable
from stella_cli.compiling.schemes import Request
from stella_cli.config.strict import shipped
from stella_cli.config.target import load_target
from stella_cli.profiling.model_file import ModelFile
from stella_cli.runtime.errors import InputError
from stella_cli.training.evaluation import graph_outputs

XAVIER, NNAPI, ORIN = map(load_target, ("jetson-xavier", "galaxy-s23-nnapi", "jetson-orin-nano"))
# Those of ours that onnx-tensorrt's release 8.5 lists as supported.
TENSORRT_8_5 = {
    *("Add", "Cast", "Concat", "Conv", "DequantizeLinear", "Div", "Erf", "Gather", "LogSoftmax", "MatMul", "Mul"),
    *("Pow", "QuantizeLinear", "ReduceMean", "ReduceSum", "Reshape", "Slice", "Softmax", "Sqrt", "Squeeze", "Sub"),
    *("Tanh", "Transpose", "Unsqueeze", "Gemm", "Relu"),
}


def one_target_of_each_kind():
    loading = {"engine", "max_opset", "max_ir_version", "static_shapes", "domains", "unsupported_ops", "int8_format"}
    kinds = {str(target.model_dump(include=loading)): target for target in map(load_target, shipped("targets"))}
    return [target for target in kinds.values() if "com.microsoft" not in target.domains]


CASES = [("prefix", target, s) for target in one_target_of_each_kind() for s in loadable_schemes(target)]
CASES += [("paper", XAVIER, s) for s in ("fp32", "fp16", "int8")] + [("paper", NNAPI, "fp32")]


def graph_of(text):
    model = ir.from_onnx_text(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    ir.passes.common.ShapeInferencePass()(model)
    for index, node in enumerate(model.graph):
        node.name = f"llm/{index}"
    return model


def outputs_of(model, window):
    return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString()).run(None, {"window": window})


@pytest.mark.parametrize(("kind", "target", "scheme"), CASES, ids=lambda value: getattr(value, "name", value))
def test_a_target_gets_a_file_that_it_loads_and_that_keeps_the_answers(compilers, kind, target, scheme):
    compiler = compilers(kind)
    bundle = compiler.candidate(Request(scheme), target)
    onnx.checker.check_model(bundle.model_path, full_check=True)
    assert ModelFile.open(compiler.workspace, bundle).faults_on(target) == []
    scores = graph_outputs(bundle.model_path, compiler.builder.data.validation, "Scoring")
    reference = compiler.run.validation_scores()
    assert np.abs(scores - reference).max() < {"fp32": 1e-3, "fp16": 0.05}.get(scheme, 0.1 * np.ptp(reference))
    assert bundle.manifest.quantization["agreement"] == np.mean(scores.argmax(1) == reference.argmax(1)) >= 0.97
    assert not bundle.manifest.quantization["kept_wider"]


@pytest.mark.parametrize("kind", ["prefix", "paper"])
@pytest.mark.parametrize("scheme", ["fp32", "fp16", "int8"])
def test_xavier_files_hold_only_what_tensorrt_8_5_parses(compilers, kind, scheme):
    model = ir.load(compilers(kind).candidate(Request(scheme), XAVIER).model_path)
    assert (model.ir_version, dict(model.opset_imports)) == (8, {"": 16})
    assert {node.op_type for node in model.graph} <= TENSORRT_8_5
    assert all(value.shape.is_static() and value.shape[0] == 1 for value in (*model.graph.inputs, *model.graph.outputs))
    pairs = [node for node in model.graph if node.op_type == "DequantizeLinear"]
    assert bool(pairs) == (scheme == "int8")
    for node in pairs:
        assert node.inputs[0].producer().op_type == "QuantizeLinear"  # it takes no int8 constant
        assert [reader.op_type for reader in node.outputs[0].consumers()] == ["MatMul"]
        scale, zero_point = (value.const_value.numpy() for value in node.inputs[1:])
        assert (scale > 0).all()
        assert zero_point.dtype == np.int8
        assert not zero_point.any()


def test_newer_runtimes_get_int8_weights_in_the_file(compilers):
    sizes = {
        target.name: compilers("prefix").candidate(Request("int8"), target).size_bytes for target in (XAVIER, ORIN)
    }
    weights = sum(layer.weight.numel() for path, layer in compilers("prefix").builder.layers.items())
    assert sizes["jetson-xavier"] - sizes["jetson-orin-nano"] > 2.9 * weights


@pytest.mark.parametrize("kind", ["prefix", "paper"])
def test_nnapi_files_hold_only_what_onnx_runtime_lists_for_it(compilers, kind):
    listing = Path(onnxruntime.__file__).parent / "tools/mobile_helpers/nnapi_supported_ops.md"
    graph = onnx.load(compilers(kind).candidate(Request("fp32"), NNAPI).model_path).graph
    assert {node.op_type for node in graph.node} <= set(re.findall(r"ai\.onnx:(\w+)", listing.read_text()))


def test_a_front_end_is_written_for_its_target(compilers):
    compiler = compilers("prefix")
    result = export_front_end(compiler.workspace, compiler.run, XAVIER)
    assert ModelFile.open(compiler.workspace, Path(result["bundle"], "model.onnx")).faults_on(XAVIER) == []
    assert result["agreement"] == 1


@pytest.mark.parametrize(
    "body",
    [
        "y = Gelu(window)",
        'y = Gelu <approximate = "tanh"> (window)',
        "y = LogSoftmax(window)",
        "y = LayerNormalization <axis = 1> (window, scale)",
        "r = ReduceSum(window, last) y = Add(window, r)",
        "y = Reciprocal(window)",
        "a, b = Split <axis = 2> (window, sizes) y = Concat <axis = 2> (b, a)",
    ],
)
@pytest.mark.parametrize("size", [0.01, 3, 300])
def test_a_spelt_out_operator_computes_the_same(body, size):
    constants = "float[4] scale = {1, 2, 3, 4}, int64[1] last = {-1}, int64[2] sizes = {1, 3}"
    model = graph_of(f"g (float[batch, 50, 4] window) => (float[batch, 50, 4] y) <{constants}> {{ {body} }}")
    window = np.random.default_rng(0).normal(0, size, (1, 50, 4)).astype(np.float32)
    expected, operators = outputs_of(model, window), {node.op_type for node in model.graph}
    lower(model, NNAPI)
    require_loadable(model, NNAPI)
    assert operators - {node.op_type for node in model.graph}
    np.testing.assert_allclose(outputs_of(model, window), expected, rtol=1e-5, atol=5e-5 * max(1, size / 10))


def test_an_operator_with_no_other_spelling_is_named():
    model = graph_of("g (float[batch, 4] window) => (float[batch, 4] y) { y = Mish(window) }")
    with pytest.raises(InputError, match="needs Mish, which jetson-xavier cannot load"):
        lower(model, XAVIER)
    search = "g (float[batch, 4] window, int64[1] k) => (float[batch, 1] y) { y, places = TopK(window, k) }"
    with pytest.raises(InputError, match=r"needs TopK, which galaxy-s23-nnapi cannot load.\n.*personal model"):
        lower(graph_of(search), NNAPI)
    with pytest.raises(InputError, match="needs a Conv that is not 2D"):
        lower(graph_of("g (float[1, 1, 4] x, float[1, 1, 1] w) => (float[1, 1, 4] y) { y = Conv(x, w) }"), NNAPI)


@pytest.mark.parametrize("size", [3e3, 1e5], ids=["squares overflow", "values overflow"])
def test_fp16_survives_activations_like_those_of_gpt2s_first_position(size):
    """ONNX's reference evaluator really computes in fp16, which ONNX Runtime on a CPU does not."""
    model = graph_of(
        f"g (float[batch, 1, 4] window) => (float[batch, 1, 4] y) <float[4] gain = {{{size}, 1, 1, 1}}> "
        "{ a = Tanh(window) b = Mul(a, gain) n = LayerNormalization(b, gain) c = Div(n, gain) d = Tanh(c) y = Neg(d) }"
    )
    window = np.float32([[[2, 0.5, -1, 0.1]]])
    expected = outputs_of(model, window)
    lower(model, XAVIER)
    to_half_precision(model, window)
    assert [node.outputs[0].dtype for node in model.graph if node.op_type == "Tanh"] == [ir.DataType.FLOAT16] * 2
    np.testing.assert_allclose(
        ReferenceEvaluator(ir.to_proto(model)).run(None, {"window": window}), expected, atol=3e-3
    )


@pytest.mark.parametrize("kind", ["prefix", "paper"])
def test_an_fp16_file_keeps_its_answers_in_true_fp16_arithmetic(compilers, kind):
    compiler = compilers(kind)
    model = onnx.load(compiler.candidate(Request("fp16"), XAVIER).model_path)
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    assert {types[n.output[0]] for n in model.graph.node if n.op_type in ("Pow", "ReduceMean", "Sqrt")} == {1}
    assert {types[n.output[0]] for n in model.graph.node if n.op_type == "MatMul" and "llm/" in n.name} == {10}
    window = compiler.builder.data.validation.take(slice(1))
    scores = ReferenceEvaluator(model).run(["scores"], {"window": window})[0]
    np.testing.assert_allclose(scores, compiler.run.validation_scores()[:1], atol=0.05)


@pytest.mark.parametrize("kind", ["prefix", "paper"])
def test_simulated_static_int8_is_what_the_file_computes(compilers, kind):
    builder = compilers(kind).builder
    simulated, windows = copy.deepcopy(builder.model), builder.windows[:16]
    for path, layer in builder.narrowed_by(builder.plan(Request("int8-llm"), ORIN), ORIN).items():
        simulated.set_submodule(path, layer.simulated(builder.layers[path]))
    session = onnxruntime.InferenceSession(compilers(kind).candidate(Request("int8-llm"), ORIN).model_path)
    from_file = np.concatenate([session.run(["scores"], {"window": w[None].numpy()})[0] for w in windows])
    gap, harm = (
        np.abs(model(windows).scores.detach().numpy() - from_file).mean() for model in (simulated, builder.model)
    )
    assert gap < harm / 3
