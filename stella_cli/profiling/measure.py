"""Timing a model on a device. The workspace keeps each measurement's raw samples and conditions."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stella_cli.config.target import Target
from stella_cli.profiling.android import Phone
from stella_cli.profiling.connection import connect
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.runtime import facts
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.integrity import Damaged
from stella_cli.workspace import Workspace, key_of, read_json, write_json

MEASUREMENTS = "measurements"
RECORD_FILE = "measurement.json"
RECORD_FORMAT = 1


def measure(workspace: Workspace, model: ModelFile, target: Target, plan: Plan) -> Path:
    """Time the model in a fresh process, and return the file that records it."""
    job = plan.loading(model, target) | plan.timing(model)
    device = [plan.host, plan.python or target.python] if plan.host else this_machine()
    key = key_of(model.key, target.name, job, device)
    earlier = (workspace.root / MEASUREMENTS).glob(f"{key}-*") if plan.reuse else ()
    for folder in sorted(earlier, reverse=True):
        with suppress(Damaged):
            check_placement(read_measurement(folder), target, plan)
            return folder / RECORD_FILE
    with workspace.lock(f"device-{key_of(plan.host)}") if plan.host else workspace.machine(alone=True):
        result = _on_device(model, target, plan, job)
    check_placement(result, target, plan)
    now = datetime.now(UTC)
    record = {
        "format": RECORD_FORMAT,
        "time": now.isoformat(timespec="seconds"),
        "model": str(model.path),
        "hashes": model.hashes,
        "work": model.graph["work"],
        "target": target.name,
        "host": plan.host and str(plan.host),
        "device": key_of(device),
        "provider": job["engine"]["provider"],
        "opener": plan.opener,
        **result,
    }
    name = f"{key}-{now:%Y%m%dT%H%M%S%f}"
    return workspace.entry(MEASUREMENTS, name, lambda draft: write_json(draft / RECORD_FILE, record)) / RECORD_FILE


def read_measurement(folder: Path) -> dict[str, Any]:
    return read_json(folder / RECORD_FILE, newest_format=RECORD_FORMAT)


def this_machine() -> list[Any]:
    """What must not have changed for an earlier local measurement to hold."""
    machine = facts.machine()
    return [platform.system(), version("onnxruntime"), *(machine[key] for key in ("hardware", "cores", "power_mode"))]


def _on_device(model: ModelFile, target: Target, plan: Plan, job: dict[str, Any]) -> dict[str, Any]:
    if plan.host and plan.host.transport == "adb":
        return Phone(plan.host, plan.timeout_s).measure(model, target, plan)
    with connect(target, plan) as agent:
        job = job | {"folder": agent.place(model)}
        if target.engine == "tensorrt":  # so that building the engine counts towards neither cold start nor memory
            agent.ask("work", job="verify", **job)
        silent = (lambda _: None) if plan.quick else None
        return agent.ask("measure", silent, sense=not plan.quick, gpu=not target.on_cpu, **job)


def check_placement(result: dict[str, Any], target: Target, plan: Plan) -> None:
    if result.get("cpu_operators") and not (target.on_cpu or plan.allow_fallback):
        raise InputError(
            f"{target.provider} left these operators to the CPU: {', '.join(result['cpu_operators'])}.",
            "Build the model for this target, or accept the mix with --allow-fallback.",
        )
