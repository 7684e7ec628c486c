"""What streaming costs besides the model, its memory over a day, and how soon `stella predict` answers.

python benchmarks/live_streaming.py BUNDLE
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.decisions import Rules
from stella_cli.runtime.stream import Stream

EVERY_RULE = Rules(smooth_s=3, min_confidence=0.5, reject_unfamiliar=True)


class NoModel:
    """Stands in for the engine, so that what is left is the stream's own work."""

    fixed_batch = None

    def __init__(self, bundle: Bundle) -> None:
        self.labels, self.embedding = len(bundle.manifest.labels), np.float32(bundle.manifest.familiar["centres"][:1])

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        count = len(inputs["window"])
        return {"scores": np.zeros((count, self.labels), np.float32), "embedding": self.embedding.repeat(count, 0)}


def samples(bundle: Bundle, seconds: float, rate_hz: float) -> tuple[np.ndarray, np.ndarray]:
    manifest, random, rows = bundle.manifest, np.random.default_rng(0), round(seconds * rate_hz)
    values = random.normal(manifest.channel_mean, manifest.channel_std, (rows, len(manifest.channels)))
    return values.astype(np.float32), (np.arange(rows) + random.uniform(-0.2, 0.2, rows)) / rate_hz


def overhead_ms(bundle: Bundle, rate_hz: float, rows_per_push: int, rules: Rules | None = None) -> float:
    values, times = samples(bundle, 600, rate_hz)
    if rows_per_push == 1:
        pushes = list(zip(values.tolist(), times.tolist(), strict=True))
    else:
        edges = range(rows_per_push, len(times), rows_per_push)
        pushes = list(zip(np.split(values, edges), np.split(times, edges), strict=True))
    stream = Stream(bundle, stride_s=1, rules=rules, engine=NoModel(bundle))
    began, windows = time.perf_counter(), 0
    for push in pushes:
        windows += len(stream.push(*push))
    return (time.perf_counter() - began) * 1000 / windows


def memory_by_hour(bundle: Bundle) -> list[float]:
    values, times = samples(bundle, 10, 2 * bundle.manifest.rate_hz)
    stream, sizes = Stream(bundle, stride_s=1, rules=EVERY_RULE, engine=NoModel(bundle)), []
    for hour in range(24):
        for second in range(0, 3600, 10):
            stream.push(values, times + hour * 3600 + second)
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    return sizes


def command_seconds(bundle: Bundle, seconds: float) -> float:
    values, times = samples(bundle, seconds, bundle.manifest.rate_hz)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "recording.csv"
        header = ",".join(["time", *bundle.manifest.channels])
        np.savetxt(file, np.column_stack([times, values]), "%.4f", ",", header=header, comments="")
        began = time.perf_counter()
        command = [sys.executable, "-m", "stella_cli", "predict", str(bundle.folder), str(file), "--stride", "1s"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    bundle = Bundle.open(parser.parse_args().bundle)
    manifest = bundle.manifest
    print(f"{manifest.scheme}, {len(manifest.channels)} channels, {manifest.window_s:g} s windows, a stride of 1 s")
    for rate_hz in (manifest.rate_hz, 2 * manifest.rate_hz):
        for rows in (1, 10, round(rate_hz)):
            cost = overhead_ms(bundle, rate_hz, rows)
            print(f"Overhead at {rate_hz:g} Hz in pushes of {rows}: {cost:.3f} ms a window (target: 0.2)")
    cost = overhead_ms(bundle, manifest.rate_hz, 1, EVERY_RULE)
    print(f"Overhead in pushes of 1, with smoothing and both kinds of unknown: {cost:.3f} ms (target: 0.2)")
    sizes = memory_by_hour(bundle)
    print(f"Memory after 1 hour of samples: {sizes[0]:.1f} MB; after 24: {sizes[-1]:.1f} MB (target: flat)")
    print(f"stella predict on one minute: {command_seconds(bundle, 60):.2f} s (target: 2)")
    print(f"stella predict on one hour: {3600 / command_seconds(bundle, 3600):.0f} times real time (target: 300)")


if __name__ == "__main__":
    main()
