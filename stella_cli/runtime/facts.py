"""What a device is and what it has installed: the conditions of a measurement."""

from __future__ import annotations

import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

from .errors import InputError


def read(path: str | Path) -> str:
    """A small system file, or nothing where the device lacks or guards it."""
    try:
        with Path(path).open("rb", buffering=0) as file:
            return (file.read(1 << 16) or b"").decode(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def find(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def disk_error(error: OSError) -> InputError:
    return InputError(
        f"The device could not read or write a file: {error}.",
        "Check its permissions and free space, then run again. Its ~/.cache/stella can be deleted at any time.",
    )


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stella" / kind


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_rss_bytes() -> int:
    # On Linux, getrusage would count the peak of the process that started this one.
    kibibytes = find(r"^VmHWM:\s*(\d+)", read("/proc/self/status"))
    if kibibytes:
        return int(kibibytes) * 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def power_mode(root: Path = Path("/")) -> str | None:
    """A Jetson's nvpmodel mode by name, since the numbers differ between boards; elsewhere the CPU governor."""
    number = find(r"pmode:(\d+)", read(root / "var/lib/nvpmodel/status"))
    if number:
        return find(rf"^<\s*POWER_MODEL\s+ID={int(number)}\s+NAME=(\w+)", read(root / "etc/nvpmodel.conf"))
    return read(root / "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None


def machine() -> dict[str, Any]:
    memory = find(r"^MemTotal:\s*(\d+)", read("/proc/meminfo"))
    board = read("/proc/device-tree/model") or find(r"^model name\s*: (.+)", read("/proc/cpuinfo"))
    return {
        "hardware": board or platform.machine(),
        "architecture": platform.machine(),
        "system": f"{platform.system()} {platform.release()}",
        "cores": usable_cores(),
        "memory_bytes": int(memory) * 1024 if memory else None,
        "power_mode": power_mode(),
        "jetson": bool(read("/etc/nv_tegra_release")),
        "python": platform.python_version(),
    }
