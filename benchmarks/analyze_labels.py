"""`stella labels sample` and `merge` at the size of HiT-HAR's data, on generated narrations.

python benchmarks/analyze_labels.py [--narrations 355000] [--reviewed 27000]
"""

import argparse
import csv
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

VERBS = {"picks up": "Object Transfer", "cuts": "Task Operation", "waits by": "Stationary", "looks for": "Search"}


def write_proposals(path: Path, count: int) -> None:
    random = np.random.default_rng(0)
    nouns = ["".join(random.choice(list("abcdefghilmnoprstu"), 6)) for _ in range(2000)]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["video_uid", "timestamp_sec", "narration_text", "proposed_action"])
        for row, (verb, *words) in enumerate(random.zipf(1.3, (count, 3)).tolist()):
            verb, label = list(VERBS.items())[verb % len(VERBS)]
            thing, place = (nouns[word % len(nouns)] for word in words)
            writer.writerow([f"video{row // 240}", 3.5 * (row % 240), f"#C C {verb} the {thing} near a {place}", label])


def timed(folder: str, *arguments: str) -> None:
    began = time.perf_counter()
    command = [sys.executable, "-m", "stella_cli", "labels", *arguments, "--workspace", "workspace"]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(f"{arguments[0]}: {time.perf_counter() - began:.1f} s, peak so far {peak_mb:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--narrations", type=int, default=355_000)
    parser.add_argument("--reviewed", type=int, default=27_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_proposals(Path(folder) / "proposals.csv", options.narrations)
        timed(folder, "sample", "--size", str(options.reviewed))
        sheet = Path(folder) / "review.csv"
        sheet.write_bytes(sheet.read_bytes().replace(b",,,,,", b",gold,,,,"))
        timed(folder, "merge", "proposals.csv", "review.csv")


if __name__ == "__main__":
    main()
