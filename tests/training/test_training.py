import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save
from scipy.special import softmax
from torch.nn.functional import cross_entropy

from stella_cli.compiling.realign import with_realigned_projector
from stella_cli.config.model import ModelSpec
from stella_cli.config.profile import load_profile
from stella_cli.config.recipe import Recipe
from stella_cli.models.build import build_model
from stella_cli.models.knowledge import Knowledge
from stella_cli.runtime.errors import InputError
from stella_cli.training import loop, stages
from stella_cli.training.inference import load_model, predict
from stella_cli.training.runs import find_run
from stella_cli.training.train import train
from stella_cli.workspace import Workspace
from tests import tiny
from tests.recordings import write_plain_csv


@pytest.fixture
def profile(tiny_profile):
    return load_profile(str(tiny_profile))


@pytest.fixture(scope="module")
def reference(tmp_path_factory, tiny_profile):
    """Trained here and not shared, since the last digits depend on the thread count, which other tests change."""
    return train(Workspace.open(tmp_path_factory.mktemp("reference")), load_profile(str(tiny_profile)))


def weights(run):
    return run.record["weights_sha256"]


def interrupted(workspace, profile, monkeypatch, stop_after):
    """Train until that step. The list that is returned goes on counting steps."""
    step, taken = loop._step, []

    def counted(*arguments):
        taken.append(None)
        if len(taken) == stop_after:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(loop, "_step", counted)
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        train(workspace, profile)
    return taken


def test_a_seed_fixes_the_result(reference, workspace, profile):
    assert weights(train(workspace, profile)) == weights(reference)
    assert weights(train(workspace, profile.changed({"recipe.seed": 1}))) != weights(reference)


def test_test_subjects_shape_nothing(reference, workspace, profile, tmp_path):
    rows = profile.data.path.read_text().splitlines()
    other = write_plain_csv(tmp_path / "other.csv", seconds=30, seed=7).read_text().splitlines()
    swapped = [row for row in rows if not row.startswith("5,")] + [row for row in other if row.startswith("5,")]
    (tmp_path / "swapped.csv").write_text("\n".join(swapped))
    run = train(workspace, profile.changed({"data.path": tmp_path / "swapped.csv"}))
    assert run.id != reference.id
    assert weights(run) == weights(reference)


def test_finished_work_is_shared_and_never_redone(workspace, profile, monkeypatch):
    first = train(workspace, profile)
    four = train(workspace, profile.changed({"model.tokens": 4}))
    assert four.record["parent"] == first.record["parent"]
    monkeypatch.setattr(loop, "_step", None)
    again = train(workspace, profile.changed({"window.stride": "3s", "recipe.budget": "1h"}))
    assert (again.id, again.profile.window.stride) == (first.id, 3)
    assert workspace.entries("runs")[0] == first.folder
    assert train(workspace, profile.changed({"model.family": "linear"})).id == first.record["parent"]


@pytest.mark.parametrize("stop_after", [20, 55, 75])
def test_a_resumed_run_ends_as_an_unbroken_one(reference, workspace, profile, monkeypatch, stop_after):
    taken = interrupted(workspace, profile, monkeypatch, stop_after)
    run = train(workspace, profile)
    assert len(taken) == 60 + 40 + 1
    assert weights(run) == weights(reference)
    assert not list(run.folder.glob("*checkpoint*"))


def test_validation_chooses_the_interference_and_the_second_stage_keeps_it(workspace, profile, monkeypatch):
    def tower(interference):
        settings = profile.recipe.augmentation.model_copy(update={"interference": interference})
        recipe = profile.recipe.model_copy(update={"augmentation": settings})
        return profile.model_copy(update={"recipe": recipe})

    def validation_loss(run):
        scores = torch.from_numpy(run.validation_scores()) - load_model(run).label_offsets * load_model(run).sharpness
        return cross_entropy(scores, torch.from_numpy(run.data(workspace).validation.labels))

    monkeypatch.setattr(stages, "INTERFERENCES", (4.0, 0.0))
    fixed = {each: train(workspace, tower(each).changed({"model.family": "linear"})) for each in (4.0, 0.0)}
    best = min(fixed, key=lambda each: validation_loss(fixed[each]))
    chosen = train(workspace, tower(None))
    first = find_run(workspace, chosen.record["parent"])
    assert (first.record["interference"], weights(first)) == (best, weights(fixed[best]))
    assert weights(chosen) == weights(train(workspace, tower(best)))


def test_the_second_stage_keeps_the_first_ones_batch_statistics(reference):
    first, second = (
        load_file(folder / "weights.safetensors")
        for folder in (reference.folder.with_name(reference.record["parent"]), reference.folder)
    )
    statistics = [name for name in first if "running_" in name]
    assert statistics and all(torch.equal(first[name], second[name]) for name in statistics)


SHORT = {"min_steps": 6, "max_steps": 6, "batch_size": 4}


@pytest.mark.parametrize("family", ["linear", "cnn-mlp"])
def test_a_stage_of_two_jobs_resumes_in_its_second(workspace, profile, monkeypatch, tmp_path, family):
    recipe = Recipe.checked({"tower": SHORT, "encoder": SHORT, "sequence": SHORT}, "")
    profile = profile.model_copy(update={"recipe": recipe}).changed({"model.family": family})
    unbroken = train(Workspace.open(tmp_path / "unbroken"), profile)
    taken = interrupted(workspace, profile, monkeypatch, 9)
    assert weights(train(workspace, profile)) == weights(unbroken)
    assert len(taken) == 6 + 6 + 1


def test_realigning_a_model_that_lost_nothing_changes_few_answers(reference, workspace):
    model, data = load_model(reference), reference.data(workspace)
    model.label_offsets.copy_(torch.tensor([-1.0, 2, -1]))
    after = with_realigned_projector(model, {}, data, reference.profile.recipe)
    before, after = (predict(each, data.validation) for each in (model, after))
    assert np.abs(softmax(before, 1) - softmax(after, 1)).mean() < 0.01


def test_encoding_a_knowledge_base_leaves_frozen_batch_norms_frozen(reference):
    tower = load_model(reference).tower.train()
    norm = next(module for module in tower.modules() if isinstance(module, torch.nn.BatchNorm2d)).eval()
    Knowledge(2, 1, tower.width, 3).encode(tower, torch.randn(2, 6, 50), torch.arange(2))
    assert (tower.training, norm.training) == (True, False)


def test_a_killed_command_resumes(workspace, tiny_profile, stella):
    script = """
import signal, sys
from stella_cli.commands.app import main
from stella_cli.training import loop
loop.CHECKPOINT_EVERY_S, step = 0, loop._step
loop._step = lambda model, job, state: step(model, job, state) if state.position.step < 9 else signal.raise_signal(9)
main(sys.argv[1:])
"""
    killed = subprocess.run([sys.executable, "-c", script, "train", tiny_profile, "--model", "linear"])
    assert killed.returncode == -signal.SIGKILL
    assert workspace.entries("runs") == []
    outcome = stella("train", tiny_profile, "--model", "linear", "--json")
    assert "Resuming from step 9" in outcome.err
    assert outcome.json["test"]["accuracy"] > 0.9


def test_a_budget_ends_a_schedule_that_would_not_fit(workspace, profile):
    endless = {"min_steps": 10**7, "max_steps": 10**7}
    run = train(workspace, profile.changed({"model.family": "linear", "recipe": {"tower": endless, "budget": "1s"}}))
    assert run.record["hurried"]
    assert 0 < run.record["steps"] < 10**7


@pytest.mark.parametrize("tuning", ["frozen", "last-two", "full"])
def test_a_run_stores_the_llm_only_where_it_was_tuned(workspace, profile, tuning):
    steps = {"min_steps": 10, "max_steps": 10}
    run = train(workspace, profile.changed({"model.llm_tuning": tuning, "recipe.align": steps}))
    stored = load_file(run.folder / "weights.safetensors")
    assert any(name.startswith("llm.") for name in stored) == (tuning != "frozen")
    assert all(value.dtype == torch.float32 for value in stored.values() if value.is_floating_point())
    reloaded = predict(load_model(run), run.data(workspace).validation)
    np.testing.assert_allclose(reloaded, run.validation_scores(), atol=1e-4)


def test_the_one_stage_recipe_stops_when_validation_stops_improving(workspace, profile):
    align = {"min_steps": 5000, "max_steps": 5000, "patience": 3, "warmup": 0, "learning_rate": 3e-3}
    run = train(
        workspace,
        profile.changed({"model.layout": "paper", "model.tokens": 2, "recipe": {"two_stage": False, "align": align}}),
    )
    assert run.record["parent"] is None
    assert run.record["steps"] < 5000
    assert run.record["validation"]["accuracy"] > 0.6


def test_distilling_a_linear_model_from_a_stella_run(stella, tiny_profile):
    teacher = stella("train", tiny_profile, "--json").json["run"]
    student = stella("train", "--model", "linear", "--distill", teacher, "--json").json
    record = json.loads((Workspace.open().root / "runs" / student["run"] / "run.json").read_text())
    assert (record["parent"], student["model"]) == (teacher, "linear head")
    assert student["test"]["accuracy"] > 0.9
    leaky = stella("train", tiny_profile, "--model", "linear", "--distill", teacher, "--test-subjects", "1")
    assert leaky.code == 2
    assert "may have seen these test subjects" in leaky.err


def test_an_interrupted_second_stage_does_not_make_its_first_the_newest_run(workspace, profile, monkeypatch):
    finished = train(workspace, profile)
    step = loop._step
    monkeypatch.setattr(loop, "_step", lambda model, job, state: sys.exit() if job.teacher else step(model, job, state))
    with pytest.raises(SystemExit):
        train(workspace, profile.changed({"recipe.seed": 5}))
    assert len(workspace.entries("runs")) == 3
    assert find_run(workspace).id == finished.id


def test_tuned_llm_weights_lie_in_memory_as_their_checkpoint_does(tiny_llm):
    model = build_model(ModelSpec(backbone=str(tiny_llm), llm_tuning="Last-Two"), tiny.signature())
    tuned = [weight for weight in model.llm.parameters() if weight.requires_grad]
    assert tuned
    assert all(weight.is_contiguous() for weight in tuned)


def test_damaged_weights_are_refused(workspace, profile):
    run = train(workspace, profile.changed({"model.family": "linear"}))
    path = run.folder / "weights.safetensors"
    path.write_bytes(path.read_bytes()[:-99] + bytes(99))
    with pytest.raises(InputError, match="is damaged"):
        load_model(run)


@pytest.mark.parametrize("fault", ["no head", "no tokenizer", "truncated"])
def test_an_incomplete_backbone_is_refused(tmp_path, fault):
    folder = tiny.write_llm(tmp_path, "llama" if fault == "no head" else "gpt2")
    weights_file = folder / "model.safetensors"
    if fault == "no head":
        weights_file.write_bytes(save({k: v for k, v in load_file(weights_file).items() if "lm_head" not in k}))
    elif fault == "truncated":
        weights_file.write_bytes(weights_file.read_bytes()[:-99])
    else:
        for path in folder.glob("tokenizer*"):
            path.unlink()
    with pytest.raises(InputError, match="not a causal language model"):
        build_model(ModelSpec(backbone=str(folder)), tiny.signature())
