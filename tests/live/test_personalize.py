import shutil
import stat

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from stella_cli.compiling.compiler import Compiler
from stella_cli.compiling.schemes import Request
from stella_cli.config.model import ModelSpec
from stella_cli.config.profile import load_profile
from stella_cli.config.target import load_target
from stella_cli.data.windows import Windows
from stella_cli.models.personal_stella import PERSONAL_PROMPT, InContextStella
from stella_cli.training.personal import baselines, tuning
from stella_cli.training.personal.windows import cropped, split
from stella_cli.training.runs import find_run
from stella_cli.training.train import train
from tests.recordings import CHANNELS, LABELS, as_csv, motion
from tests.tiny import signature

UNHURRIED = ("--budget", "1h")  # so that a busy machine leaves no comparison out


@pytest.fixture(autouse=True)
def brief_tuning(monkeypatch):
    for module, name in ((tuning, "TOWER"), (tuning, "ALIGN"), (tuning, "IN_CONTEXT"), (baselines, "_STAGE")):
        changes = {
            "min_steps": 20,
            "max_steps": 20,
            "batch_size": 16,
            "learning_rate": 0.003 if name == "IN_CONTEXT" else 0.01,
        }
        monkeypatch.setattr(module, name, getattr(module, name).changed(changes))


@pytest.fixture
def population(compilers, workspace):
    def copied(kind="prefix"):
        run = compilers(kind).run
        return shutil.copytree(run.folder, workspace.folder("runs") / run.id)

    return copied


def wearer(path, moves=(0, 2, 1), seed=50, seconds=24, subject="me"):
    """By default, someone who walks as others walk fast, and the other way round. None leaves a label out."""
    parts = [
        (label, motion(move, seconds, seed=seed)) for label, move in zip(LABELS, moves, strict=True) if move is not None
    ]
    names, values = np.repeat([label for label, _ in parts], seconds * 50), np.concatenate([v for _, v in parts])
    path.write_text(
        as_csv(f"subject,label,time,{','.join(CHANNELS)}", subject, names, np.arange(len(names)) / 50, values)
    )
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}


def test_an_analysis_of_a_personal_run_is_that_of_its_population(stella, population, tmp_path):
    parent = population("linear")
    wearer(tmp_path / "me.csv", subject="s07")
    personal = stella("personalize", "--data", tmp_path / "me.csv", "--subject", "7", "--quick", "--json").json
    result = stella("analyze", personal["run"], "--json").json
    assert (result["model"]["run"], result["subjects"]) == (parent.name, list("1234"))


def test_a_personal_run_is_better_private_and_ships_like_any_other(stella, workspace, population, tmp_path):
    parent = population()
    untouched = contents(parent)
    result = stella("personalize", "--data", wearer(tmp_path / "me.csv"), *UNHURRIED, "--json").json
    assert result["before"]["macro_f1"] < 0.5 < 0.85 < result["after"]["macro_f1"]
    assert result["random_split"]["after"]["macro_f1"] > 0.85
    assert result["windows"] == {"context": 6, "tuning": 24, "held_back": 6, "test": 36}
    assert [row["k"] for row in result["retrieval"]] == [0, 3, 5, 7, 9] and result["retrieval"][-1]["hit_rate"] > 0.9
    assert [point["windows"] for point in result["learning_curve"]] == [0, 3, 6, 15, 30]
    assert result["baselines"]["KNN"]["macro_f1"] > 0.9 and len(result["baselines"]) + len(result["skipped"]) == 5
    assert contents(parent) == untouched and not workspace.entries("data")

    assert "Beside models trained" in stella("personalize", "--data", tmp_path / "me.csv", *UNHURRIED).out
    assert len(workspace.entries("runs")) == 2
    assert stella("evaluate", "--json").json["test"]["macro_f1"] == result["after"]["macro_f1"]
    built = stella("quantize", "--scheme", "int8", "--target", "jetson-xavier", "--json").json
    assert built["run"] == result["run"] and built["test"]["macro_f1"] > 0.8
    assert stella("evaluate", "--stream", "--json").json["stream"]["missed_bouts"] == 0
    assert stella("deploy", "--folder", tmp_path / "device").code == 0
    personal = [find_run(workspace).folder, *workspace.entries("bundles"), *workspace.entries("cache/candidates")]
    assert all(modes(folder) == {0o700, 0o600} for folder in personal)
    assert stat.S_IMODE((tmp_path / "device/current").stat().st_mode) == 0o700

    assert stella("personalize", parent.name, "--erase").code == 2
    assert stella("personalize", result["run"], "--erase").code == 0
    assert not any(folder.exists() for folder in personal) and contents(parent) == untouched


def test_more_data_is_added_for_the_same_wearer_only(stella, population, tmp_path):
    parent = population("linear")

    def windows(**recording):
        result = stella("personalize", "--data", wearer(tmp_path / "me.csv", **recording), "--quick", "--json").json
        assert result["population_run"] == parent.name
        return sum(result["windows"].values())

    assert [windows(), windows(seed=51, seconds=8), windows(subject="you", seconds=8)] == [72, 96, 24]


def test_an_unrecorded_activity_is_not_forgotten(stella, population, tmp_path):
    population()
    result = stella("personalize", "--data", wearer(tmp_path / "me.csv", (0, 1, None)), "--quick", "--json").json
    assert result["unrecorded"] == ["walking fast"] and result["tuned"]
    later = stella("evaluate", "--data", wearer(tmp_path / "later.csv", (0, 1, 2), seed=52), "--json").json
    assert later["test"]["per_class"]["walking fast"]["recall"] > 0.85


def test_a_worse_result_is_not_adopted(stella, workspace, population, tmp_path):
    parent = population("linear")
    # The first 10 s of walking and of walking fast carry each other's label; the held-back windows do not.
    wrong, right = (
        wearer(tmp_path / f"{n}.csv", m, seconds=24).read_text().split("\n")
        for n, m in enumerate([(0, 2, 1), (0, 1, 2)])
    )
    mixed = [w if (row - 1) % 1200 < 500 else r for row, (w, r) in enumerate(zip(wrong, right, strict=True))]
    (tmp_path / "me.csv").write_text("\n".join(mixed))
    outcome = stella("personalize", "--data", tmp_path / "me.csv", "--quick")
    assert outcome.code == 3 and "Nothing was adopted" in outcome.out and "held-back" in outcome.err
    assert workspace.entries("runs") == [parent]


def test_bad_requests_are_explained(stella, population, tiny_profile, tmp_path):
    population("linear")
    several = tiny_profile.with_name("recordings.csv")
    for flags, message in [
        (["--data", several], "--subject: 1, 2, 3, 4, 5"),
        (["--data", several, "--subject", "9"], "subject '9'"),
        (["--data", several, "--subject", "5", "--method", "paper"], "no LLM"),
        (["--data", several, "--k", "0"], "k: "),
        (["--data", wearer(tmp_path / "brief.csv", seconds=2)], "stella enrol"),
        ([], "--data"),
    ]:
        outcome = stella("personalize", *flags)
        assert outcome.code == 2 and message in outcome.err


def test_the_papers_method_exports_with_its_retrieval(stella, workspace, population, tmp_path):
    population("paper")
    data = wearer(tmp_path / "me.csv")
    result = stella("personalize", "--data", data, "--method", "paper", "--k", 2, "--quick", "--json").json
    assert result["after"]["macro_f1"] > result["before"]["macro_f1"] + 0.3
    manifest = Compiler(workspace, find_run(workspace)).bundle(Request(), load_target()).manifest
    assert manifest.model["personal"] == {"method": "paper", "k": 2, "entries": 6}
    assert manifest.accuracy["test"]["macro_f1"] == result["after"]["macro_f1"]


@torch.inference_mode()
def test_the_papers_method_is_what_stock_transformers_computes(tiny_llm):
    names = ("walk", "walk fast left", "sitting", "never recorded")
    torch.manual_seed(0)
    model = InContextStella(ModelSpec(layout="paper", tokens=2, backbone=str(tiny_llm)), signature(names), 0, 2).eval()
    entries, labels, queries = torch.randn(6, 6, 50), torch.tensor([0, 1, 2] * 2), torch.randn(3, 6, 50)
    model.knowledge.encode(model.tower, entries, labels)
    llm, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_llm).eval(), AutoTokenizer.from_pretrained(tiny_llm)

    def text(tokens):
        return llm.get_input_embeddings()(torch.tensor(tokens))

    (stored, keys), (sensed, embeddings) = model.tower(entries), model.tower(queries)
    for scores, tokens, embedding in zip(model(queries).scores, sensed, embeddings, strict=True):
        nearest = torch.cosine_similarity(keys, embedding[None]).topk(2).indices
        examples = [part for i in nearest for part in (model.projector(stored[i]), text(model.label_tokens[labels[i]]))]
        before = torch.cat([*examples, model.projector(tokens), text(tokenizer.encode(PERSONAL_PROMPT))])
        for label, own in enumerate(model.label_tokens):
            logits = llm(inputs_embeds=torch.cat([before, text(own)])[None]).logits[0, len(before) - 1 : -1]
            expected = logits.log_softmax(-1)[range(len(own)), own].mean()
            ruled_out = label != 3 and label not in labels[nearest]
            assert float(scores[label]) == pytest.approx(float(expected) - 100 * ruled_out, abs=1e-3)


@given(counts=st.lists(st.integers(1, 40), min_size=1, max_size=4), seed=st.none() | st.integers(0, 99))
def test_nothing_learnt_shares_a_sample_with_what_is_scored(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    rows = np.arange(20 * len(labels), dtype=np.float32)[:, None]
    windows = Windows(rows, 20, np.arange(0, len(rows), 20), labels, labels.astype(str), np.zeros_like(labels))
    parts = split(labels, 0.5, seed)
    assert sorted(np.concatenate(list(vars(parts).values()))) == list(range(len(labels)))
    learnt = cropped(windows.subset(parts.learnt))
    crops = learnt.take(slice(None))[:, 0].astype(int)
    assert set(learnt.samples.ravel() // 20) == set(parts.learnt)
    assert (np.diff(crops) == 1).all() and (labels[crops // 20] == learnt.labels[:, None]).all()
    for label in range(len(counts)) if seed is None else ():
        own = np.concatenate([part[labels[part] == label] for part in vars(parts).values()])
        assert (np.diff(own) > 0).all()


def test_an_activity_can_be_left_out_to_score_its_rejection(stella, workspace, population):
    parent = population("linear")
    result = stella("evaluate", "--leave-out", "Sitting", "--json").json
    assert result["left_out"] == ["sitting"] and result["run"] != parent.name
    assert result["stream"]["left_out_windows"] == 39
    assert result["test"]["windows"] == 78 and result["stream"]["known_rejected"] < 0.2
    assert workspace.entries("runs")[0] == parent


def test_a_model_with_memory_is_streamed_but_not_tuned(stella, tiny_profile, workspace, tmp_path):
    steps = {"min_steps": 2, "max_steps": 2}
    changes = {"model.family": "mlp-mlp", "model.context.windows": 3, "recipe.encoder": steps, "recipe.sequence": steps}
    train(workspace, load_profile(str(tiny_profile)).changed(changes))
    refused = stella("personalize", "--data", wearer(tmp_path / "me.csv"))
    assert refused.code == 2 and "stella enrol" in refused.err
    bundle = stella("export", "--json").json["bundle"]
    assert stella("evaluate", "--stream", "--json").json["test"]["windows"] == 60
    assert len(stella("enrol", bundle, tmp_path / "me.csv", "--json").json["added"]) == 3
    assert len(stella("predict", bundle, tmp_path / "me.csv", "--json").json["predictions"]) == 72
