"""A HiT-HAR streaming step against running all 30 windows in PyTorch, timed in one run.

python benchmarks/hit_har.py RUN [--workspace FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from speed import THREADS, median_ms

from stella_cli.compiling.compiler import Compiler
from stella_cli.compiling.schemes import Request
from stella_cli.config.target import load_target
from stella_cli.reports.terminal import line, megabytes, table
from stella_cli.runtime.engines import open_engine
from stella_cli.training.inference import load_model
from stella_cli.training.runs import find_run
from stella_cli.workspace import Workspace

WHOLE = "PyTorch fp32, all 30 windows"


def stepper(bundle):
    engine = open_engine(bundle.model_path, threads=THREADS)
    state = np.zeros((1, *engine.state_shape), np.float32)

    def step(window):
        outputs = engine.run({"window": window, "state": state})
        state[...] = outputs["next_state"]
        return int(outputs["scores"].argmax())

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--workspace", type=Path)
    arguments = parser.parse_args()
    workspace = Workspace.open(arguments.workspace)
    run = find_run(workspace, arguments.run)
    compiler, model = Compiler(workspace, run), load_model(run)
    bundles = {f"stella step, {scheme}": compiler.bundle(Request(scheme), load_target()) for scheme in ("fp32", "int8")}
    windows = run.data(workspace).validation.take(slice(100))
    history, present = (
        torch.from_numpy(windows[None, : model.length - 1]),
        torch.ones(1, model.length, dtype=torch.bool),
    )

    @torch.inference_mode()
    def whole(window):
        sequence = torch.cat([history, torch.from_numpy(window[None])], 1)
        return int(model.offline(model.embed(sequence, present, None), present)[0][0, -1].argmax())

    torch.set_num_threads(THREADS)
    with workspace.machine(alone=True):
        p50 = median_ms({WHOLE: whole} | {name: stepper(bundle) for name, bundle in bundles.items()}, windows)
    rows = [[WHOLE, f"{p50[WHOLE]:.2f}"]]
    for name, bundle in bundles.items():
        f1 = (f"{bundle.manifest.accuracy[split]['macro_f1']:.3f}" for split in ("validation", "test"))
        rows.append([name, f"{p50[name]:.2f}", f"{p50[WHOLE] / p50[name]:.1f}", megabytes(bundle.size_bytes), *f1])
    table(f"Measured with {THREADS} threads", ["", "p50 ms", "times faster", "size", "validation F1", "test F1"], rows)
    line("Targets: 1 ms, 15 times faster, under 3 MB (1 MB in int8).")


if __name__ == "__main__":
    main()
