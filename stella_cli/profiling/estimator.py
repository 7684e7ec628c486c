"""Latency without the device: a sum of costs whose rates start at the target's peaks and are fitted to evidence.

Each unknown is a correction with a Gaussian prior. The fit is on log latency, and the range comes from the fit's
covariance, so it is wide for a kind of work that no evidence covers. docs/profiling.md gives its error.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from stella_cli.config.target import Published, Rates, Target
from stella_cli.profiling.measure import MEASUREMENTS, read_measurement, this_machine
from stella_cli.profiling.model_file import ModelFile
from stella_cli.runtime.engines import default_threads
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, key_of

KINDS = ("fp32", "conv", "fp16", "int8", "blocked")
_Z_90 = 1.645
_MOST_RECORDS = 300
_CALL_MS = 0.02
_BYTES_PER_ACTIVATION = 4  # read and written, but mostly in cache
_MEMORY_PER_BYTE = 1.2  # the weights, repacked, and room for activations

# Standard deviations, in log latency unless marked.
_MEASURED_NOISE, _PUBLISHED_NOISE = 0.12, 0.25
_PRIORS = {
    **{"device": 0.3, "other_software": 0.4, "flops": 0.4, "bytes": 0.3, "nodes": 0.7, "activations": 0.7, "call": 1},
    **{f"{kind}_{cost}": spread for kind in KINDS for cost, spread in (("flops", 0.5), ("bytes", 0.4))},
    **{"flops_scaling": 0.25, "bytes_scaling": 0.3, "activations_scaling": 0.4, "nodes_scaling": 0.5},  # exponents
}
# Speed-up is the thread count to this power. More threads make a node dearer, since it must gather them.
_SCALING = {"flops": 0.85, "bytes": 0.4, "activations": 0, "nodes": -0.5}


@dataclass(frozen=True)
class Point:
    work: Mapping[str, float]
    threads: int | None = None
    latency_ms: float = 0
    published: bool = False


class Estimator:
    def __init__(self, target: Target, evidence: Sequence[Point]) -> None:
        self._target = target
        self._threads = target.threads or default_threads()
        self._rates = target.rates or self._ordinary_cpu()
        self._spreads = np.array(list((_PRIORS | ({} if target.rates else {"device": 0.7})).values()))
        seen = np.log([point.latency_ms for point in evidence])
        noise = np.array([_PUBLISHED_NOISE if point.published else _MEASURED_NOISE for point in evidence])
        predicted = self._log_latency(evidence)

        def misfit(corrections: np.ndarray) -> np.ndarray:
            return np.concatenate([(predicted(corrections) - seen) / noise, corrections / self._spreads])

        fit = least_squares(misfit, np.zeros(len(_PRIORS)))
        self._corrections, self._covariance = fit.x, np.linalg.inv(fit.jac.T @ fit.jac)
        # Evidence that scatters more than was assumed widens the range.
        scatter = np.sqrt(np.sum(fit.fun[: len(seen)] ** 2) / max(1, len(seen)))
        self._noise = noise.min(initial=_PUBLISHED_NOISE) * max(1, scatter)

    def latency_ms(self, point: Point) -> dict[str, float]:
        """The median, and a range meant to hold nine measurements in ten."""
        predicted = self._log_latency([point])
        slope = approx_fprime(self._corrections, lambda corrections: predicted(corrections)[0])
        reach = _Z_90 * np.sqrt(slope @ self._covariance @ slope + self._noise**2)
        low, p50, high = np.exp(predicted(self._corrections)[0] + np.array([-reach, 0, reach])).tolist()
        return {"p50": p50, "low": low, "high": high}

    def _ordinary_cpu(self) -> Rates:
        if not self._target.is_local:
            raise InputError(
                f"The target {self._target.name} has no [rates], so its latency cannot be estimated.",
                "Measure it with --host, or have `stella targets probe --host ...` write them.",
            )
        return Rates(fp32_gflops=150 * self._threads, int8_gops=600 * self._threads, memory_gb_s=50, node_us=1)

    def _log_latency(self, points: Sequence[Point]) -> Any:
        rates, target = self._rates, self._target
        int8 = rates.int8_gops or rates.fp32_gflops
        gflops = {"fp32": rates.fp32_gflops, "conv": rates.fp32_gflops / 2, "int8": int8, "blocked": int8 * 0.7}
        gflops["fp16"] = rates.fp16_gflops or rates.fp32_gflops
        ms_each = {f"{kind}_flops": 1e-6 / (gflops[kind] * rates.attained) for kind in KINDS}
        ms_each |= {f"{kind}_bytes": 1e-6 / (rates.memory_gb_s * rates.attained) for kind in KINDS}
        ms_each |= {"nodes": rates.node_us / 1e3, "activations": _BYTES_PER_ACTIVATION * 1e-6 / rates.memory_gb_s}
        costs = {name: np.array([point.work.get(name, 0) * ms for point in points]) for name, ms in ms_each.items()}
        costs["call"] = np.full(len(points), _CALL_MS)
        threads = np.array(
            [point.threads / self._threads if point.threads and target.on_cpu else 1.0 for point in points]
        )
        published = np.array([point.published for point in points])

        def predicted(corrections: np.ndarray) -> np.ndarray:
            by = dict(zip(_PRIORS, corrections, strict=True))
            total = np.zeros(len(points))
            for name, ms in costs.items():
                family = name.rpartition("_")[2]
                speed_up = threads ** (_SCALING.get(family, 0) + by.get(f"{family}_scaling", 0))
                total += ms * np.exp(by[name] + (by[family] if family != name else 0)) / speed_up
            return np.log(total) + by["device"] + by["other_software"] * published

        return predicted


def published_point(row: Published) -> Point:
    work = {f"{row.precision}_flops": row.gflops * 1e9, f"{row.precision}_bytes": row.weights, "nodes": row.nodes}
    return Point(work, row.threads, row.latency_ms, published=True)


def measured_points(workspace: Workspace, target: Target) -> list[Point]:
    """The newest measurement of each model, all under the conditions of the newest one: others are never pooled."""
    here = key_of(this_machine())
    conditions = None
    points: dict[str, Point] = {}
    for record in itertools.islice(workspace.readable(MEASUREMENTS, read_measurement), _MOST_RECORDS):
        if record["target"] != target.name or record["opener"] or (record["device"] == here) != target.is_local:
            continue
        these = [record["device"], record["provider"], record["runtime"], record["machine"]["power_mode"]]
        conditions = conditions or these
        if these == conditions:
            point = Point(record["work"], record["threads"], float(np.median(record["back_to_back"]["samples_ms"])))
            points.setdefault(key_of(record["hashes"], record["threads"]), point)
    return list(points.values())


def estimate(workspace: Workspace, model: ModelFile, target: Target, threads: int | None) -> dict[str, Any]:
    measured = measured_points(workspace, target)
    threads = (threads or target.threads or default_threads()) if target.on_cpu else None
    estimator = Estimator(target, [*map(published_point, target.published), *measured])
    runtime_bytes = target.rates.runtime_memory if target.rates else Rates.model_fields["runtime_memory"].default
    return {
        "source": "estimated",
        "latency_ms": estimator.latency_ms(Point(model.graph["work"], threads)),
        "peak_rss_bytes": round(runtime_bytes + _MEMORY_PER_BYTE * model.size_bytes),
        "threads": threads,
        "calibration": {"published": len(target.published), "measured": len(measured)},
        "warnings": [],
    }
