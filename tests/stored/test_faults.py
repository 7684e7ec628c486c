"""A slice of `benchmarks/faults.py`, and the faults that a slice would seldom hit."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.faults import CASES
from stella_cli.runtime import store
from stella_cli.training.checkpoint import Position, TrainingState

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and Linux's locks")


@linux
def test_killed_damaged_and_shared_work_is_completed():
    can_mount = not subprocess.run("unshare -Urm mount -t tmpfs none /tmp", shell=True, capture_output=True).returncode
    options = ["--only", "first train,enrol", "--points", "2", "--faults", "kill,damage,share" + ",fill" * can_mount]
    command = [sys.executable, "-m", "benchmarks.faults", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("kill 2/2") == done.stdout.count("damage 6/6") == 2


def test_a_checkpoint_with_one_changed_bit_is_not_resumed(tmp_path):
    def state(value, step):
        weight = torch.full((64,), value)
        return TrainingState({"w": weight}, torch.optim.SGD([weight]), Position(step))

    state(1.0, 7).save(path := tmp_path / "checkpoint")
    (resumed := state(0.0, 0)).resume(path)
    assert (resumed.position.step, resumed.weights["w"].sum()) == (7, 64)
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        (fresh := state(0.0, 0)).resume(path)
        assert (fresh.position.step, fresh.weights["w"].sum()) == (0, 0)


@linux
@pytest.mark.parametrize("moved", [False, True])
def test_an_interrupted_switch_keeps_the_way_back(tmp_path, monkeypatch, moved):
    old, new = (tmp_path / store.RELEASES / name for name in ("old", "new"))
    monkeypatch.setattr(store.os, "sync", lambda: None)
    for release in (old, new):
        release.mkdir(parents=True)
        store.switch(tmp_path, release)
    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr(*((store, "_finish_switch") if moved else (store.os, "sync")), lambda *_: sys.exit())
        store.switch(tmp_path, old)
    with store.only_deployment(tmp_path):
        links = [store.linked(tmp_path, name) for name in (store.CURRENT, store.PREVIOUS)]
    assert links == ([old, new] if moved else [new, old])


def test_the_manual_counts_the_scripts_command_lines():
    page = (Path(__file__).parents[2] / "docs/bundles.md").read_text(encoding="utf-8")
    assert f"It has {len(CASES)} command lines" in page
