import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from stella_cli.compiling.compiler import Compiler
from stella_cli.compiling.schemes import Request
from stella_cli.config.model import ModelSpec
from stella_cli.config.profile import load_profile
from stella_cli.config.target import load_target
from stella_cli.models.classifier import SensorEncoder
from stella_cli.models.tokenizers.timesnet import Inception, neighbours
from stella_cli.models.tokenizers.transformers import PatchTst
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.profile import profile_model
from stella_cli.training.train import train
from tests import tiny

TOKENIZERS = ["patchtst", "chronos", "timesnet", "itransformer", "tsmixer", "timemixer"]


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_each_trains_exports_quantizes_and_profiles(workspace, tiny_profile, tokenizer):
    steps = {"min_steps": 25, "max_steps": 25, "batch_size": 16}
    changes = {
        "model": {"tokenizer": tokenizer, "tokenizer_width": 16, "tokens": 2},
        "recipe": {"tower": steps, "align": steps},
    }
    run = train(workspace, load_profile(str(tiny_profile)).changed(changes))
    assert run.record["validation"]["accuracy"] > 0.8
    compiler, local = Compiler(workspace, run), load_target()
    assert compiler.candidate(Request("fp32"), local).manifest.quantization["max_score_difference"] < 1e-3
    bundle = compiler.candidate(Request("int8"), local)
    assert bundle.manifest.quantization["agreement"] >= 0.97
    assert profile_model(workspace, bundle, local, Plan(quick=True, runs=5))["gflops"] > 0


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize(("channels", "samples", "tokens"), [(1, 4, 16), (7, 130, 1)])
def test_any_shape_and_no_batch_mates(tokenizer, channels, samples, tokens):
    spec = ModelSpec(tokenizer=tokenizer, tokenizer_width=16, tokens=tokens)
    encoder = SensorEncoder(spec, tiny.signature(channels=channels, samples=samples)).eval()
    window = torch.randn(3, channels, samples, generator=torch.Generator().manual_seed(0))
    together = encoder(window)[0]
    assert together.shape == (3, tokens, 16)
    torch.testing.assert_close(encoder(window[:1])[0], together[:1], atol=1e-4, rtol=0)


@given(st.integers(1, 12), st.integers(1, 6))
def test_timesnet_indexing_is_a_2d_convolution_of_the_folded_series(period, rows):
    steps, layer = period * rows, Inception(2, 3)
    x = torch.randn(1, 3, steps, 2)
    ours = 2 * layer(x, neighbours(torch.full((1, 3), float(period)), steps)) - layer.point(x)
    kernel = layer.square.weight.view(3, 3, 3, 2).permute(0, 3, 1, 2)
    folded = F.conv2d(x[0].mT.reshape(3, 2, rows, period), kernel, layer.square.bias, padding=1)
    torch.testing.assert_close(ours[0], folded.flatten(2).mT, atol=1e-5, rtol=0)


def test_patchtst_encodes_channels_independently():
    model, seen = PatchTst(16, channels=2, samples=32, dropout=0), []
    model.encoder.register_forward_hook(lambda _, __, output: seen.append(output.detach().numpy()))
    signal = torch.randn(1, 2, 32)
    model(signal, 1)
    model(signal * torch.tensor([[1.0], [5.0]]), 1)
    np.testing.assert_array_equal(seen[0][0], seen[1][0])
    assert not np.allclose(seen[0][1], seen[1][1])
