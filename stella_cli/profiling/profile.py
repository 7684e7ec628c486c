"""One model on one target: what it costs, and whether it keeps up. docs/profiling.md lists the result's keys."""

from pathlib import Path
from typing import Any

from stella_cli.config.target import Target
from stella_cli.profiling import statistics
from stella_cli.profiling.energy import energy, sensed
from stella_cli.profiling.measure import measure
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.runtime.bundle import Bundle
from stella_cli.workspace import Workspace, read_json

REAL_TIME_DUTY = 0.5  # the paper's threshold, which leaves room for sensors and the application
_THROTTLED = 1.1


def is_measured(target: Target, plan: Plan) -> bool:
    return (target.is_local or plan.host is not None) and not plan.estimate


def profile_model(
    workspace: Workspace, source: Bundle | Path | ModelFile, target: Target, plan: Plan | None = None
) -> dict[str, Any]:
    """Measure the model where the target can be reached, and estimate it where not."""
    plan = plan or Plan()
    model = source if isinstance(source, ModelFile) else ModelFile.open(workspace, source)
    model.check_loads_on(target)
    stride_s = plan.stride_for(model)
    if is_measured(target, plan):
        figures = _measured(measure(workspace, model, target, plan), plan, stride_s)
    else:
        from stella_cli.profiling.estimator import estimate

        figures = estimate(workspace, model, target, plan.threads)
    result: dict[str, Any] = _described(model, target) | figures | {"stride_s": stride_s}
    result["parts"] = _parts(model, figures.get("parts", {}))

    latency = result["latency_ms"]
    typical_ms = max(
        latency["p50"],
        result["paced"]["latency_ms"]["p50"] if "paced" in result else 0,
        result["sustained"]["last_ms"] if "sustained" in result else 0,
    )
    result["duty_cycle"] = latency["p50"] / 1e3 / stride_s
    result["worst_duty_cycle"] = max(typical_ms, latency.get("high", 0)) / 1e3 / stride_s
    result["real_time"] = result["worst_duty_cycle"] < REAL_TIME_DUTY
    manifest = model.bundle.manifest if model.bundle else None
    result |= energy(result.get("power"), target, manifest, typical_ms, stride_s, plan.battery_wh)
    result["warnings"] = [*figures["warnings"], *_gaps(result, model, target, plan)]
    return result


def _described(model: ModelFile, target: Target) -> dict[str, Any]:
    parts, bundle = model.graph["parts"].values(), model.bundle
    return {
        "bundle": str(model.path.parent if bundle else model.path),
        **model.origin,
        "scheme": bundle.manifest.scheme if bundle else None,
        "random_weights": bool(bundle and bundle.manifest.model.get("random_weights")),
        "accuracy": bundle.manifest.accuracy if bundle else {},
        "target": target.name,
        "size_bytes": model.size_bytes,
        "parameters": sum(part.get("parameters", 0) for part in parts),
        "gflops": sum(part.get("flops", 0) for part in parts) / 1e9,
        "nodes": model.graph["work"].get("nodes", 0),
    }


def _parts(model: ModelFile, timed: dict[str, Any]) -> dict[str, Any]:
    counted = {
        name: {"parameters": part.get("parameters", 0), "gflops": part.get("flops", 0) / 1e9}
        for name, part in model.graph["parts"].items()
    }
    return {name: counted.get(name, {}) | timed.get(name, {}) for name in counted | timed}


def _measured(record_path: Path, plan: Plan, stride_s: float) -> dict[str, Any]:
    record = read_json(record_path)
    tight = record["back_to_back"]
    copied = ("host", "provider", "runtime", "threads", "machine", "peak_rss_bytes", "cold_start_ms", "first_run_ms")
    figures = {
        "source": "measured",
        "latency_ms": statistics.summary(tight["samples_ms"]),
        "runs": tight["runs"],
        "cpu_ms": None if tight["cpu_s"] is None else tight["cpu_s"] * 1e3 / tight["runs"],
        **{key: record[key] for key in (*copied, "warm_ups", "golden")},
        "parts": record.get("parts", {}),
        "record": str(record_path),
        **sensed(record),
    }
    if record["machine"]["power_mode"]:
        figures["power_mode"] = record["machine"]["power_mode"]
    if record.get("device_ms"):
        figures["gpu_ms"] = statistics.summary(record["device_ms"])
    warnings = list(record.get("warnings", ()))
    if paced := record.get("paced"):
        latency: dict[str, Any] = statistics.summary(paced["samples_ms"])
        figures["paced"] = {
            "latency_ms": latency,
            "duty_cycle": latency["p50"] / 1e3 / stride_s,
            "stride_s": paced["stride_s"],
            "runs": paced["runs"],
            "missed_deadlines": paced["missed"],
            "cpu_ms": paced["cpu_s"] * 1e3 / paced["runs"],
        }
        if paced["missed"]:
            warnings.append(f"{paced['missed']} of {paced['runs']} paced predictions ended after the next was due.")
    throttled = False
    if plan.duration_s:
        first, last = statistics.ends(tight["samples_ms"], 0.1)
        throttled = last > _THROTTLED * first
        figures["sustained"] = {
            "duration_s": plan.duration_s,
            "first_ms": first,
            "last_ms": last,
            "throttled": throttled,
        }
    if throttled:
        warnings.append(f"The device slowed by {last / first - 1:.0%} under load. Check its cooling and power supply.")
    doubt = None if throttled else statistics.noise(tight["samples_ms"])
    if doubt:
        more = "" if plan.runs or plan.duration_s else ", or time for longer with --duration 30s"
        warnings.append(f"This run was noisy: {doubt}. Close other programs on the device{more}.")
    return figures | {"noisy": bool(doubt), "warnings": warnings}


def _gaps(result: dict[str, Any], model: ModelFile, target: Target, plan: Plan) -> list[str]:
    """What the result leaves out or should make the user think twice about."""
    gaps = []
    if model.graph["uncounted"]:
        figures = "The GFLOPs and the estimate" if result["source"] == "estimated" else "The GFLOPs"
        gaps.append(f"{figures} leave out the work inside {', '.join(model.graph['uncounted'])}.")
    if model.has_memory and plan.stride_s and plan.stride_s > result["stride_s"]:
        gaps.append(f"A model with memory runs on every window, so its stride is {result['stride_s']:g} s.")
    if plan.battery_wh and "battery" not in result:
        gaps.append(
            "No battery life: the device has no whole-board meter, and the target gives no [power] idle and busy."
        )
    if target.memory and result["peak_rss_bytes"] > target.memory:
        gaps.append(f"The model needs more memory than the {target.memory / 1e6:.0f} MB that {target.name} has.")
    return gaps
