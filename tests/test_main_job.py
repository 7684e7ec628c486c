"""The commands as a user types them."""

import csv
import io
import os
import socket
import subprocess
import sys

import pytest
import typer.main

from stella_cli.commands.app import app
from stella_cli.config.profile import load_profile
from stella_cli.config.strict import shipped
from stella_cli.data.prepare import prepare
from tests.recordings import write_plain_csv


def test_the_real_gpt2_from_training_to_prediction(stella, workspace, tmp_path):
    profile = tmp_path / "quick.toml"
    profile.write_text(
        'extends = "watch"\n[recipe.tower]\nmax_steps = 250\n[recipe.align]\nmax_steps = 50\nbatch_size = 32\n'
    )
    trained = stella("train", profile, "--json").json
    assert trained["parameters"]["total"] - trained["parameters"]["trainable"] == 124_439_808
    assert trained["test"]["macro_f1"] > 0.7
    quantized = stella("quantize", "--scheme", "int4-llm", "--json").json
    assert quantized["size_bytes"] < 55e6
    assert quantized["quantized_share"] > 0.98
    assert quantized["agreement"] > 0.95
    assert quantized["test"]["macro_f1"] == pytest.approx(trained["test"]["macro_f1"], abs=0.03)

    data = prepare(load_profile("watch"), workspace)
    rows = data.test.samples[data.test.starts[0] :][:600]
    recording = tmp_path / "recording.csv"
    lines = [f"{i / 50},{','.join(map(str, row))}" for i, row in enumerate(rows)]
    recording.write_text("\n".join([f"time,{','.join(data.signature.channels)}", *lines]))
    labels = [
        row["label"] for row in csv.DictReader(io.StringIO(stella("predict", quantized["bundle"], recording).out))
    ]
    assert len(labels) == 9
    assert max(labels, key=labels.count) == data.signature.labels[data.test.labels[0]]


def test_each_step_picks_up_the_last_and_says_so(stella, tiny_profile, tmp_path):
    trained = stella("train", tiny_profile, "--json").json
    evaluated = stella("evaluate")
    assert f"Using the newest run, {trained['run']}" in evaluated.err
    assert all(part in evaluated.out for part in ("Per class", "Per subject", "Confusion", "walking fast"))
    assert sum(map(sum, trained["test"]["confusion"])) == trained["test"]["windows"]
    assert list(trained["test"]["per_subject"]) == ["5"]

    compared = stella("quantize", "--scheme", "all", "--json").json
    assert [row["scheme"] for row in compared["schemes"]] == ["fp32", "fp16", "int8", "int4", "int8-llm", "int4-llm"]
    assert compared["scheme"] != "fp16"
    assert "do not choose it" in stella("quantize", "--scheme", "all").out
    exported = stella("export", "--json").json
    assert (exported["scheme"], exported["quantized_share"], exported["agreement"]) == ("fp32", 0, 1)
    assert stella("evaluate", exported["bundle"], "--json").json["test"]["macro_f1"] == exported["test"]["macro_f1"]
    assert stella("profile", "--stride", "50ms", "--json").json["bundle"] == exported["bundle"]

    others = write_plain_csv(tmp_path / "others.csv", subjects=2, seed=3)
    for model in (trained["run"][:6], exported["bundle"]):
        scored = stella("evaluate", model, "--data", others, "--json").json["test"]
        assert (list(scored["per_subject"]), scored["accuracy"] > 0.9) == (["1", "2"], True)
    listed = stella("runs", "--json").json
    assert (listed["runs"][0]["run"], len(listed["bundles"])) == (trained["run"], 6)
    assert trained["run"] in stella("runs").out


def test_a_run_refuses_recordings_that_changed(stella, tiny_profile, tmp_path):
    data = write_plain_csv(tmp_path / "mine.csv")
    assert stella("train", tiny_profile, "--data", data, "--model", "linear").code == 0
    write_plain_csv(data, seed=1)
    outcome = stella("export")
    assert (outcome.code, "have changed" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--data", "missing.csv"], "missing.csv"),
        (["train", "wach"], "Did you mean watch"),
        (["train", "--layout", "sideways"], "model.layout"),
        (["train", "--tokens", "0"], "model.tokens"),
        (["train", "--window", "soon"], "like 2.5s"),
        (["train", "--window", "1h"], "longer than every recording"),
        (["train", "--test-subjects", "99"], "99"),
        (["train", "--backbone", "./nowhere"], "does not exist"),
        (["train", "--device", "tpu"], "no device 'tpu'"),
        (["evaluate"], "stella train"),
        (["export", "abc123"], "stella runs"),
        (["quantize"], "stella train"),
        (["profile"], "stella train"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(stella, workspace, arguments, cause):
    outcome = stella(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
    assert workspace.entries("runs") == workspace.entries("bundles") == []


def test_every_fault_in_a_profile_is_reported_at_once(stella, tmp_path):
    (tmp_path / "mine.toml").write_text("[model]\ntokenz = 4\n[window]\nlength = -1\n")
    outcome = stella("train", tmp_path / "mine.toml")
    assert outcome.code == 2
    assert "model.tokenz: unknown key" in outcome.err
    assert "window.length" in outcome.err


def test_no_network_for_the_first_download(workspace, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        outcome = subprocess.run(
            [sys.executable, "-m", "stella_cli", "train"],
            env=os.environ | hub,
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert outcome.returncode == 2
    assert "Could not download the backbone" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert workspace.entries("runs") == []


@pytest.mark.parametrize("name", shipped("profiles"))
def test_a_printed_profile_loads_as_the_same_profile(stella, tmp_path, name):
    (tmp_path / f"{name}.toml").write_text(stella("profiles", name).out)
    assert load_profile(str(tmp_path / f"{name}.toml")) == load_profile(name)


def leaves(command):
    children = getattr(command, "commands", {}).values()
    return [leaf for child in children for leaf in leaves(child)] or [command]


@pytest.mark.parametrize("command", leaves(typer.main.get_command(app)), ids=lambda command: command.name)
def test_every_command_has_an_example_and_the_common_options(command):
    assert "stella " in f"{command.help}{command.epilog}".partition("Example")[2]
    assert {"--json", "--workspace"} <= {name for option in command.params for name in option.opts}
