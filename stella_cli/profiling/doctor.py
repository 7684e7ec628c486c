"""What is missing here or on a device, and how to get it."""

import importlib.metadata
import shutil
from typing import Any

from stella_cli.config.target import Target
from stella_cli.profiling.android import GET_PERF_TEST, PERF_TEST, Phone
from stella_cli.profiling.connection import connect
from stella_cli.profiling.plan import Plan
from stella_cli.runtime.tensorrt_engine import OLDEST

_ROOM_BYTES = 1e9
# The newest opset and IR version that each ONNX Runtime loads. Those after the last take at least as much.
_CEILINGS = {(1, 11): (16, 8), (1, 12): (17, 8), (1, 14): (18, 8), (1, 15): (19, 8), (1, 16): (19, 9)}
_CEILINGS |= {(1, 17): (20, 9), (1, 18): (21, 10)}

Check = dict[str, Any]


def version_of(library: dict[str, Any]) -> tuple[int, ...]:
    return tuple(int(number) for number in library["version"].split(".")[:2])


def ceilings(onnxruntime: dict[str, Any]) -> tuple[int, int]:
    return max((limits for since, limits in _CEILINGS.items() if since <= version_of(onnxruntime)), default=(15, 8))


def inspect(target: Target, plan: Plan) -> dict[str, Any]:
    if plan.host and plan.host.transport == "adb":
        return Phone(plan.host, plan.timeout_s).inspect()
    with connect(target, plan) as agent:
        return agent.ask("inspect", lambda _: None)


def examine(target: Target, plan: Plan) -> dict[str, Any]:
    device = inspect(target, plan)
    checks = [_check("Device", True, f"{device['hardware']}, {device['cores']} cores, {device['system']}")]
    if "perf_test" in device:
        checks.append(_check(PERF_TEST, device["perf_test"], "copied" if device["perf_test"] else "", GET_PERF_TEST))
    else:
        checks += [_check("Python", True, device["python"]), *_runtime(device, target), _meter(device)]
    if device["free_bytes"] is not None:
        free = device["free_bytes"]
        checks.append(_check("Disk", free > _ROOM_BYTES, f"{free / 1e9:.1f} GB free", "Free 1 GB for models.", False))
    if plan.host is None:
        checks += _workstation()
    ready = all(check["ok"] for check in checks if check["needed"])
    return {"host": plan.host and str(plan.host), "target": target.name, "ready": ready, "checks": checks}


def _check(name: str, ok: object, found: str | None, fix: str = "", needed: bool = True) -> Check:
    return {"name": name, "ok": bool(ok), "needed": needed, "found": found or "missing", "fix": None if ok else fix}


def _library(name: str, library: dict[str, Any], fix: str) -> Check:
    return _check(name, "version" in library, library.get("version") or library["problem"], fix)


def _runtime(device: dict[str, Any], target: Target) -> list[Check]:
    checks = [_library("NumPy", device["numpy"], "pip install numpy, or name another Python with --python.")]
    if target.engine == "tensorrt":
        fix = (
            "sudo apt install python3-libnvinfer (JetPack 5.1 or later)" if device["jetson"] else "pip install tensorrt"
        )
        check = _library("TensorRT", device["tensorrt"], fix)
        if check["ok"] and version_of(device["tensorrt"]) < OLDEST:
            check = _check("TensorRT", False, f"{check['found']}, older than 8.5", fix)
        return [*checks, check]
    ort = device["onnxruntime"]
    checks.append(_library("ONNX Runtime", ort, "pip install onnxruntime, or name another Python with --python."))
    if "version" in ort:
        opset, ir_version = ceilings(ort)
        checks += [
            _check(
                target.provider,
                target.provider in ort["providers"],
                f"this build has {', '.join(ort['providers'])}",
                "Install a build of ONNX Runtime that has it, such as onnxruntime-gpu for CUDA; "
                "NVIDIA supplies those for Jetsons.",
            ),
            _check(
                "Opset",
                opset >= target.max_opset and ir_version >= target.max_ir_version,
                f"loads {opset} (IR {ir_version}); the target states {target.max_opset} (IR {target.max_ir_version})",
                "pip install --upgrade onnxruntime, or write a target that fits with `stella targets probe`.",
            ),
        ]
    return checks


def _meter(device: dict[str, Any]) -> Check:
    fix = (
        "Let your user read the INA3221 files under /sys/bus/i2c/devices, or connect as root."
        if device["jetson"]
        else "For an NVIDIA GPU, pip install nvidia-ml-py. For an x86 CPU, let your user read "
        "/sys/class/powercap/intel-rapl:*/energy_uj. Otherwise the target's [power] figures are used."
    )
    meter = device["telemetry"].get("power_w")
    return _check("Power meter", meter, meter, fix, needed=False)


def _workstation() -> list[Check]:
    checks = []
    for name, use in (("torch", "training"), ("transformers", "training"), ("onnxscript", "export")):
        version = next((found.version for found in importlib.metadata.distributions(name=name)), None)
        checks.append(_check(f"{name}, for {use}", version, version, f"pip install {name}", needed=False))
    for name, package in (("ssh", "openssh-client"), ("adb", "adb")):
        path = shutil.which(name)
        checks.append(_check(f"{name}, for {name}://", path, path, f"Install it (Debian: {package}).", needed=False))
    return checks
