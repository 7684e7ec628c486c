"""ONNX Runtime's own record of a run: which provider ran each operator, for how long, and on what shapes."""

from __future__ import annotations

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from .engines import CPU, OnnxRuntimeEngine

PARTS = ("tower", "projector", "llm", "head")
WHOLE = "model"  # the part of a graph whose nodes are not named by part
_KERNEL = "_kernel_time"


def part_of(node_name: str, otherwise: str) -> str:
    first = node_name.lstrip("/").partition("/")[0]
    return first if first in PARTS else otherwise


def trace(model_path: Path, inputs: dict[str, np.ndarray], runs: int, **settings: Any) -> list[list[dict[str, Any]]]:
    """The operators of each run, in order. A slow model gets fewer runs."""
    with tempfile.TemporaryDirectory() as folder:
        engine = OnnxRuntimeEngine(model_path, trace_prefix=Path(folder) / "trace", **settings)
        deadline = time.monotonic() + 1
        for done in range(runs):
            if done < 2 or time.monotonic() < deadline:
                engine.run(inputs)
        return parse(Path(engine.session.end_profiling()).read_text("utf-8", "replace"))


def parse(text: str) -> list[list[dict[str, Any]]]:
    traced: list[list[dict[str, Any]]] = [[]]
    for event in json.loads(text, strict=False):
        if event["name"] == "model_run":
            traced.append([])
        elif event["name"].endswith(_KERNEL):
            traced[-1].append({**event["args"], "name": event["name"][: -len(_KERNEL)], "us": event["dur"]})
    return traced[:-1]


def placement(traced: list[list[dict[str, Any]]]) -> dict[str, Any]:
    """Each part's share of the time and its providers, and the operators that computed on the CPU."""
    times: dict[str, list[float]] = {}
    providers: dict[str, set[str]] = {}
    on_cpu = set()
    for index, operators in enumerate(traced):
        # A node that the optimiser added belongs with the one before it.
        part = next((name for name in (part_of(operator["name"], "") for operator in operators) if name), WHOLE)
        for operator in operators:
            part = part_of(operator["name"], part)
            times.setdefault(part, [0.0] * len(traced))[index] += operator["us"]
            providers.setdefault(part, set()).add(operator["provider"])
            types = {name for output in operator.get("output_type_shape", [{"float": []}]) for name in output}
            if operator["provider"] == CPU and types - {"int64", "bool"}:  # shape arithmetic stays there by design
                on_cpu.add(operator["op_name"])
    medians = {part: float(np.median(runs)) for part, runs in times.items()}
    total = sum(medians.values()) or 1
    parts = {part: {"time_share": us / total, "providers": sorted(providers[part])} for part, us in medians.items()}
    return {"parts": parts, "cpu_operators": sorted(on_cpu)}
