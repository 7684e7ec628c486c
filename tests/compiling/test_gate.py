"""The gate, on a model with a layer that 4 bits really cannot hold."""

import dataclasses

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from stella_cli.artifacts import find_bundle
from stella_cli.compiling.block_weights import BlockWeights
from stella_cli.compiling.builder import GraphBuilder
from stella_cli.compiling.calibration import Inputs, calibration_windows
from stella_cli.compiling.compiler import Compiler
from stella_cli.compiling.realign import simulated, with_realigned_projector
from stella_cli.compiling.schemes import Request
from stella_cli.config.target import load_target
from stella_cli.runtime.errors import ConstraintError
from stella_cli.training.inference import load_model
from stella_cli.training.run_writer import write_run
from stella_cli.training.runs import Run, find_run
from tests.tiny import write_llm

LOCAL = load_target()
FRAGILE = "projector.2"


def with_outlier(workspace, run, size):
    """The same function, but one silent input of a layer has huge weights, which coarsens its neighbours' steps."""
    model, data = load_model(run), run.data(workspace)
    with torch.no_grad():
        model.projector[0].weight[0], model.projector[0].bias[0] = 0, 0
        model.projector[2].weight[:, 0] = size * model.projector[2].weight.abs().max()
    record = {"id": f"outlier{size}", "parent": None}
    return Run.open(
        workspace.entry("runs", record["id"], lambda draft: write_run(draft, model, run.profile, data, record))
    )


def test_a_sensitive_layer_is_kept_wider_and_named(stella, workspace, compilers):
    fragile = with_outlier(workspace, compilers("prefix").run, 20)
    outcome = stella("quantize", fragile.id, "--scheme", "int4")
    assert outcome.code == 0
    assert f"{FRAGILE} (" in outcome.out
    facts = find_bundle(workspace).manifest.quantization
    assert facts["validation_drop"] <= 0.01
    assert facts["sensitive_layers"][0] == FRAGILE
    assert facts["quantized_share"] > 0.8


def test_a_bundle_beyond_repair_exits_3_and_is_never_the_default(stella, workspace, tiny_profile, tmp_path):
    folder = write_llm(tmp_path / "llm", n_layer=1)
    llm = AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    for block in llm.transformer.h:
        for norm, layer in ((block.ln_1, block.attn.c_attn), (block.ln_2, block.mlp.c_fc)):
            norm.weight[0], norm.bias[0], layer.weight[0] = 0, 0, 1000
    llm.save_pretrained(folder)
    assert stella("train", tiny_profile, "--backbone", folder, "--layout", "paper", "--tokens", 2).code == 0

    compiler = Compiler(workspace, find_run(workspace))
    for scheme in ("auto", "int4"):  # on one trace
        compiler.candidate(Request(scheme), LOCAL)
    mixed = stella("quantize", "--scheme", "auto", "--json").json
    assert mixed["kept_wider"]["llm.decoder.h.0.attn.c_attn"] == 32
    assert mixed["validation_drop"] <= 0.01
    outcome = stella("quantize", "--scheme", "int4")
    assert outcome.code == 3
    assert "Most sensitive layers: llm.decoder.h." in outcome.err
    assert len(workspace.entries("bundles")) == 2
    assert str(find_bundle(workspace).folder) == mixed["bundle"]


def test_auto_spends_a_size_limit_on_precision_and_keeps_within_it(compilers):
    compiler = compilers("paper")
    smallest = compiler.candidate(Request("int4"), LOCAL)
    limit = smallest.size_bytes + 40_000
    mixed = compiler.candidate(Request("auto", max_size=limit), LOCAL)
    assert mixed.size_bytes <= limit
    assert mixed.manifest.quantization["max_score_difference"] < smallest.manifest.quantization["max_score_difference"]
    assert mixed.manifest.quantization["kept_wider"]
    with pytest.raises(ConstraintError, match="At its smallest"):
        compiler.candidate(Request("auto", max_size=smallest.size_bytes // 2), LOCAL)


def test_realigning_changes_the_projector_alone_and_brings_answers_closer(compilers):
    builder, recipe = compilers("paper").builder, compilers("paper").run.profile.recipe
    plan = builder.plan(Request("int4-llm"), LOCAL)
    shift = torch.randn(64, generator=torch.Generator().manual_seed(0)).numpy()
    damaged = {
        path: dataclasses.replace(layer, correction=layer.correction + shift)
        if path.endswith("0.attn.c_proj")
        else layer
        for path, layer in builder.narrowed_by(plan, LOCAL).items()
    }
    before = {name: value.clone() for name, value in builder.model.state_dict().items()}
    tuned = with_realigned_projector(builder.model, damaged, builder.data, recipe)
    assert all(torch.equal(value, before[name]) for name, value in builder.model.state_dict().items())
    changed = {name.split(".")[0] for name, value in tuned.state_dict().items() if not torch.equal(value, before[name])}
    assert changed == {"projector"}

    def surprise(model):
        with torch.no_grad():
            return simulated(model, damaged).loss(builder.windows, builder.model(builder.windows).scores.softmax(-1))

    assert surprise(tuned) < surprise(builder.model)


@pytest.mark.parametrize(("bits", "tolerance"), [(4, 0.15), (8, 0.02)])
@pytest.mark.parametrize("width", [20, 256])
def test_rounding_is_close_and_its_mean_error_is_cancelled(bits, tolerance, width):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(width, 24), torch.randn(2000, 1, width) + 3
    inputs = Inputs(x.mean(0).numpy())
    with torch.no_grad():
        error = BlockWeights.quantize("llm.layer", layer, inputs, bits).simulated(layer)(x) - layer(x)
    assert error.std() < tolerance * layer(x).std(0).mean()
    assert error.mean(0).abs().max() < 5e-3


def test_calibration_draws_every_label_from_training_windows(compilers):
    train_windows = compilers("prefix").builder.data.train
    drawn = calibration_windows(train_windows, 9).numpy()
    everything = train_windows.take(slice(None))
    labels = [train_windows.labels[(everything == window).all((1, 2))][0] for window in drawn]
    assert np.bincount(labels).tolist() == [3, 3, 3]


def test_covariances_are_gathered_for_4_bits_alone(compilers):
    shared = compilers("paper").builder
    builder = GraphBuilder(shared.model, shared.data)
    builder.float_graph = shared.float_graph
    assert all(inputs.covariance is None for inputs in builder.inputs(8).values())
    assert builder.inputs(4)["llm.decoder.h.0.attn.c_attn"].covariance is not None


def test_compensated_rounding_beats_plain_rounding_on_unseen_correlated_inputs():
    torch.manual_seed(0)
    layer, mixing = torch.nn.Linear(200, 24).requires_grad_(False), torch.randn(12, 200)
    seen, unseen = (torch.randn(1000, 1, 12) @ mixing + 0.1 * torch.randn(1000, 1, 200) for _ in range(2))

    def error(covariance):
        rounded = BlockWeights.quantize("llm.layer", layer, Inputs(seen.mean(0).numpy(), covariance), 4)
        return (rounded.simulated(layer)(unseen) - layer(unseen)).std()

    assert error(seen[:, 0].T.cov()) < 0.6 * error(None)
