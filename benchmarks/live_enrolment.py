"""How long enrolment and retrieval take, and what a wearer's first 10 s of each activity gain.

python benchmarks/live_enrolment.py BUNDLE --data USC-HAD.zip --subject 13 14
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from stella_cli.data.prepare import Signature, windows_for
from stella_cli.data.windows import Windows
from stella_cli.runtime.bundle import MANIFEST_FILE, MODEL_FILE, Bundle
from stella_cli.runtime.neighbours import Neighbours
from stella_cli.runtime.stream import Stream
from stella_cli.training.metrics import summary
from stella_cli.workspace import Workspace

SECONDS = 10


def macro_f1(bundle: Bundle, windows: Windows) -> float:
    with Stream(bundle, stride_s=bundle.manifest.window_s, check_scale=False) as stream:
        predictions = stream.push(np.concatenate(windows.take(slice(None)), axis=1).T) + stream.finish()
    return summary(windows, np.array([each.probabilities for each in predictions]))["macro_f1"]


def enrol_seconds(bundle: Bundle, windows: Windows, file: Path) -> float:
    manifest = bundle.manifest
    with file.open("w") as text:
        print("label,time", *manifest.channels, sep=",", file=text)
        for start, label, window in zip(windows.starts, windows.labels, windows.take(slice(None)), strict=True):
            for row, sample in enumerate(window.T.tolist(), start):
                print(manifest.labels[label], row / manifest.rate_hz, *sample, sep=",", file=text)
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "stella_cli", "enrol", bundle.folder, file], capture_output=True, check=True)
    return time.perf_counter() - began


def retrieval_ms(bundle: Bundle, entries: int) -> float:
    manifest, random = bundle.manifest, np.random.default_rng(0)
    keys = random.standard_normal((entries, len(manifest.familiar["centres"][0])), np.float32)
    neighbours = Neighbours(
        manifest, list(zip(manifest.labels, np.array_split(keys, len(manifest.labels)), strict=True))
    )
    odds = random.dirichlet(np.ones(len(manifest.labels)))
    return 1000 * float(np.median(timeit.repeat(lambda: neighbours.consult(odds, keys[0]), number=1, repeat=200)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Bundle.open)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--subject", nargs="+", required=True)
    options = parser.parse_args()
    manifest = options.bundle.manifest
    own = {name: getattr(manifest, name) for name in Signature.model_fields if name != "devices"}
    everyone = windows_for(Signature(**own, devices=()), options.data, Workspace.open(), step=manifest.window_samples)
    print(f"Retrieval among 10,000 entries: {retrieval_ms(options.bundle, 10_000):.2f} ms (target: 1)")
    for subject in options.subject:
        windows, each = everyone.subset(everyone.subjects == subject), max(1, int(SECONDS / manifest.window_s))
        first = np.sort(np.concatenate([np.flatnonzero(windows.labels == n)[:each] for n in set(windows.labels)]))
        rest = windows.subset(np.setdiff1d(np.arange(len(windows)), first))
        with tempfile.TemporaryDirectory() as scratch:
            for name in (MODEL_FILE, MANIFEST_FILE):
                shutil.copy(options.bundle.folder / name, scratch)
            bundle, file = Bundle.open(scratch), Path(scratch, "me.csv")
            before, seconds = macro_f1(bundle, rest), enrol_seconds(bundle, windows.subset(first), file)
            print(f"Subject {subject}: macro F1 {before:.3f} before, {macro_f1(bundle, rest):.3f} after")
            one = enrol_seconds(bundle, windows.subset(first[:each]), file)
            print(f"  stella enrol: {one:.2f} s for one activity, {seconds:.2f} s for all (target: 1)")


if __name__ == "__main__":
    main()
