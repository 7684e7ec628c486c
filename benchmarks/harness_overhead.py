"""What the harness adds to a run, what ssh adds to a profile, and how lean the process that runs a model is.

tests/setup_devices.sh && python benchmarks/harness_overhead.py
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parents[1]))

from stella_cli.compiling.untrained import Untrained
from stella_cli.config.profile import load_profile
from stella_cli.config.target import load_target
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.profile import profile_model
from stella_cli.runtime import timing
from stella_cli.runtime.engines import open_engine
from stella_cli.workspace import Workspace
from tests.bundles import tiny_model
from tests.devices.servers import ssh_server


def overhead_us(path: Path, shape: tuple[int, ...], runs: int) -> tuple[float, float]:
    """A bare `session.run`, timed as a whole loop, and what the harness reports beyond it. They take turns."""
    engine, inputs = open_engine(path, threads=1), {"window": np.ones(shape, np.float32)}
    names = [output.name for output in engine.session.get_outputs()]
    bare, reported = [], []
    for _ in range(41):
        start = time.perf_counter()
        for _ in range(runs):
            engine.session.run(names, inputs)
        bare.append((time.perf_counter() - start) / runs * 1e6)
        reported.append(np.mean(timing.back_to_back(partial(engine.run, inputs), runs)["samples_ms"]) * 1e3)
    return float(np.median(bare)), float(np.median(np.subtract(reported, bare)))


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "stella_cli", "profile", "--paced-runs", "0", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    return time.perf_counter() - start


def main(scratch: Path) -> None:
    workspace, local = Workspace.open(), load_target()
    bundle = Untrained(workspace, load_profile("usc-had-5s")).bundle("int4-llm", local)
    onnx.save(tiny_model(3, 50, 3), scratch / "tiny.onnx")
    shape = (1, len(bundle.manifest.channels), bundle.manifest.window_samples)
    for name, case in {
        "tiny": (scratch / "tiny.onnx", (1, 3, 50), 1000),
        "int4": (bundle.model_path, shape, 10),
    }.items():
        bare, added = overhead_us(*case)
        print(f"Harness, {name} model: {added:+.1f} µs on {bare:.1f} µs (target: under 2% or 20 µs)")

    result = profile_model(workspace, bundle, local, Plan(quick=True))
    print(
        f"A {result['size_bytes'] / 1e6:.0f} MB model: {result['peak_rss_bytes'] / 1e6:.0f} MB peak (target: 144), "
        f"first prediction after {result['cold_start_ms']:.0f} ms (target: 500)"
    )

    with ssh_server(scratch):
        os.environ["PATH"] = f"{scratch}/bin:{os.environ['PATH']}"
        remote = (bundle.folder, "--host", "ssh://board", "--python", sys.executable)
        first = seconds(*remote)
        here, there = np.median([(seconds(bundle.folder), seconds(*remote)) for _ in range(3)], axis=0)
    print(
        f"A profile: {here:.2f} s here, {first:.2f} s over ssh at first, then {there - here:+.2f} s (target: under +3)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
