"""The commands as a user types them."""

import csv
import io
import os
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from stella_cli.compiling.schemes import Request
from stella_cli.config.profile import load_profile
from stella_cli.config.strict import shipped
from stella_cli.config.target import load_target
from stella_cli.data.prepare import prepare
from tests.bundles import write_bundle
from tests.recordings import as_csv, motion, write_plain_csv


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


def test_a_run_and_its_bundle_score_other_recordings_alike(stella, compilers, tmp_path):
    compiler, others = compilers("prefix"), write_plain_csv(tmp_path / "others.csv", subjects=2, seed=3)
    bundle, here = compiler.bundle(Request("fp32"), load_target()), ("--workspace", compiler.workspace.root, "--json")
    own = stella("evaluate", bundle.folder, *here).json["test"]
    assert own["macro_f1"] == bundle.manifest.accuracy["test"]["macro_f1"]
    for model in (compiler.run.id[:6], bundle.folder):
        scored = stella("evaluate", model, "--data", others, *here).json["test"]
        assert (list(scored["per_subject"]), scored["accuracy"] > 0.9) == (["1", "2"], True)
    listed = stella("runs", *here).json
    assert (compiler.run.id, str(bundle.folder)) in [(row["run"], row["bundle"]) for row in listed["bundles"]]
    assert compiler.run.id in stella("runs", *here[:2]).out


def test_predict_and_enrol_take_the_newest_bundle(stella, workspace, tmp_path):
    older, newer = (write_bundle(workspace.folder("bundles", name)).folder for name in ("aaa", "bbb"))
    os.utime(older, (0, 0))
    (file := tmp_path / "me.csv").write_text(as_csv("ax,ay,az", motion(1)[:, :3]))
    assert stella("predict", file, "--json").json["bundle"] == str(newer)
    assert stella("predict", "aa", file, "--json").json["bundle"] == str(older)
    assert stella("enrol", file, "--label", "rowing", "--json").json["bundle"] == str(newer)
    assert [len(stella("enrol", *name, "--list", "--json").json["enrolled"]) for name in ([], ["aa"])] == [1, 0]
    for arguments in (["predict"], ["predict", newer], ["enrol", newer]):
        assert "give a recording" in stella(*arguments).err


def test_a_terminal_shows_a_bar_until_the_result_comes(workspace):
    pty, screen = pytest.importorskip("pty"), b""
    ours, theirs = pty.openpty()
    command, terminal = [sys.executable, "-m", "stella_cli", "profiles"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=terminal), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    before, _, after = screen.decode().rpartition("\x1b[2K")  # the last line to be erased
    assert "stella profiles" in before and "0:00:0" in before and "usc-had" not in before
    assert "usc-had" in after and "0:00:0" not in after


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
