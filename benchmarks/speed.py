"""Raw window to label on USC-HAD's 12 labels: stella against the paper's way and the peers, timed in one run.

    python benchmarks/speed.py USC-HAD.zip [--workspace FOLDER]

The first run trains two models and installs Optimum in an environment of its own; later runs reuse them.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from baselines import OptimumPeer, PaperModel, build_optimum_files

from stella_cli import progress
from stella_cli.compiling.compiler import Compiler
from stella_cli.compiling.schemes import Request
from stella_cli.config.profile import load_profile
from stella_cli.config.target import load_target
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.profile import profile_model
from stella_cli.reports.terminal import line, megabytes, table
from stella_cli.runtime.engines import open_engine
from stella_cli.training.train import train
from stella_cli.workspace import Workspace

THREADS, ROUNDS, SECONDS_A_TURN = 2, 7, 0.4
PAPERS_WAY = "The paper's way: PyTorch fp32, a row per label"
OURS = {
    "paper layout, 16 tokens": ({"layout": "paper"}, ("int8", "int4")),
    "default": ({}, ("int8", "int4-llm", "int4")),
    "linear head": ({"family": "linear"}, ("fp32", "int8")),
}


def labeller(bundle):
    engine = open_engine(bundle.model_path, threads=THREADS)
    return lambda window: int(engine.run({"window": window})["scores"].argmax())


def median_ms(contenders, windows):
    """Contenders take turns, so that a slow spell of the machine falls on all of them. Each turn warms up first."""
    samples = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, predict in contenders.items():
            time.sleep(0.05)  # lets the last contender's threads stop spinning
            predict(windows[:1])
            until = time.perf_counter() + SECONDS_A_TURN
            while time.perf_counter() < until:
                window = windows[len(samples[name]) % len(windows)][None]
                started = time.perf_counter()
                predict(window)
                samples[name].append(time.perf_counter() - started)
    return {name: 1e3 * float(np.median(times)) for name, times in samples.items()}


def read_bandwidth():
    """Bytes a second that these threads read from memory."""
    block, times = torch.ones(128_000_000), []
    for _ in range(5):
        started = time.perf_counter()
        block.sum()
        times.append(time.perf_counter() - started)
    return block.nbytes / min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workspace", type=Path)
    parser.add_argument("--build-only", action="store_true", help="train and compile, but time nothing")
    arguments = parser.parse_args()
    progress.show()
    workspace, local = Workspace.open(arguments.workspace), load_target()
    profile = load_profile("usc-had-5s", arguments.data).changed({"recipe.budget": "20m"})
    bundles = {}
    for name, (changes, schemes) in OURS.items():
        compiler = Compiler(workspace, train(workspace, profile.changed({"model": changes})))
        bundles |= {f"stella {name}, {scheme}": compiler.bundle(Request(scheme), local) for scheme in schemes}
    data = compiler.run.data(workspace)
    paper = PaperModel(data.signature)
    optimum = build_optimum_files(paper.folder, workspace.folder("optimum"))
    if arguments.build_only:
        return

    torch.set_num_threads(THREADS)
    peers = {"Transformers fp32, shared key-value cache": paper.shared_cache}
    peers |= {f"Optimum {name}, shared cache": OptimumPeer(path, paper, THREADS) for name, path in optimum.items()}
    ours = {name: labeller(bundle) for name, bundle in bundles.items()}
    windows = data.validation.take(slice(None, None, 20))
    assert paper.row_per_label(windows[:1]) == paper.shared_cache(windows[:1])
    with workspace.machine(alone=True):
        p50 = median_ms({PAPERS_WAY: paper.row_per_label} | peers | ours, windows)
        bandwidth = read_bandwidth()
    best_peer = min(p50[name] for name in peers)

    rows = []
    for name, ms in p50.items():
        row = [name, f"{ms:.2f}", f"{p50[PAPERS_WAY] / ms:.1f}", f"{best_peer / ms:.2f}"]
        if bundle := bundles.get(name):
            alone = profile_model(workspace, bundle, local, Plan(threads=THREADS, quick=True))
            row += [
                *(megabytes(bundle.size_bytes), megabytes(alone["peak_rss_bytes"]), f"{alone['cold_start_ms']:.0f}"),
                f"{1e3 * bundle.size_bytes / bandwidth:.2f}",
                *(f"{bundle.manifest.accuracy[split]['macro_f1']:.3f}" for split in ("validation", "test")),
            ]
        rows.append(row)
    header = ["", "p50 ms", "x paper", "x best peer", "size", "RAM", "cold ms", "read ms", "validation F1", "test F1"]
    table(f"Measured with {THREADS} threads; memory reads at {bandwidth / 1e9:.0f} GB/s", header, rows)
    line("Targets: default 200 x paper (goal 300) and 10 x peer; paper layout 20 x paper and 2 x peer;")
    line("default int4 within 55 MB, 144 MB of RAM and 500 ms cold, and within a point of the paper layout's F1.")


if __name__ == "__main__":
    main()
