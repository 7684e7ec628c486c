"""How fast recordings become windows, and in how much memory.

python benchmarks/data_reading.py [--usc-had USC-HAD.zip] [--gigabytes 2]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# A fresh process for each figure, so that peak memory is that job's and imports are counted.
PREPARE = """
import json, resource, sys, time
from pathlib import Path
began = time.perf_counter()
from stella_cli.config.profile import load_profile
from stella_cli.data.prepare import prepare
from stella_cli.workspace import Workspace
prepare(load_profile(sys.argv[1], Path(sys.argv[2])), Workspace.open(Path(sys.argv[3])))
print(json.dumps([time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024]))
"""
ROWS_PER_TAKE = 15_000


def prepared(profile: str, data: Path, workspace: Path) -> tuple[float, float]:
    command = [sys.executable, "-c", PREPARE, profile, str(data), str(workspace)]
    seconds, peak = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return seconds, peak / 1e6


def write_csv(path: Path, size: float, timed: bool) -> None:
    """The plain CSV at 50 Hz: 20 subjects, 6 labels, 6 channels. Digits are permuted to make each take its own."""
    random = np.random.default_rng(0)
    rows = [",".join(f"{value:.4f}" for value in row) for row in random.normal(size=(ROWS_PER_TAKE, 6))]
    letters = str.maketrans("0123456789", "ABCDEFGHIJ")
    stamps = np.datetime64("2024-05-06T07:08:09.000") + np.arange(ROWS_PER_TAKE) * 20
    times = [f"{row / 50:.2f}" for row in range(ROWS_PER_TAKE)] if timed else stamps.astype(str)
    take = "".join(f"@{time},{row.translate(letters)}\n" for time, row in zip(times, rows, strict=True)).encode()
    with path.open("wb") as file:
        file.write(b"subject,label,recording,time,acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z\n")
        number = 0
        while file.tell() < size:
            digits = bytes.maketrans(b"ABCDEFGHIJ", bytes(random.permutation(list(b"0123456789")).tolist()))
            key = f"{number // 6 % 20},activity {number % 6},{number},"
            file.write(take.translate(digits).replace(b"@", key.encode()))
            number += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--usc-had", type=Path, help="the publisher's zip")
    parser.add_argument("--gigabytes", type=float, default=2, help="size of the large CSV")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workspace, table = Path(scratch) / "workspace", Path(scratch) / "recordings.csv"
        if options.usc_had:
            for case, target in (("from the zip", 5), ("from the cache", 0.5)):
                seconds, _ = prepared("usc-had", options.usc_had, workspace)
                print(f"USC-HAD {case}: {seconds:.2f} s (target: {target} s)")
        for share, timed in ((0.1, False), (0.1, True), (1, True)):
            write_csv(table, share * options.gigabytes * 1e9, timed)
            megabytes = table.stat().st_size / 1e6
            seconds, peak = prepared("own-data", table, workspace)
            print(
                f"CSV of {megabytes:.0f} MB with {'seconds' if timed else 'date-times'}: {seconds:.1f} s, "
                f"{megabytes / seconds:.0f} MB/s (target: 100), peak {peak:.0f} MB of RAM (target: 2000 for 2 GB)"
            )


if __name__ == "__main__":
    main()
