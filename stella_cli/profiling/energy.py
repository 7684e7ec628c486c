"""Power and temperature from raw telemetry, and how long a battery lasts."""

import re
from statistics import fmean
from typing import Any

from stella_cli.config.target import Target
from stella_cli.runtime.bundle import Manifest
from stella_cli.runtime.errors import InputError

_NOMINAL_VOLTS = 3.7  # one lithium cell
_WHOLE_DEVICE = ("INA3221", "tegrastats")  # NVML sees only the GPU, and RAPL only the processor
_CAPACITY = re.compile(r"(\d*\.?\d+)\s*(m?)([wa])h(?:\s*@\s*(\d*\.?\d+)\s*v)?", re.ASCII)


def watt_hours(text: str) -> float:
    match = _CAPACITY.fullmatch(text.strip().lower()) if len(text) <= 40 else None
    if match:
        amount, milli, unit, volts = match.groups()
        energy = float(amount) / (1e3 if milli else 1) * (float(volts or _NOMINAL_VOLTS) if unit == "a" else 1)
        if energy > 0:
            return energy
    raise InputError(
        f"{text[:40]!r} is not a battery's capacity.", "Write it like 19Wh, 5000mAh (at 3.7 V) or 2200mAh@11.1V."
    )


def sensed(record: dict[str, Any]) -> dict[str, Any]:
    """The figures that a measurement's telemetry supports, under the keys of `stella profile --json`."""
    telemetry = record.get("telemetry")
    if not telemetry:
        return {}

    def values(quantity: str, start: float = float("-inf"), end: float = float("inf")) -> list[float]:
        return [r[quantity] for r in telemetry["readings"] if quantity in r and start <= r["time_s"] <= end]

    figures: dict[str, Any] = {}
    if temperatures := values("temperature_c"):
        figures["temperature_c"] = {"start": temperatures[0], "peak": max(temperatures)}
    for quantity, key in (("vram_bytes", "peak_vram_bytes"), ("ram_bytes", "peak_system_ram_rise_bytes")):
        if before := values(quantity, *telemetry["idle_span_s"]):
            figures[key] = round(max(values(quantity)) - min(before))
    start, end = record["back_to_back"]["span_s"]
    idle = values("power_w", *telemetry["idle_span_s"])
    busy = values("power_w", start + min(1, (end - start) / 3), end)  # meters lag
    if idle and busy:
        paced = values("power_w", *record["paced"]["span_s"]) if "paced" in record else []
        figures["power"] = {
            "source": "measured",
            "meter": telemetry["origins"]["power_w"],
            "idle_w": fmean(idle),
            "busy_w": fmean(busy),
            "paced_w": fmean(paced) if paced else None,
        }
    return figures


def energy(
    measured: dict[str, Any] | None,
    target: Target,
    manifest: Manifest | None,
    latency_ms: float,
    stride_s: float,
    battery_wh: float | None,
) -> dict[str, Any]:
    """`power`, and `battery` where there is a capacity. What no meter gave comes from the target file."""
    stated = target.power
    if measured:
        power = dict(measured)
    elif stated.idle and stated.busy:
        power = {"source": "estimated", "idle_w": stated.idle, "busy_w": stated.busy}
    else:
        return {}
    power["energy_mj"] = max(0, power["busy_w"] - power["idle_w"]) * latency_ms  # above idle
    battery_wh = battery_wh or stated.battery_wh
    idle_w = power["idle_w"] if power.get("meter") in _WHOLE_DEVICE else stated.idle
    if not (battery_wh and idle_w):
        return {"power": power}
    draw_w = {"idle": idle_w, "model": power["energy_mj"] / max(stride_s * 1e3, latency_ms)}
    for name, sensor in stated.sensors.items():
        if manifest and any(word in channel.lower() for word in sensor.channels for channel in manifest.channels):
            draw_w[name] = (sensor.base_mw + sensor.mw_per_hz * manifest.rate_hz) / 1e3
    hours = battery_wh / sum(draw_w.values())
    return {
        "power": power,
        "battery": {"source": "estimated", "capacity_wh": battery_wh, "hours": hours, "draw_w": draw_w},
    }
