"""Whether bundles give the same labels on other processors and runtimes. Needs what tests/setup_devices.sh builds.

    python -m benchmarks.other_processors BUNDLE... [--workspace FOLDER] [--windows 32] [--on Haswell]

A bundle for Xavier runs under Python 3.8 with ONNX Runtime 1.16, and any other under emulation. Nothing is timed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from stella_cli.artifacts import find_bundle
from stella_cli.config.target import load_target
from stella_cli.reports.terminal import line, table
from stella_cli.training.runs import find_run
from stella_cli.workspace import Workspace
from tests.devices.parts import PYTHON_38, PYTHON_ARM
from tests.targets.elsewhere import scores_here, scores_under

OLD_RUNTIME = {"Python 3.8, ONNX Runtime 1.16": ([PYTHON_38], {})}
EMULATED = {
    "Cortex-A72": ([PYTHON_ARM], {"QEMU_CPU": "cortex-a72"}),
    "Cortex-A76": ([PYTHON_ARM], {"QEMU_CPU": "cortex-a76"}),
    "Haswell": (["qemu-x86_64", "-cpu", "Haswell", sys.executable], {}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--workspace", type=Path)
    parser.add_argument("--windows", type=int, default=32)
    parser.add_argument("--on", action="append", choices=EMULATED, help="only this emulated processor; repeatable")
    arguments = parser.parse_args()
    workspace = Workspace.open(arguments.workspace)
    for reference in arguments.bundles:
        bundle = find_bundle(workspace, reference)
        run = find_run(workspace, bundle.manifest.run)
        validation = run.data(workspace).validation
        chosen = np.linspace(0, len(validation) - 1, arguments.windows).astype(int)
        windows, rows = validation.take(chosen), []
        (here,), fp32 = scores_here([bundle.model_path], windows), run.validation_scores()[chosen]
        is_old = load_target(bundle.manifest.target).max_opset <= 16
        places = OLD_RUNTIME if is_old else {name: EMULATED[name] for name in arguments.on or EMULATED}
        for name, (python, environment) in places.items():
            with tempfile.TemporaryDirectory() as folder:
                (there,) = scores_under(python, [bundle.model_path], windows, Path(folder), **environment)
            same = [f"{np.sum(there.argmax(1) == other.argmax(1))} of {len(windows)}" for other in (here, fp32)]
            rows.append([name, *same, f"{np.abs(there - here).max():.2g}"])
        title = f"{bundle.manifest.scheme} for {bundle.manifest.target}; scores span {np.ptp(here):.0f}"
        table(title, ["", "labels as here", "labels as fp32", "largest score difference from here"], rows)
    line("Target: 97% of labels as in fp32.")


if __name__ == "__main__":
    main()
