from pathlib import Path

import pytest

from stella_cli.compiling.shapes import signature_of
from stella_cli.compiling.untrained import Untrained
from stella_cli.config.profile import load_profile
from stella_cli.config.strict import shipped
from stella_cli.data.prepare import prepare
from stella_cli.workspace import read_json
from tests.devices.parts import BRIEF, refused


def test_an_untrained_bundle_is_timed_but_never_picked_or_deployed(stella, tiny_profile, tmp_path):
    point = (tiny_profile, "--random-weights", "--tokens", 2, "--window", "2s", "--labels", "a,b,c,d,e", *BRIEF)
    int4 = stella("profile", *point, "--scheme", "int4", "--json").json
    assert (int4["source"], int4["scheme"], int4["random_weights"], int4["accuracy"]) == ("measured", "int4", True, {})
    manifest = read_json(Path(int4["bundle"], "manifest.json"))
    assert (manifest["labels"], manifest["window_s"], manifest["model"]["tokens"]) == ([*"abcde"], 2, 2)
    assert stella("runs", "--json").json["bundles"] == []
    refused(stella("profile"), "no usable bundle")
    refused(stella("deploy", int4["bundle"], "--folder", tmp_path / "device"), "random weights")
    refused(stella("profile", int4["bundle"], "--target", "jetson-xavier"), "random weights")


@pytest.mark.parametrize("name", sorted(shipped("profiles").keys() - {"own-data"}))
def test_a_built_in_profile_needs_no_recordings_and_no_download(workspace, name):
    point = Untrained(workspace, load_profile(name))
    assert not point.profile.model.uses_llm or point.profile.model.backbone == "random:gpt2"
    assert point.signature.window_samples == round(point.profile.window.length * point.signature.rate_hz)
    assert point.signature.devices


@pytest.mark.parametrize(("name", "file"), [("mhealth-6ch", "mhealth-6ch.zip"), ("usc-had-5s", "USC-HAD.zip")])
def test_the_published_shapes_are_those_of_the_recordings(workspace, shared_data, name, file):
    real, assumed = (
        prepare(load_profile(name, shared_data / file), workspace),
        signature_of(load_profile(name), workspace),
    )
    assert sorted(assumed.labels) == sorted(real.signature.labels)
    for fact in ("rate_hz", "window_samples"):
        assert getattr(assumed, fact) == getattr(real.signature, fact)
    assert sorted(assumed.devices) == sorted(real.signature.devices)


def test_counts_stand_for_channels_and_labels(workspace):
    signature = signature_of(load_profile("own-data").changed({"window.rate": 25}), workspace, ["9"], ["4"])
    assert (len(signature.channels), len(signature.labels), signature.window_samples) == (9, 4, 50)
    assert signature.devices == (((0, 1, 2), (3, 4, 5)), ((6, 7, 8),))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["own-data"], "--channels 6 --labels 12 --rate 50Hz"),
        (["--labels", "1"], "two or more labels"),
        (["--labels", "a,a"], "all unlike"),
        (["--channels", "99999999999"], "1 to 1000"),
        (["usc-had", "--window", "10ms"], "this one would hold 1."),
        (["--scheme", "auto"], "no accuracy"),
        (["--scheme", "int4", "--target", "jetson-xavier"], "cannot load int4"),
        (["--scheme", "int4-llm", "--model", "linear"], "no LLM"),
    ],
)
def test_a_point_that_cannot_be_built_is_refused(stella, options, words):
    refused(stella("profile", "--random-weights", *options), words)
