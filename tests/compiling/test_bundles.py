import base64
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from transformers import AutoModelForCausalLM

from stella_cli.compiling.compiler import Compiler
from stella_cli.compiling.front_end import export_front_end
from stella_cli.compiling.schemes import QUANTIZED, Request
from stella_cli.config.target import load_target
from stella_cli.workspace import read_json
from tests.hosted import hosted_scores

LOCAL = load_target()
CASES = [(kind, scheme) for kind in ("prefix", "paper") for scheme in ("fp32", *QUANTIZED)]


@pytest.mark.parametrize(("kind", "scheme"), [*CASES, ("linear", "fp32"), ("linear", "int8"), ("linear", "int4")])
def test_a_bundle_keeps_its_contract_in_stock_onnx_runtime(compilers, kind, scheme):
    compiler = compilers(kind)
    bundle = compiler.bundle(Request(scheme), LOCAL)
    manifest = json.loads((bundle.folder / "manifest.json").read_text())
    assert sorted(path.name for path in bundle.folder.iterdir()) == ["manifest.json", "model.onnx"]
    onnx.checker.check_model(bundle.model_path)
    session = onnxruntime.InferenceSession(bundle.model_path)
    data = compiler.run.data(compiler.workspace)
    windows = data.validation.take(slice(None))

    scores, embedding = session.run(["scores", "embedding"], {"window": windows})
    assert scores.shape == (len(windows), len(manifest["labels"]))
    assert embedding.shape == (len(windows), 32)
    reference = compiler.run.validation_scores()
    if scheme == "fp32":
        np.testing.assert_allclose(scores, reference, atol=1e-3)
    assert manifest["quantization"]["agreement"] == np.mean(scores.argmax(1) == reference.argmax(1)) >= 0.97
    assert manifest["quantization"]["gate_passed"]
    tested = session.run(["scores"], {"window": data.test.take(slice(None))})[0]
    assert manifest["accuracy"]["test"]["accuracy"] == np.mean(tested.argmax(1) == data.test.labels) > 0.8

    loud_mates = np.concatenate([windows[:1], 50 * windows[1:4]])
    np.testing.assert_allclose(session.run(["scores"], {"window": loud_mates})[0][0], scores[0], atol=1e-2)
    for case in manifest["golden"]:
        replayed = session.run(["scores"], {"window": np.float32([case["window"]])})[0][0]
        np.testing.assert_allclose(replayed, case["scores"], atol=1e-4)


@pytest.mark.parametrize("kind", ["prefix", "paper"])
def test_schemes_cover_what_their_names_say(compilers, kind):
    def narrowed_parts(scheme):
        graph = onnx.load(compilers(kind).candidate(Request(scheme), LOCAL).model_path).graph
        return {
            node.name.split("/")[0] for node in graph.node if node.op_type in ("MatMulNBits", "MatMulIntegerToFloat")
        }

    assert narrowed_parts("fp32") == set()
    assert narrowed_parts("int8-llm") == narrowed_parts("int4-llm") == {"llm"}
    assert narrowed_parts("int8") == {"tower", "projector", "llm"} | ({"head"} if kind == "paper" else set())


def test_the_prefix_graph_holds_no_embedding_table_and_no_path_of_this_machine(compilers, tiny_llm):
    bundle = compilers("prefix").bundle(Request("fp32"), LOCAL)
    vocabulary = json.loads((tiny_llm / "config.json").read_text())["vocab_size"]
    assert all(vocabulary not in tensor.dims for tensor in onnx.load(bundle.model_path).graph.initializer)
    for path in bundle.folder.iterdir():
        assert b"site-packages" not in path.read_bytes()
        assert str(tiny_llm.parent).encode() not in path.read_bytes()


def test_the_last_block_computes_only_the_rows_that_are_read(compilers):
    graph = onnx.load(compilers("paper").candidate(Request("fp32"), LOCAL).model_path).graph
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in graph.value_info}
    rows = {node.name: shapes[node.output[0]][1] for node in graph.node if node.name.endswith("mlp.c_fc")}
    model = compilers("paper").builder.model
    assert rows == {
        "llm/decoder.h.0.mlp.c_fc": model.llm.positions.shape[1],
        "llm/decoder.h.1.mlp.c_fc": len(model.llm.read_rows),
    }


@pytest.mark.parametrize("kind", ["prefix", "paper"])
def test_a_front_end_gives_stock_transformers_the_same_labels(compilers, tiny_llm, kind):
    compiler = compilers(kind)
    folder = export_front_end(compiler.workspace, compiler.run, LOCAL)["bundle"]
    description = json.loads(Path(folder, "front-end.json").read_text())
    windows = compiler.run.data(compiler.workspace).validation.take(slice(None))
    sensor = onnxruntime.InferenceSession(f"{folder}/model.onnx").run(["sensor_embeddings"], {"window": windows})[0]
    scores = hosted_scores(
        AutoModelForCausalLM.from_pretrained(tiny_llm).eval(),
        torch.from_numpy(sensor),
        description["prompt_tokens"],
        description["label_tokens"],
        paper=description["order"][0] == "sensor",
    )
    scores = np.asarray(scores) + np.array(description["label_offsets"])
    np.testing.assert_allclose(scores * description["sharpness"], compiler.run.validation_scores(), atol=1e-3)
    assert len(set(scores.argmax(1).tolist())) == len(description["labels"])


def test_a_run_is_traced_once_and_the_kept_trace_holds_no_weights(compilers, monkeypatch):
    first = compilers("prefix")
    expected = first.candidate(Request("fp32"), LOCAL).manifest.model_sha256
    monkeypatch.setattr(torch.onnx, "export", None)
    again = Compiler(first.workspace, first.run).candidate(Request("fp32", max_drop=0.5), LOCAL)
    assert again.manifest.model_sha256 == expected
    kept = [read_json(folder / "result.json") for folder in first.workspace.entries("cache/outlines")]
    tensors = [t for text in kept for t in onnx.load_from_string(base64.b64decode(text)).graph.initializer]
    assert {tuple(tensor.dims) for tensor in tensors} == {(0,)}


def test_a_new_stride_shares_the_compiled_file(compilers):
    first, second = (compilers("prefix").bundle(Request("int8"), LOCAL, stride) for stride in (1.0, 2.0))
    assert (first.manifest.stride_s, second.manifest.stride_s) == (1.0, 2.0)
    assert first.model_path.samefile(second.model_path)
