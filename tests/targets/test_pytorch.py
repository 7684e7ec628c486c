import copy
import shutil

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stella_cli.compiling.pytorch_engine import PyTorchEngine, narrow_to_half
from stella_cli.compiling.schemes import Request
from stella_cli.compiling.untrained import random_model
from stella_cli.config.model import ModelSpec
from stella_cli.config.target import load_target
from tests.devices.parts import BRIEF, refused
from tests.tiny import signature, write_llm

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
TOKENIZERS = ModelSpec.model_fields["tokenizer"].annotation.__args__


class CaptureCheck(TorchDispatchMode):
    """Notes whatever would break a CUDA graph: reading values on the host, or using a tensor that stays there."""

    def __init__(self, moved):
        super().__init__()
        self.known, self.faults = [*moved], []  # holding them keeps their addresses from being used again

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        addresses = {tensor.untyped_storage().data_ptr() for tensor in self.known if not tensor.is_meta}
        inputs = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        on_host = any(t.dim() and (t.is_meta or t.untyped_storage().data_ptr() not in addresses) for t in inputs)
        by_mask = operator is torch.ops.aten.index.Tensor and any(t.dtype == torch.bool for t in inputs[1:])
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if on_host or by_mask or (waits and operator is not torch.ops.aten.index.Tensor):
            self.faults.append(str(operator))
        result = operator(*args, **(kwargs or {}))
        self.known += [value for value in tree_leaves(result) if isinstance(value, torch.Tensor)]
        return result


def capture_faults(model, window):
    # A tensor made without naming a device lands on `meta`, as it would on the host beside a GPU.
    with torch.no_grad(), torch.device("meta"), CaptureCheck([window, *model.parameters(), *model.buffers()]) as check:
        model(window)
    return check.faults


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x * x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x + torch.from_numpy(np.ones(3)),
        lambda _: torch.ones(3) + 1,
    ],
)
def test_the_capture_check_finds_faults(forward):
    module = torch.nn.Module()
    module.forward = forward
    assert capture_faults(module, torch.ones(3))


@pytest.mark.parametrize("family", ["gpt2", "opt", "llama", "qwen2"])
@pytest.mark.parametrize("layout", ["prefix", "paper"])
def test_an_llm_pass_can_be_captured(tmp_path, family, layout):
    model = random_model(ModelSpec(backbone=str(write_llm(tmp_path, family)), layout=layout), signature())
    narrow_to_half(model)
    assert capture_faults(model, torch.ones(1, 6, 50)) == []


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_a_tokenizer_can_be_captured(tokenizer):
    model = random_model(ModelSpec(family="linear", tokenizer=tokenizer), signature())
    assert capture_faults(model, torch.ones(1, 6, 50)) == []


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["prefix", "paper"])
@pytest.mark.parametrize(("half", "tolerance"), [(False, 5e-3), (True, 0.05)])
def test_the_engine_gives_the_runs_scores(compilers, device, kind, half, tolerance):
    builder = compilers(kind).builder
    windows, model = builder.data.validation.take(slice(None, None, 20)), copy.deepcopy(builder.model)
    engine = PyTorchEngine(model, windows.shape[1:], torch.device(device), half)
    scores = np.concatenate([engine.run({"window": window[None]})["scores"] for window in windows])
    np.testing.assert_allclose(scores, compilers(kind).run.validation_scores()[::20], atol=tolerance)
    assert {weight.dtype for weight in model.llm.parameters()} == {torch.float16 if half else torch.float32}
    assert len(engine.device_ms) == (len(windows) if device == "cuda" else 0)


@pytest.mark.parametrize("device", DEVICES)
def test_profile_times_pytorch_in_place_of_a_quantized_bundle(stella, workspace, compilers, device):
    compiler = compilers("linear")
    compiler.candidate(Request("fp32"), load_target())
    int8 = compiler.bundle(Request("int8"), load_target())
    shutil.copytree(compiler.workspace.root, workspace.root)
    result = stella("profile", "--pytorch", device, *BRIEF, "--json").json
    assert result["runtime"].startswith("PyTorch")
    assert result["substituted_from"].endswith(int8.folder.name)
    assert (result["source"], result["scheme"]) == ("measured", "fp32" if device == "cpu" else "fp16")
    assert result["golden"]["cases"] == 3
    assert ("gpu_ms" in result) == ("peak_vram_bytes" in result) == (device == "cuda")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["cuda:99"], "no device 'cuda:99'"),
        (["cpu", "--target", "rtx-4090"], "on this machine"),
        (["cpu", "--random-weights", "--scheme", "int8"], "fp16 or fp32"),
    ],
)
def test_what_pytorch_cannot_time_is_refused(stella, options, words):
    refused(stella("profile", "--pytorch", *options), words)
