import csv
import subprocess

import numpy as np

from tests.bundles import write_bundle
from tests.devices.parts import refused, script


def model_in(home):
    return (home / "current/model.onnx").read_bytes()


def test_a_deployed_model_runs_on_the_device_with_nothing_installed(stella, board, bundle, tmp_path):
    result = stella("deploy", bundle, *board.options, "--json").json
    assert result["folder"] == str(board.home / "stella/current")
    samples = np.random.default_rng(0).normal(size=(100, 3))
    text = "time,acc_x,acc_y,acc_z\n" + "".join(f"{i / 25},{x},{y},{z}\n" for i, (x, y, z) in enumerate(samples))
    (tmp_path / "samples.csv").write_text(text)
    command = [board.python, f"{result['folder']}/run.py", "-"]
    ran = subprocess.run(command, input=text, capture_output=True, text=True, cwd="/", check=True)
    there, here = (
        [(row["start_s"], row["label"]) for row in csv.DictReader(output.splitlines())]
        for output in (ran.stdout, stella("predict", bundle, tmp_path / "samples.csv").out)
    )
    assert there == here and len(there) == 3


def test_a_broken_transfer_leaves_the_previous_model_working(stella, board, bundle, tmp_path):
    assert stella("deploy", bundle, *board.options).code == 0
    large = write_bundle(tmp_path / "large", width=800).folder
    disk_fills = script(tmp_path / "disk-fills", f'ulimit -f 1000; exec {board.python} "$@"')
    refused(stella("deploy", large, "--host", "board", "--python", disk_fills), "could not read or write")
    cable_drops = script(tmp_path / "cable-drops", f'dd bs=64k count=20 status=none | {board.python} "$@"')
    refused(stella("deploy", large, "--host", "board", "--python", cable_drops), "was lost")
    assert model_in(board.home / "stella") == (bundle / "model.onnx").read_bytes()
    assert len(board.cached) == 1


def test_releases_switch_only_once_verified_and_can_be_rolled_back(stella, tmp_path):
    home = tmp_path / "it's $HOME"
    bundles = [write_bundle(tmp_path / f"b{seed}", seed=seed) for seed in range(3)]
    refused(stella("deploy", "--rollback", "--folder", home), "no previous model")
    for bundle in (*bundles, bundles[2]):
        assert stella("deploy", bundle.folder, "--folder", home).code == 0
    wrong = write_bundle(tmp_path / "wrong", seed=9, golden=bundles[0].manifest.golden)
    refused(stella("deploy", wrong.folder, "--folder", home), "wrong `scores`", code=3)
    refused(stella("deploy", write_bundle(tmp_path / "none", golden=[]).folder, "--folder", home), "no golden")
    assert model_in(home) == bundles[2].model_path.read_bytes()
    assert len(list((home / "releases").iterdir())) == 2
    assert stella("deploy", "--rollback", "--folder", home).code == 0
    assert model_in(home) == bundles[1].model_path.read_bytes()


def test_a_rollback_that_was_cut_short_is_finished_and_a_damaged_one_refused(stella, tmp_path):
    home, (old, new) = tmp_path / "home", (write_bundle(tmp_path / f"b{seed}", seed=seed) for seed in range(2))
    releases = [stella("deploy", each.folder, "--folder", home, "--json").json["release"] for each in (old, new)]
    (home / "current").rename(home / ".previous.new")  # as a kill between the two renames leaves it
    (home / "current").symlink_to(f"releases/{releases[0]}")
    done = stella("deploy", "--rollback", "--folder", home, "--json").json
    assert [done["release"], done["previous"]] == releases
    (home / "previous/model.onnx").write_bytes(b"damaged")
    refused(stella("deploy", "--rollback", "--folder", home), releases[1])
    assert model_in(home) == old.model_path.read_bytes()


def test_a_damaged_release_is_replaced(stella, bundle, tmp_path):
    home = tmp_path / "home"
    options = ("--folder", home, "--target", "jetson-xavier")
    assert "on this machine's CPU and not on jetson-xavier" in stella("deploy", bundle, *options).out
    assert "'provider': 'TensorRT'" in (home / "current/run.py").read_text()
    (home / "current/model.onnx").write_bytes(b"damaged")
    assert stella("deploy", bundle, *options).code == 0
    assert model_in(home) == (bundle / "model.onnx").read_bytes()


def test_places_that_will_not_do_are_refused(stella, bundle, tmp_path):
    refused(stella("deploy", bundle), "nowhere to deploy")
    refused(stella("deploy", bundle, "--host", "adb://"), "app's assets")
    refused(stella("deploy", bundle, "--folder", bundle / "model.onnx"), "is a file")
    (tmp_path / "mine/current").mkdir(parents=True)
    refused(stella("deploy", bundle, "--folder", tmp_path / "mine"), "stella did not make it")
