"""Every scheme against fp32 on three data sets, and how long `stella quantize` takes.

python benchmarks/precision.py USC-HAD.zip mhealth-6ch.zip [--layout paper] [--workspace FOLDER]
"""

import argparse
import json
import os
import subprocess
import sys
import time

from stella_cli.compiling.schemes import QUANTIZED
from stella_cli.reports.bundles import repairs
from stella_cli.reports.terminal import line, megabytes, table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("usc_had")
    parser.add_argument("mhealth")
    parser.add_argument("--layout", default="prefix")
    parser.add_argument("--workspace", default=os.environ.get("STELLA_WORKSPACE", "stella-workspace"))
    parser.add_argument("--only", nargs="*", help="profiles to keep")
    arguments = parser.parse_args()

    def stella(*words):
        command = [sys.executable, "-m", "stella_cli", *words, "--json", "--workspace", arguments.workspace]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)

    rows = []
    for name, data in {"watch": None, "usc-had-5s": arguments.usc_had, "mhealth-6ch": arguments.mhealth}.items():
        if arguments.only and name not in arguments.only:
            continue
        run = stella(
            "train", name, *(["--data", data] if data else []), "--layout", arguments.layout, "--budget", "20m"
        )
        rows.append([name, "fp32", None, *(f"{run[split]['macro_f1']:.3f}" for split in ("validation", "test"))])
        for scheme in QUANTIZED:
            started = time.perf_counter()
            bundle = stella("quantize", run["run"], "--scheme", scheme)
            rows.append(
                [
                    *(name, scheme, megabytes(bundle["size_bytes"])),
                    *(f"{100 * (bundle[s]['macro_f1'] - run[s]['macro_f1']):+.2f}" for s in ("validation", "test")),
                    *(f"{bundle['agreement']:.1%}", f"{time.perf_counter() - started:.0f}"),
                    "FAILED" if not bundle["gate_passed"] else "repaired" if repairs(bundle) else "passed",
                ]
            )
    header = ["data", "scheme", "size", "validation F1", "test F1", "agreement", "seconds", "gate"]
    table(f"Measured, {arguments.layout} layout; schemes show points of F1 gained on fp32", header, rows)
    line("Targets: within 1 point, 97% agreement, 120 s. A bundle that was already in the workspace takes no time.")


if __name__ == "__main__":
    main()
