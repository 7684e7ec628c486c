import csv
import io
import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stella_cli.config.model import WITH_MEMORY, ModelSpec
from stella_cli.config.profile import load_profile
from stella_cli.config.recipe import SequenceAugmentation
from stella_cli.data.prepare import prepare
from stella_cli.data.windows import Context, Windows
from stella_cli.models.build import build_model
from stella_cli.runtime.bundle import Bundle
from stella_cli.training.evaluation import graph_outputs
from stella_cli.training.memory import run_in_order
from stella_cli.training.offline import context_scores
from stella_cli.training.sequence_objective import SequenceBatches, focal_loss
from tests import tiny
from tests.recordings import CHANNELS, motion

ACTIONS = ("Stationary", "Task Operation", "Locomotion")
PROFILE = """
[data]
path = "videos"
[window]
length = "1s"
labelled_share = 0.25
[model]
family = "hit-har"
context = { windows = 4, centring = false }
[recipe.encoder]
min_steps = 30
max_steps = 30
batch_size = 16
[recipe.sequence]
min_steps = 30
max_steps = 30
batch_size = 6
"""


@pytest.fixture(scope="module")
def narrated(tmp_path_factory):
    """Videos whose action changes every 4 s, labelled at a few moments, in HiT-HAR's tables. Outdoors, they shake."""
    folder = tmp_path_factory.mktemp("narrated")
    (folder / "videos").mkdir()
    tables, scenarios = {"train": [], "val": [], "test": []}, ["video_uid,scenario"]
    for video in range(8):
        actions = np.random.default_rng(video).permutation([0, 1, 2] * 2)
        samples = np.concatenate([motion(action, 4, 20, seed=10 * video + i) for i, action in enumerate(actions)])
        samples[:, 5] += 2 * (video % 2) * (-1) ** np.arange(len(samples))
        lines = [f"{row / 20},{','.join(map(str, values))}" for row, values in enumerate(samples)]
        (folder / "videos" / f"v{video}.csv").write_text("\n".join([f"time,{','.join(CHANNELS)}", *lines]))
        scenarios.append(f"v{video},{'Outdoors' if video % 2 else 'Desk Work'}")
        rows = [
            f"v{video},{4 * i + 2},{ACTIONS[action]},{0.5 if action == 1 else 1}" for i, action in enumerate(actions)
        ]
        tables["train" if video < 4 else "val" if video < 6 else "test"] += rows
    for name, rows in tables.items():
        (folder / "videos" / f"{name}.csv").write_text("\n".join(["video_uid,timestamp_sec,action,confidence", *rows]))
    (folder / "videos" / "scenario_labels.csv").write_text("\n".join(scenarios))
    (folder / "narrated.toml").write_text(PROFILE)
    return folder / "narrated.toml"


@pytest.mark.parametrize(("layers", "parameters"), [(1, 703_183), (3, 1_099_727)])
def test_the_papers_parameter_counts(layers, parameters):
    spec = ModelSpec(
        family="hit-har", context={"layers": layers, "derived_channels": False, "scenarios": tuple("abcdefgh")}
    )
    assert build_model(spec, tiny.signature(tuple("12345"))).parameter_counts()["total"] == parameters


@pytest.mark.parametrize("family", WITH_MEMORY)
@torch.no_grad()
def test_a_step_equals_the_whole_model_on_the_windows_so_far(family):
    model = build_model(ModelSpec(family=family, context={"windows": 4, "centring": False}), tiny.signature()).eval()
    windows, state = torch.randn(2, 7, 6, 50), None
    for newest in range(7):
        scores, _, state = model(windows[:, newest], state)
        positions = torch.arange(newest - 3, newest + 1)
        present = (positions >= 0).expand(2, -1)
        whole = model.offline(model.embed(windows[:, positions.clamp(min=0)], present, None), present)[0]
        torch.testing.assert_close(scores, whole[:, -1], atol=1e-4, rtol=0)


@torch.no_grad()
def test_centring_cancels_a_sensors_offset_without_seeing_the_future():
    model = build_model(ModelSpec(family="hit-har", context={"windows": 3}), tiny.signature(channels=2)).eval()
    plain = shifted = None
    for window in torch.randn(5, 1, 2, 50):
        a, b = model(window, plain), model(window + 9, shifted)
        torch.testing.assert_close(a.scores, b.scores, atol=1e-4, rtol=0)
        plain, shifted = a.next_state, b.next_state


@given(st.sets(st.integers(0, 95), min_size=1, max_size=20), st.integers(1, 3))
def test_scoring_gives_each_window_its_own_past_and_none_of_another_stretchs(starts, batch):
    starts = np.array([start for start in sorted(starts) if not 46 < start < 50] or [0])
    first = np.where(starts < 50, 0, 50)
    context = Context(first, first + 50, starts, starts, ())
    windows = Windows(np.arange(1, 101, dtype=np.float32)[:, None], 4, starts, starts, starts, first, context)

    def step(inputs):
        memory = np.concatenate([inputs["state"], inputs["window"][:, :, :1]], 1)
        return {"scores": memory[..., 0], "next_state": memory[:, 1:]}

    rows = starts[:, None] + [-8, -4, 0]
    np.testing.assert_array_equal(
        run_in_order(step, windows, (2, 1), "scores", batch, ""), (rows + 1) * (rows >= first[:, None])
    )


def test_a_scenario_of_test_videos_alone_is_missed_and_never_shapes_the_model(workspace, narrated, tmp_path):
    shutil.copytree(narrated.parent, tmp_path / "copy")
    table = tmp_path / "copy" / "videos" / "scenario_labels.csv"
    table.write_text(table.read_text().replace("v6,Desk Work", "v6,Cooking").replace("v7,Outdoors", "v7,Cooking"))
    data = prepare(load_profile(str(tmp_path / "copy" / narrated.name)), workspace)
    names = data.train.context.scenarios
    assert (names, data.test.context.scenarios) == (("Desk Work", "Outdoors"), ("Cooking",))
    model = build_model(ModelSpec(family="mlp-mlp", context={"scenarios": names, "windows": 2}), data.signature).eval()
    missed = {"macro_f1": 0, "accuracy": 0, "windows": len(data.test)}
    assert context_scores(model, data.test, names)["scenario"] == missed


def test_sparse_labels_reach_training_with_their_confidence_and_scenario(workspace, narrated):
    data = prepare(load_profile(str(narrated)), workspace)
    assert data.train.context.scenarios == ("Desk Work", "Outdoors")
    still = SequenceAugmentation(rotation_degrees=0, scaling=0, jitter=0)
    windows, target, weights, present, _, scenario = SequenceBatches(data.train, data.signature, still, 0, 8, 10).draw(
        0, 64
    )
    unsure = target.argmax(-1) == data.signature.labels.index("Task Operation")
    assert set(weights[unsure].tolist()) == {0, 0.5}
    assert set(weights[~unsure].tolist()) == {0, 1}
    assert (weights > 0).any(1).all()
    assert 0.2 < (weights > 0).float().mean() < 0.6
    assert present.all()
    assert torch.equal(windows[:, :, 5].abs().mean((1, 2)) > 1, scenario == 1)


def test_focal_loss_is_cross_entropy_that_ignores_the_easy_and_the_unlabelled():
    scores, target = torch.tensor([[2.0, 0], [0, 1], [9, 0]]), torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    right, weights = scores.softmax(-1)[:2, 0], torch.tensor([1, 0.5, 0])
    expected = (weights[:2] * (1 - right) ** 2 * -right.log()).sum() / 1.5
    assert focal_loss(scores, target, weights, 2) == pytest.approx(expected.item())


def test_from_narrations_to_a_live_stream(stella, workspace, narrated):
    trained = stella("train", narrated, "--stride", "0.5s", "--json").json
    scores = trained["test"]
    assert (
        min(scores["macro_f1"], *(scores[key]["macro_f1"] for key in ("scenario", "offline", "offline_scenario"))) > 0.8
    )
    exported, small = stella("export", "--json").json, stella("quantize", "--scheme", "int8", "--json").json
    assert exported["test"]["macro_f1"] == pytest.approx(scores["macro_f1"], abs=0.02)
    assert (exported["size_bytes"] < 3e6, small["size_bytes"] < 1e6, small["quantized_share"] > 0.9) == (True,) * 3
    assert stella("profile", "--stride", "50ms", "--json").json["gflops"] > 0.01
    assert stella("export", "--target", "jetson-xavier", "--json").json["agreement"] > 0.98

    bundle, windows = Bundle.open(exported["bundle"]), prepare(load_profile(str(narrated)), workspace).test
    assert bundle.manifest.stride_s == 1
    assert stella("export", "--stride", "0.25s").code == 2
    video = narrated.parent / "videos" / "v6.csv"
    live = {
        float(row["start_s"]): row for row in csv.DictReader(io.StringIO(stella("predict", bundle.folder, video).out))
    }
    offsets = windows.starts - windows.context.first
    on_grid = np.flatnonzero((windows.stretches == windows.stretches[0]) & (offsets % 20 == 0))
    confidences = torch.from_numpy(graph_outputs(bundle.model_path, windows, "")[on_grid]).softmax(-1).amax(-1)
    assert len(on_grid) > 5
    assert [float(live[offset / 20]["confidence"]) for offset in offsets[on_grid]] == pytest.approx(
        confidences, abs=1e-3
    )
    assert "Desk Work" in json.dumps(stella("predict", bundle.folder, video, "--json").json)


@pytest.mark.parametrize("family", ["cnn-lstm-gru", "imu2clip"])
def test_a_baseline_trains_on_actions_alone_and_exports(stella, tiny_profile, tmp_path, tiny_llm, family):
    settings = tiny_profile.read_text().replace("recordings.csv", str(tiny_profile.parent / "recordings.csv"))
    settings += "[recipe.encoder]\nmin_steps = 2\nmax_steps = 2\nbatch_size = 4\n"
    settings += "[model.context]\nwindows = 2\n"
    settings += f"[recipe.sequence]\nmin_steps = 3\nmax_steps = 3\nlabel_encoder = '{tiny_llm}'"
    (tmp_path / "short.toml").write_text(settings)
    scores = stella("train", tmp_path / "short.toml", "--model", family, "--json").json["test"]
    assert ("offline" in scores, "scenario" in scores) == (True, False)
    assert stella("export", "--json").json["max_score_difference"] < 1e-3
