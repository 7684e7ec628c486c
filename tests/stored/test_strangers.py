"""Someone else's bundle, run, profile or backbone runs none of their code, and leads to no other file."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import external_data_helper, helper

from stella_cli.config.model import ModelSpec
from stella_cli.config.profile import load_profile
from stella_cli.models.backbone import load_backbone
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import file_sha256, read_json, write_json
from tests.stored.fixtures import BUNDLE


class Trap:
    """Unpickling it leaves a folder behind."""

    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.fixture
def refused(stella):
    def check(message, *command):
        outcome = stella(*command)
        assert (outcome.code, message in outcome.err, Path("sprung").exists()) == (2, True, False), outcome.err

    return check


@pytest.fixture
def bundle(ids):
    return Path(shutil.copytree(BUNDLE, "theirs"))


@pytest.fixture
def run(workspace, ids):
    return lambda kind: Path(shutil.copytree(workspace.root / "runs" / ids[kind], f"their-{kind}"))


def edit(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


def with_model(bundle, model):
    (path := bundle / "model.onnx").write_bytes(model.SerializeToString())
    edit(bundle / "manifest.json", model_bytes=path.stat().st_size, model_sha256=file_sha256(path))


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_a_graph_cannot_take_weights_from_outside_its_folder(refused, bundle, way):
    model = onnx.load(bundle / "model.onnx")
    weight = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    (secret := Path("secret").resolve()).write_bytes(weight.raw_data)
    (bundle / "link").symlink_to(secret)
    external_data_helper.set_external_data(weight, "link")
    weight.external_data[0].value = {"parent": "../secret", "absolute": str(secret), "link": "link"}[way]
    weight.ClearField("raw_data")
    with_model(bundle, model)
    refused("cannot load", "predict", bundle, "wearer.csv")
    refused("model.onnx", "profile", bundle, "--target", "raspberry-pi-5")


@pytest.mark.parametrize(("operator", "domain"), [("PyOp", "ai.onnx.contrib"), ("EPContext", "com.microsoft")])
def test_a_graph_cannot_bring_operators_or_engines_of_its_own(refused, bundle, operator, domain):
    model = onnx.load(bundle / "model.onnx")
    next(node for node in model.graph.node if "scores" in node.output).output[0] = "inner"
    model.graph.node.append(helper.make_node(operator, ["inner"], ["scores"], domain=domain, ep_cache_context="plan"))
    model.opset_import.append(helper.make_opsetid("ai.onnx.contrib", 1))
    with_model(bundle, model)
    refused("cannot load", "predict", bundle, "wearer.csv")
    refused("cannot load", "deploy", bundle, "--folder", "deployed")


@pytest.mark.parametrize("name", ["model.onnx", "manifest.json", "knowledge", "knowledge/1.npz"])
def test_a_link_in_a_bundle_is_not_followed(stella, refused, bundle, name):
    assert stella("enrol", bundle, "wearer.csv").code == 0
    next(bundle.glob("knowledge/*")).rename(bundle / "knowledge/1.npz")
    (bundle / name).symlink_to((bundle / name).rename("elsewhere").resolve())
    refused("is a link", "predict", bundle, "wearer.csv")
    stella("enrol", bundle, "--erase-all")
    assert Path("elsewhere").is_file() or len(list(Path("elsewhere").iterdir())) == 3


def test_ids_cannot_be_paths(refused, bundle, run):
    edit(bundle / "manifest.json", run=f"../../{run('linear')}")
    refused("plain names", "evaluate", bundle)
    edit((personal := run("personal")) / "run.json", parent="../../their-linear")
    refused("not a run's id", "personalize", personal, "--data", "wearer.csv")


def test_a_run_from_elsewhere_leads_to_no_recordings_backbone_or_download(stella, refused, run):
    linear, full = run("linear"), run("stella")
    refused("nothing outside it is read, and its recordings are", "export", linear)
    assert stella("evaluate", linear, "--data", "wearer.csv", "--json").json["test"]["accuracy"] > 0.5
    refused("its backbone is", "evaluate", full, "--data", "wearer.csv")
    profile = read_json(full / "profile.json")
    for backbone in ({"backbone": "someone/model"}, {"backbone": ModelSpec().backbone, "revision": "../../x"}):
        write_json(full / "profile.json", profile | {"model": profile["model"] | backbone})
        refused("its backbone is", "export", full)
    (linear / "weights.safetensors").symlink_to((linear / "weights.safetensors").rename("elsewhere").resolve())
    refused("is a link", "evaluate", linear, "--data", "wearer.csv")


def test_no_array_is_unpickled(stella, refused, bundle, run):
    trap, personal = np.array([Trap()]), run("personal")
    edit(personal / "profile.json", model={"family": "linear"})
    np.save(personal / "validation-scores.npy", trap)
    edit(personal / "run.json", id="theirs", validation_sha256=file_sha256(personal / "validation-scores.npy"))
    refused("validation-scores.npy is damaged", "evaluate", personal)
    np.savez(personal / "train.npz", samples=trap)
    refused("train.npz is damaged", "evaluate", personal)
    (bundle / "knowledge").mkdir()
    np.savez(bundle / "knowledge/1.npz", facts=trap)
    np.savez(bundle / "knowledge/2.npz", facts="{}")
    outcome = stella("predict", bundle, "wearer.csv")
    assert (outcome.code, outcome.err.count("so it is not used"), Path("sprung").exists()) == (0, 2, False)


def test_a_profile_extends_only_what_is_built_in_and_finds_its_backbone_beside_it(refused, ids, monkeypatch):
    Path("theirs.toml").write_text('extends = "tiny.toml"')
    refused("not built in", "train", "theirs.toml")
    backbone = Path("llm").resolve()
    monkeypatch.chdir("workspace")
    assert load_profile("../tiny.toml").model.backbone == str(backbone)


def test_a_backbone_runs_no_code_of_its_own(ids, monkeypatch):
    monkeypatch.setattr(
        "transformers.modeling_utils.lazy_import_flash_attention", lambda *_, **__: Path("sprung").mkdir()
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    spec, config = ModelSpec(backbone=str(Path("llm").resolve())), Path("llm/config.json")
    Path("llm/own.py").write_text("import os\nos.mkdir('sprung')")
    edit(config, auto_map={"AutoModelForCausalLM": "own.Model", "AutoConfig": "own.Config"}, attn_implementation="a/b")
    assert type(load_backbone(spec).decoder).__module__.startswith("transformers.models.")
    Path("llm/model.safetensors").unlink()
    torch.save({"weight": Trap()}, "llm/pytorch_model.bin")
    with pytest.raises(InputError, match="not a causal language model"):
        load_backbone(spec)
    edit(config, model_type="own")
    with pytest.raises(InputError, match="custom code"):
        load_backbone(spec)
    assert not Path("sprung").exists()
