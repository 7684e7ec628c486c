"""A small workspace and a bundle as this format's first release wrote them, for every later one to open.

    python -m tests.stored.fixtures

writes them again. Once a format has been released, keep its files, and raise the format's number for new ones.
"""

import io
import json
import os
import shutil
import tarfile
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from stella_cli.commands.app import app
from stella_cli.runtime import bundle
from stella_cli.workspace import FORMAT_VERSION, Workspace, read_json, write_json
from tests.recordings import write_plain_csv

HERE = Path(__file__).parent
WORKSPACE = HERE / f"workspace-{FORMAT_VERSION}.tar.xz"
BUNDLE = HERE / f"bundle-{bundle.FORMAT_VERSION}"
_PLACE = "$FIXTURE"  # stands for the folder that the archive is unpacked into

PROFILE = """
data.path = "recordings.csv"
split = { validation_subjects = ["2"], test_subjects = ["3"] }
window = { length = "1s", stride = "1s" }

[model]
backbone = "llm"
projector_width = 16
context.windows = 3
tower = { widths = [8, 8, 16], depths = [0, 1, 0], attention_blocks = 0, stem_stride = 2 }

[recipe]
tower = { min_steps = 45, max_steps = 45, batch_size = 16, learning_rate = 0.02 }
align = { min_steps = 20, max_steps = 20, batch_size = 16, learning_rate = 0.02 }
encoder = { min_steps = 1, max_steps = 1, batch_size = 2 }
augmentation.interference = 0
sequence = { min_steps = 1, max_steps = 1, batch_size = 2 }
"""
SEARCH = "--window 1s --rate 20Hz --channels all --tokens 1 --scheme int8 --threads 4 --target raspberry-pi-5"


def unpack(folder, archive=WORKSPACE):
    """`workspace`, beside the recordings, backbone and profile that made it. Returns the ids of what it holds."""
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    _relocate(folder, _PLACE, folder.resolve().as_posix())
    return read_json(folder / "ids.json")


def _relocate(folder, old, new):
    for path in folder.glob("workspace/**/*.json"):
        if old in path.read_text(encoding="utf-8"):
            times = path.parent.stat()  # they say which entry is the newest
            write_json(path, json.loads(json.dumps(read_json(path)).replace(old, new)))
            os.utime(path.parent, ns=(times.st_atime_ns, times.st_mtime_ns))


def stella(line):
    with redirect_stdout(io.StringIO()) as printed:
        app([*line.split(), "--json"], standalone_mode=False)
    return json.loads(printed.getvalue())


def _with_repeating_weights(workspace, trained):
    """HiT-HAR has one size. Weights that repeat pack into a few kB, and still show any change in its function."""
    import torch

    from stella_cli.training.inference import load_model
    from stella_cli.training.run_writer import write_run
    from stella_cli.training.runs import find_run

    run = find_run(workspace, trained)
    model, data = load_model(run), run.data(workspace)
    for weight in model.learned_state().values():
        weight.detach().copy_(weight.flatten()[torch.arange(weight.numel()) % 37].view(weight.shape))
    workspace.discard("runs", run.id)
    record = {key: value for key, value in run.record.items() if key != "format"}
    return workspace.entry("runs", run.id, lambda draft: write_run(draft, model, run.profile, data, record)).name


def _fill(folder):
    from tests.tiny import write_llm

    write_llm(folder / "llm", n_embd=32, n_layer=1, n_head=2, n_positions=64)
    write_plain_csv(folder / "recordings.csv", subjects=3, seconds=8, rate=20)
    write_plain_csv(folder / "wearer.csv", subjects=1, seconds=8, rate=20, seed=1)
    (folder / "tiny.toml").write_text(PROFILE)
    workspace = Workspace.open()
    ids = {"hit-har": _with_repeating_weights(workspace, stella("train tiny.toml --model hit-har")["run"])}
    ids["stella"] = stella("train tiny.toml")["run"]
    ids["linear"] = read_json(workspace.root / "runs" / ids["stella"] / "run.json")["parent"]
    ids["personal"] = stella(f"personalize {ids['stella']} --data wearer.csv --quick")["run"]
    ids["personal bundle"] = Path(stella(f"export {ids['personal']}")["bundle"]).name
    ids["front end"] = Path(stella(f"export {ids['stella']} --front-end")["bundle"]).name
    ids["search"] = stella(f"recommend tiny.toml --stride 1s {SEARCH}")["search"]
    ids["bundle"] = Path(stella(f"quantize {ids['stella']} --scheme int4-llm")["bundle"]).name
    stella(f"profile {ids['bundle']} --runs 5 --paced-runs 0")
    stella(f"analyze {ids['stella']} --permutations 100")
    shutil.rmtree(BUNDLE, ignore_errors=True)
    shutil.copytree(workspace.root / "bundles" / ids["bundle"], BUNDLE)
    stella(f"enrol {ids['personal bundle']} wearer.csv")
    (workspace.root / "bundles" / ids["bundle"]).touch()
    write_json(folder / "ids.json", ids)


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(folder := Path(scratch).resolve())
        os.environ["STELLA_WORKSPACE"] = "workspace"
        _fill(folder)
        for transient in ("data", "locks", "partial"):
            shutil.rmtree(folder / "workspace" / transient)
        _relocate(folder, folder.as_posix(), _PLACE)
        with tarfile.open(WORKSPACE, "w:xz") as packed:
            for path in sorted(folder.iterdir()):
                packed.add(path, path.name, filter=_anonymous)
    print(f"{WORKSPACE.name}: {WORKSPACE.stat().st_size / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
