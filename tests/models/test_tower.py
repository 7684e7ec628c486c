import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.nn import functional as F

from stella_cli.config.model import ModelSpec
from stella_cli.config.profile import load_profile
from stella_cli.models.build import build_model
from stella_cli.models.classifier import SensorEncoder
from stella_cli.models.conditioning import Conditioning
from stella_cli.models.layers import Conv, resample_steps
from tests import tiny

PROJECTOR = 1_771_776


def count(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("changes", "trainable"),
    [
        ({}, 14_338_590),
        ({"tower.depths": (1, 2, 3)}, 10_072_446),
        ({"tower.depths": (3, 6, 9)}, 18_604_734),
        ({"tower.scales": ("H4",)}, 14_112_798),
        ({"tower.scales": ("H3", "H4")}, 14_263_326),
        ({"tower.mixer": "attention"}, 18_456_222),
    ],
)
def test_the_paper_profile_has_the_papers_parameter_counts(changes, trainable):
    spec = load_profile("paper").model.changed(changes)
    assert count(SensorEncoder(spec, tiny.signature(channels=21, samples=200))) + PROJECTOR == trainable


def test_the_paper_model_with_gpt2():
    spec = load_profile("paper").model.changed({"backbone": "random:gpt2", "llm_tuning": "last-two"})
    model = build_model(spec, tiny.signature(channels=21, samples=200))
    assert count(model.projector) == PROJECTOR
    assert model.parameter_counts() == {"trainable": 28_514_334, "total": 138_778_398}


@given(st.integers(1, 40), st.integers(1, 64))
def test_pooling_interpolates_up_and_keeps_the_mean_going_down(steps, tokens):
    x = torch.randn(2, 1, steps, 3, generator=torch.Generator().manual_seed(steps))
    pooled = resample_steps(x, tokens)
    if tokens >= steps:
        expected = F.interpolate(x[:, 0].mT, tokens, mode="linear").mT
        torch.testing.assert_close(pooled[:, 0], expected, atol=1e-4, rtol=0)
    else:
        torch.testing.assert_close(pooled.mean(2), x.mean(2), atol=1e-5, rtol=0)


@given(st.integers(1, 9), st.integers(4, 300), st.sampled_from([1, 3, 16]))
def test_any_window_gives_the_tokens_asked_for(channels, samples, tokens):
    encoder = SensorEncoder(ModelSpec(tokens=tokens), tiny.signature(channels=channels, samples=samples)).eval()
    sensor, embedding = encoder(torch.zeros(2, channels, samples))
    assert sensor.shape == (2, tokens, encoder.width)
    assert embedding.isfinite().all()


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (5, 2), (9, 4)])
@pytest.mark.parametrize("steps", range(1, 6))
def test_mixed_precision_gives_the_right_gradient_on_few_steps(kernel, stride, steps):
    torch.manual_seed(0)
    layer, x = Conv(32, 32, (1, kernel), (1, stride), (0, kernel // 2)), torch.randn(16, 32, 1, steps)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer(x)
    exact, rough = (torch.autograd.grad(y.float().square().sum(), layer.weight)[0] for y in (layer(x), mixed))
    assert (exact - rough).norm() < 0.05 * exact.norm()


def test_channels_derived_from_gravity_ignore_how_the_device_is_worn():
    conditioning = Conditioning(tiny.signature(), derive=True)
    window = torch.randn(1, 6, 50) + 1
    turn = torch.from_numpy(Rotation.from_rotvec([1.0, -2.0, 0.5]).as_matrix()).float()
    turned = torch.cat([turn @ window[:, :3], turn @ window[:, 3:]], 1)
    torch.testing.assert_close(conditioning(turned)[:, 6:10], conditioning(window)[:, 6:10], atol=1e-4, rtol=0)
