"""Personalization's F1 and time for one wearer, and its latency beside the population model's.

python benchmarks/personalize.py RUN --data USC-HAD.zip --subject 13 [--method paper] [--scheme int4-llm]
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from typing import Any

import numpy as np

from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.engines import open_engine


def stella(*arguments: str) -> dict[str, Any]:
    done = subprocess.run(
        [sys.executable, "-m", "stella_cli", *arguments, "--json"], stdout=subprocess.PIPE, check=False
    )
    return json.loads(done.stdout)


def latencies_ms(bundles: list[Bundle]) -> list[float]:
    """In turns, so that a change in the machine's speed meets all alike."""
    engines = [open_engine(bundle.model_path) for bundle in bundles]
    inputs, times = {"window": np.float32([bundles[0].manifest.golden[0]["window"]])}, [[] for _ in bundles]
    for _ in range(5):
        for engine, own in zip(engines, times, strict=True):
            for _ in range(20):
                began = time.perf_counter()
                engine.run(inputs)
                own.append(1000 * (time.perf_counter() - began))
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--scheme", help="also build both bundles in this scheme, and time them")
    options, flags = parser.parse_known_args()
    began = time.perf_counter()
    result = stella("personalize", options.run, *flags)
    print(
        f"stella personalize: {time.perf_counter() - began:.0f} s (target: 120; a repeat is served from the workspace)"
    )
    for name, outcome, target in (("Split by time", result, 0.88), ("Random draw", result["random_split"], 0.93)):
        before, after = (outcome[key]["macro_f1"] for key in ("before", "after"))
        print(f"{name}: macro F1 {before:.3f} before, {after:.3f} after (target for subject 13: {target})")
        print(*outcome["refusals"], *(f"  {row}" for row in outcome["retrieval"]), sep="\n")
    for point in result.get("learning_curve", ()):
        print(f"With {point['share']:.0%} of the data: {point['macro_f1']:.3f}")
    for name, scores in result.get("baselines", {}).items():
        print(f"{name}: {scores['macro_f1']:.3f}")
    if options.scheme:
        built = [stella("quantize", result[key], "--scheme", options.scheme) for key in ("population_run", "run")]
        before, after = latencies_ms([Bundle.open(each["bundle"]) for each in built])
        print(f"{options.scheme}: macro F1 {built[1]['test']['macro_f1']:.3f}, {built[1]['size_bytes'] / 1e6:.1f} MB")
        print(f"Latency: {before:.2f} ms before, {after:.2f} ms after, {after / before:.2f} times (target: 1.5)")


if __name__ == "__main__":
    main()
