"""The agent under Python 3.8 and ONNX Runtime 1.16, behind a real sshd."""

import signal
import socket
import subprocess

import onnx
import psutil
import pytest

from stella_cli.config.target import load_target
from tests.bundles import tiny_model, write_bundle
from tests.devices.parts import BRIEF, PYTHON_ARM, mishap, need, refused, script


def test_a_bundle_is_copied_once_and_again_only_if_damaged(stella, board, tmp_path):
    bundle = write_bundle(tmp_path / "wide", width=800).folder  # several chunks
    first = stella("profile", bundle, *board.options, "--stride", "20ms", "--paced-runs", 3, "--json")
    assert "Copying" in first.err
    assert first.json["runtime"].startswith("ONNX Runtime 1.16")
    assert first.json["machine"]["python"].startswith("3.8")
    assert (first.json["golden"]["cases"], first.json["paced"]["runs"]) == (2, 3)
    assert first.json["parts"]["llm"]["providers"] == ["CPUExecutionProvider"]
    second = stella("profile", bundle, *board.options, *BRIEF)
    assert second.code == 0 and "Copying" not in second.err
    (board.cached[0] / "model.onnx").write_bytes(b"damaged")
    third = stella("profile", bundle, *board.options, *BRIEF)
    assert third.code == 0 and "Copying" in third.err


def test_names_stay_text(stella, board, tmp_path):
    name = "it's a $(echo x) `model`; é.onnx"
    onnx.save(tiny_model(3, 10, 2), tmp_path / name)
    board.python = script(tmp_path / "my $python's folder/python", f'exec {board.python} "$@"')
    assert stella("profile", tmp_path / name, *board.options, *BRIEF).code == 0
    assert [path.name for path in board.cached[0].iterdir()] == [name]


def test_what_the_target_cannot_load_is_refused_before_it_is_copied(stella, board, tmp_path):
    model = tiny_model(3, 10, 2)
    model.opset_import[0].version = 17
    onnx.save(model, tmp_path / "new.onnx")
    outcome = stella("profile", tmp_path / "new.onnx", *board.options, "--target", "jetson-xavier")
    refused(outcome, "opset 17", "free size")
    assert not board.cached


def test_hosts_that_cannot_be_used_are_named_with_the_cause(stella, board, bundle, tmp_path):
    refused(stella("profile", bundle, "--host", "ssh://off"), "Cannot reach ssh://off", "Connection refused")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        refused(stella("doctor", "--host", f"ssh://board:{mute.getsockname()[1]}", "--timeout", "2s"), "timed out")
    refused(stella("profile", bundle, "--host", "ssh://stranger"), "Host key verification failed")
    refused(stella("profile", bundle, "--host", "board", "--python", "python0"), "has no `python0`")
    refused(stella("profile", bundle, *board.options, "--target", "jetson-xavier"), "cannot load tensorrt", "doctor")
    bare = script(tmp_path / "bare", f'exec {board.python} -S "$@"')
    refused(
        stella("profile", bundle, "--host", "board", "--python", bare), "NumPy", f"--host ssh://board --python {bare}`"
    )


def test_a_full_disk_is_refused_before_the_copy(stella, board, tmp_path):
    cache = board.home / ".cache"
    cache.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", cache], check=False).returncode:
        pytest.skip("needs to mount a small disk")
    try:
        refused(stella("profile", write_bundle(tmp_path / "b", width=256).folder, *board.options), "disk is full")
        assert not board.cached
    finally:
        subprocess.run(["umount", "--lazy", cache], check=True)


def test_a_dropped_connection_leaves_no_process(stella, board, bundle):
    with mishap(board.sshd.pid, lambda worker: worker.parent().parent().kill()):
        refused(stella("profile", bundle, *board.options, "--duration", "60s"), "connection to the agent", "was lost")


def test_both_ends_give_up_on_a_connection_that_goes_silent(stella, board, bundle):
    try:
        with mishap(board.sshd.pid, lambda worker: worker.parent().parent().send_signal(signal.SIGSTOP)):
            outcome = stella("profile", bundle, *board.options, "--duration", "60s", "--timeout", "2s")
            refused(outcome, "has not answered for 2 s")
    finally:
        for session in psutil.Process(board.sshd.pid).children():
            session.kill()


def test_doctor_finds_what_a_target_lacks(stella, board):
    outcome = stella("doctor", *board.options, "--target", "raspberry-pi-5")
    assert outcome.code == 3
    assert "needed    Opset: loads 19 (IR 9)" in outcome.out
    assert stella("doctor", "--json").json["ready"]


def test_a_probed_target_describes_the_device_and_can_be_estimated_for(stella, board, bundle, tmp_path):
    path = tmp_path / "my-board.toml"
    assert stella("targets", "probe", *board.options, "--threads", 1, "--output", path).code == 0
    target = load_target(str(path))
    assert (target.max_opset, target.max_ir_version, target.python) == (19, 9, str(board.python))
    assert "int4-llm" not in target.schemes
    assert stella("profile", bundle, "--target", path, "--json").json["source"] == "estimated"
    refused(stella("targets", "probe", "--output", path), "already exists")
    refused(stella("targets", "probe", "--output", tmp_path / "local"), "End --output in .toml")


def test_an_arm_device_gives_the_golden_outputs(stella, board, bundle):
    board.python = need(PYTHON_ARM)
    options = ("--target", "raspberry-pi-5", "--threads", 1, "--timeout", "60s", "--json")
    golden = stella("deploy", bundle, *board.options, *options).json["golden"]
    assert golden == {"cases": 2, "max_difference": pytest.approx(0, abs=1e-4)}
