"""Generated files under the names that the manual uses, and settings that make every workload tiny."""

import http.server
import os
import shutil
import threading
import tomllib
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from benchmarks.generated import write_download
from stella_cli.compiling import builder
from stella_cli.config import profile, strict
from stella_cli.profiling import compare, plan, probe
from tests.analysis.narrated import CLASS_OF, write_narrations
from tests.bundles import tiny_model
from tests.manual.pages import ROOT
from tests.recordings import CHANNELS, as_csv, motion, write_plain_csv
from tests.tiny import PROFILE, write_llm

LABELS = ("sitting", "walking", "cycling")
BACKBONE, LABELLER = "openai-community/gpt2", "Qwen/Qwen3-8B"


def write_files():
    """Into the current folder. Data sets hold the same recordings, so that commands share their runs."""
    recordings = write_plain_csv(Path("recordings.csv"), labels=LABELS, seconds=16)
    for name in ("recordings.zip", "USC-HAD.zip", "classyglass-1A.zip", "tug-watch.zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.write(recordings)
    for name, files in (("ego4d-folder", [recordings]), ("benchmarks", (ROOT / "benchmarks").glob("*.toml"))):
        Path(name).mkdir()
        for file in files:
            shutil.copy(file, name)
    write_download(Path("download.zip"), 500)
    write_plain_csv(Path("new-recordings.csv"), subjects=1, labels=LABELS, seed=1)
    write_plain_csv(Path("me.csv"), subjects=1, labels=LABELS, seconds=40, seed=2)
    for name, label in (("walk.csv", 1), ("rowing.csv", 3)):
        Path(name).write_text(as_csv(f"time,{','.join(CHANNELS)}", np.arange(600) / 50, motion(label, 12)))
    write_narrations(Path("narrations.csv"), list(CLASS_OF)[::4])
    model = tiny_model(6, "samples", 3)
    model.graph.input[0].name = model.graph.node[0].input[0] = "x"
    onnx.save(model, "mine.onnx")


def serial_port():
    """A named pipe, into which a sensor writes lines with no clock."""
    os.mkfifo(port := Path("port"))
    lines = as_csv(",".join(CHANNELS), motion(1, 6, rate=119))
    threading.Thread(target=port.write_text, args=[lines], daemon=True).start()
    return str(port)


@contextmanager
def mirror():
    """The address of a server of the current folder."""
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def fill_hub_cache(cache, llm):
    """As if each model had been downloaded once."""
    for name, source in ((BACKBONE, llm), (LABELLER, write_llm(Path("labeller"), n_positions=2048))):
        folder, revision = cache / f"models--{name.replace('/', '--')}", "0" * 40
        shutil.copytree(source, folder / "snapshots" / revision)
        (folder / "refs").mkdir()
        (folder / "refs/main").write_text(revision)


def shrink():
    """Every built-in profile reads the generated recordings, models are tiny, and timings are brief."""
    tiny = tomllib.loads(PROFILE.format(data="", backbone=BACKBONE, validation="", test=""))
    tiny = {"model": tiny["model"], "recipe": tiny["recipe"]}
    tiny["recipe"]["encoder"] = tiny["recipe"]["sequence"] = {"min_steps": 2, "max_steps": 2, "batch_size": 2}
    own = strict.read_with_parents("profiles", strict.locate("profiles", profile.OWN_DATA_PROFILE))
    own["data"] = {"path": str(Path("recordings.csv").absolute())}

    def read(kind, path):
        built_in = path in strict.shipped(kind).values() or path.parent.name == "benchmarks"
        return strict.merged(strict.read_with_parents(kind, path) | (own if built_in else {}), tiny)

    profile.read_with_parents = read
    plan.BACK_TO_BACK_S = plan.QUICK_S = plan.PACED_S = 0.05
    compare.ROUNDS, probe._WIDTH = 2, 64


def trace_each_model_once():
    """PyTorch's exporter takes seconds even for a tiny model, and many commands give it the same one."""
    trace, graphs = builder.trace, {}

    def remembered(module, *arguments):
        key = repr(module), *(tensor.float().numpy().tobytes() for tensor in module.state_dict().values())
        if key not in graphs:
            graphs[key] = trace(module, *arguments)
        return graphs[key].clone()

    builder.trace = remembered
