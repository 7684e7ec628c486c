"""Power, temperature and GPU memory, from whichever of INA3221, tegrastats, NVML and RAPL a device has.

A source is a callable that returns one reading: any of `power_w`, `temperature_c`, `vram_bytes` and `ram_bytes`.
"""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import threading
import time
from pathlib import Path
from typing import Any, Callable, Dict

from .facts import find, read

Reading = Dict[str, float]
Source = Callable[[], Reading]
INTERVAL_S = 0.1
_WHOLE_BOARD_RAILS = ("VDD_IN", "POM_5V_IN")
_PLAUSIBLE_C = (-40, 150)  # an absent sensor reads -256


def _power(rails_w: dict[str, float]) -> Reading:
    whole = [watts for name, watts in rails_w.items() if name in _WHOLE_BOARD_RAILS]
    return {"power_w": sum(whole or rails_w.values())} if rails_w else {}


def _hottest(sensors: list[tuple[str, float]]) -> Reading:
    # A Jetson's PMIC sensor shows a constant.
    low, high = _PLAUSIBLE_C
    real = [celsius for name, celsius in sensors if "pmic" not in name.lower() and low < celsius < high]
    return {"temperature_c": max(real)} if real else {}


def _number(path: Path) -> float | None:
    digits = find(r"^(-?\d{1,20})\b", read(path))
    return float(digits) if digits else None


def parse_tegrastats(line: str) -> Reading:
    rails = re.findall(r"\b((?:VDD|POM|VIN)\w*|GPU|CPU|SOC|CV|SYS5V) (\d{1,6})(?:mW|(?=/\d))", line)
    sensors = re.findall(r"\b(\w+)@(-?\d+(?:\.\d+)?)C", line)
    ram = find(r"\bRAM (\d{1,7})/", line)
    return {
        **_power({name: int(milliwatts) / 1e3 for name, milliwatts in rails}),
        **_hottest([(name, float(celsius)) for name, celsius in sensors]),
        **({"ram_bytes": int(ram) * 2**20} if ram else {}),
    }


def ina3221(root: Path) -> Source:
    chips = [path.parent for path in root.glob("sys/bus/i2c/devices/*/name") if "ina3221" in read(path)]
    rails: dict[str, list[Path]] = {}  # the files whose product, each in thousandths, is a rail's watts
    for chip in chips:
        for label in chip.glob("hwmon/hwmon*/in[1-3]_label"):  # JetPack 5 and later
            rails[read(label)] = [label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr")]
        for label in chip.glob("iio:device*/rail_name_?"):  # JetPack 4
            rails[read(label)] = [label.with_name(f"in_power{label.name[-1]}_input")]
    rails.pop("NC", None)

    def reading() -> Reading:
        rails_w = {}
        for name, files in rails.items():
            watts = 1.0
            for value in map(_number, files):
                if value is None:
                    return {}
                watts *= value / 1e3
            rails_w[name] = watts
        return _power(rails_w)

    return reading


def rapl(root: Path) -> Source:
    zones = root.glob("sys/class/powercap/intel-rapl:*")
    packages = [zone for zone in zones if read(zone / "name").startswith("package")]
    before: dict[Path, tuple[float, float]] = {}

    def reading() -> Reading:
        rails_w = {}
        for zone in packages:
            now, microjoules = time.monotonic(), _number(zone / "energy_uj")
            if microjoules is None:
                return {}
            if zone in before:
                used = microjoules - before[zone][1]
                used += (_number(zone / "max_energy_range_uj") or 0) if used < 0 else 0  # the counter wraps
                rails_w[zone.name] = used / 1e6 / (now - before[zone][0])
            before[zone] = now, microjoules
        return _power(rails_w)

    reading()
    return reading


def thermal_zones(root: Path) -> Source:
    zones = {zone / "temp": read(zone / "type") for zone in root.glob("sys/class/thermal/thermal_zone*")}
    return lambda: _hottest([(name, (_number(path) or -1e6) / 1e3) for path, name in zones.items()])


def tegrastats(cleanup: contextlib.ExitStack) -> Source:
    if not shutil.which("tegrastats"):
        return dict
    command = ["tegrastats", "--interval", str(round(INTERVAL_S * 1e3))]
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = cleanup.enter_context(subprocess.Popen(command, text=True, errors="replace", **pipes))
    cleanup.callback(process.kill)
    latest, started = [""], threading.Event()

    def follow() -> None:
        with contextlib.suppress(ValueError):  # the pipe was closed
            for latest[0] in process.stdout or ():
                started.set()
        latest[0] = ""
        started.set()

    threading.Thread(target=follow, daemon=True).start()
    started.wait(2)
    return lambda: parse_tegrastats(latest[0])


def nvml(cleanup: contextlib.ExitStack) -> Source:
    try:
        import pynvml

        pynvml.nvmlInit()
        cleanup.callback(pynvml.nvmlShutdown)
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    except Exception:  # no module, no driver or no GPU
        return dict
    queries = {
        "power_w": lambda: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1e3,
        "temperature_c": lambda: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU),
        "vram_bytes": lambda: pynvml.nvmlDeviceGetMemoryInfo(gpu).used,
    }

    def reading() -> Reading:
        values = {}
        for name, query in queries.items():
            with contextlib.suppress(pynvml.NVMLError):  # a Jetson Thor has NVML, but not these queries
                values[name] = query()
        return values

    return reading


class Recorder(contextlib.ExitStack):
    """Samples in the background while its `with` block runs. Each quantity comes from the best source that has it."""

    def __init__(self, gpu: bool, root: Path = Path("/")) -> None:
        super().__init__()
        candidates = {
            "INA3221": ina3221(root),
            "tegrastats": tegrastats(self),
            "NVML": nvml(self) if gpu else dict,
            "RAPL": dict if gpu else rapl(root),  # the CPU's draw says nothing of a GPU's
            "thermal zones": thermal_zones(root),
        }
        self.origins: dict[str, str] = {}
        for name, source in candidates.items():
            for quantity in source():
                self.origins.setdefault(quantity, name)
        self._sources = {name: candidates[name] for name in self.origins.values()}
        self.readings: list[Reading] = []
        self._done = threading.Event()
        sampler = threading.Thread(target=self._sample, daemon=True)
        sampler.start()
        self.callback(sampler.join, 1)
        self.callback(self._done.set)

    def _sample(self) -> None:
        while self._sources and not self._done.wait(INTERVAL_S):
            reading = {"time_s": time.monotonic()}
            for name, source in self._sources.items():
                reading.update({key: value for key, value in source().items() if self.origins.get(key) == name})
            self.readings.append(reading)
