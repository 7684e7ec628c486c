"""How long `stella analyze` takes from an empty workspace, pictures included.

python benchmarks/analyze.py USC-HAD.zip [--profile usc-had] [--run RUN_FOLDER]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_S = 60


def timed(name: str, arguments: list[str], folder: Path) -> None:
    outputs = ["--workspace", str(folder / "workspace"), "--html", str(folder / "analysis.html"), "--json"]
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "stella_cli", "analyze", *arguments, *outputs], stdout=subprocess.PIPE, check=True
    )
    seconds, result = time.perf_counter() - began, json.loads(done.stdout)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(
        f"{name}: {seconds:.1f} s (target {TARGET_S} s), peak so far {peak_mb:.0f} MB; {result['windows']:,} windows, "
        f"{len(result['pairs'])} pairs, ceiling {result['ceiling']['macro_f1']:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--profile", default="usc-had")
    parser.add_argument("--run", help="also time the analysis of this trained run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments = [options.profile, "--data", options.data]
        timed("data alone", arguments, Path(folder) / "data")
        timed("again, stored", arguments, Path(folder) / "data")
        if options.run:
            timed("with a model", [options.run], Path(folder) / "model")


if __name__ == "__main__":
    main()
