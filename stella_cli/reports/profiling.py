"""A profile, or a comparison of several, for the terminal."""

from pathlib import Path
from typing import Any

from stella_cli.progress import log
from stella_cli.reports.terminal import facts, line, megabytes, table

Result = dict[str, Any]


def milliseconds(value: float) -> str:
    return f"{value:.3g} ms" if value < 100 else f"{value:,.0f} ms"


def percent(fraction: float) -> str:
    return "under 0.01%" if fraction < 1e-4 else f"{fraction:.2%}"


def latency(result: Result) -> str:
    """The median, marked with its range if it is an estimate."""
    ms = result["latency_ms"]
    if result["source"] == "estimated":
        return f"{milliseconds(ms['p50'])} (estimated, {milliseconds(ms['low'])} to {milliseconds(ms['high'])})"
    return milliseconds(ms["p50"])


def show_profile(result: Result) -> None:
    mark = " (estimated)" if result["source"] == "estimated" else ""
    f1 = {split: scores["macro_f1"] for split, scores in result["accuracy"].items() if scores}
    shared_ram = result.get("peak_system_ram_rise_bytes")
    facts(
        f"{_name(result)} on {result['target']}: {result['source']}",
        {
            "In place of": result.get("substituted_from"),
            **(_estimated(result) if mark else _measured(result)),
            "Peak RAM": megabytes(result["peak_rss_bytes"]) + mark,
            "Peak VRAM": megabytes(result["peak_vram_bytes"]) if "peak_vram_bytes" in result else None,
            "With the GPU": f"the board's used RAM rose by {megabytes(shared_ram)}" if shared_ram else None,
            "Model": f"{megabytes(result['size_bytes'])}, {result['parameters']:,} parameters, "
            f"{result['gflops']:.3g} GFLOPs a prediction",
            "Macro F1": ", ".join(f"{split} {score:.3f}" for split, score in f1.items()) or None,
            **_energy(result),
            "Duty cycle": f"{percent(result['duty_cycle'])} of a {result['stride_s']:g} s stride{mark}",
        },
    )
    if len(result["parts"]) > 1:
        _show_parts(result["parts"])
    verdict = "Real time" if result["real_time"] else "Not real time"
    line(
        f"\n{verdict}{mark}: at worst {percent(result['worst_duty_cycle'])} of the stride; the limit is 50%.",
        "bold green" if result["real_time"] else "bold red",
    )
    for warning in result["warnings"]:
        log.warning("%s", warning)


def _name(result: Result) -> str:
    traits = ", ".join(filter(None, (result["scheme"], result["random_weights"] and "random weights")))
    return Path(result["bundle"]).name + (f" ({traits})" if traits else "")


def _estimated(result: Result) -> dict[str, object]:
    basis = result["calibration"]
    return {
        "Latency": latency(result),
        "Based on": f"{basis['published']} published and {basis['measured']} measured timings; "
        + ("leave out --estimate" if result["target"] == "local" else "add --host")
        + " to measure it",
    }


def _measured(result: Result) -> dict[str, object]:
    ms, sustained, golden = result["latency_ms"], result.get("sustained"), result["golden"]
    low, high = map(milliseconds, ms["p50_interval"])
    threads = result["threads"] and f"{result['threads']} thread{'s' * (result['threads'] > 1)}"
    return {
        "Device": ", ".join(filter(None, (result["host"], result["machine"]["hardware"], result.get("power_mode")))),
        "Runtime": ", ".join(filter(None, (result["runtime"], result["provider"], threads))),
        "Back to back": f"p50 {milliseconds(ms['p50'])} (95% interval {low} to {high}), "
        f"p90 {milliseconds(ms['p90'])}, p99 {milliseconds(ms['p99'])}; {result['runs']:,} runs",
        "On the GPU": f"p50 {milliseconds(result['gpu_ms']['p50'])} between CUDA events"
        if "gpu_ms" in result
        else None,
        "Paced": _paced(result["paced"], result["stride_s"]) if "paced" in result else None,
        "Sustained": sustained
        and f"{milliseconds(sustained['first_ms'])} at first, "
        f"{milliseconds(sustained['last_ms'])} after {sustained['duration_s']:g} s",
        "CPU time": f"{milliseconds(result.get('paced', result)['cpu_ms'])} a prediction" if result["cpu_ms"] else None,
        "Cold start": f"{milliseconds(result['cold_start_ms'])} to the first prediction",
        "Golden inputs": golden and f"{golden['cases']} replayed, largest difference {golden['max_difference']:.2g}",
    }


def _paced(paced: Result, stride_s: float) -> str:
    ms = paced["latency_ms"]
    shortened = " (--paced-runs waits the whole stride)" if paced["stride_s"] < stride_s else ""
    return (
        f"p50 {milliseconds(ms['p50'])}, slowest {milliseconds(ms['max'])}; {paced['runs']} runs "
        f"{paced['stride_s']:.3g} s apart{shortened}, {paced['missed_deadlines']} deadlines missed"
    )


def _energy(result: Result) -> dict[str, object]:
    power, battery, heat = result.get("power"), result.get("battery"), result.get("temperature_c")
    return {
        "Power": power
        and f"{power['idle_w']:.2f} W idle, {power['busy_w']:.2f} W busy, {power['energy_mj']:.3g} mJ a prediction "
        f"({power.get('meter', 'estimated')})",
        "Temperature": heat and f"{heat['start']:.0f} °C at the start, {heat['peak']:.0f} °C at most",
        "Battery": battery
        and f"{battery['hours']:.1f} h on {battery['capacity_wh']:.3g} Wh (estimated): "
        + ", ".join(f"{name} {watts * 1e3:,.2f} mW" for name, watts in battery["draw_w"].items()),
    }


def _show_parts(parts: dict[str, Result]) -> None:
    timed = any("time_share" in part for part in parts.values())
    rows = [
        [name, f"{part.get('parameters', 0):,}", f"{part.get('gflops', 0):.3g}"]
        + ([f"{part.get('time_share', 0):.0%}", ", ".join(part.get("providers", ()))] if timed else [])
        for name, part in parts.items()
    ]
    table("By part", ["Part", "Parameters", "GFLOPs", *(["Time", "Ran on"] if timed else [])], rows)


def show_comparison(comparison: Result) -> None:
    results = sorted(comparison["results"], key=lambda result: result["comparison"]["ratio"])
    mark = " (estimated)" if results[0]["source"] == "estimated" else ""
    table(
        f"On {results[0]['target']}: {results[0]['source']}",
        [
            "Model",
            "p50",
            "Paced",
            "Against the fastest",
            f"Peak RAM{mark}",
            "Size",
            "Validation F1",
            f"Real time{mark}",
        ],
        (
            [
                _name(result),
                latency(result),
                milliseconds(result["paced"]["latency_ms"]["p50"]) if "paced" in result else "",
                _standing(**result["comparison"]),
                megabytes(result["peak_rss_bytes"]),
                megabytes(result["size_bytes"]),
                f"{result['accuracy']['validation']['macro_f1']:.3f}" if result["accuracy"].get("validation") else "",
                "yes" if result["real_time"] else "no",
            ]
            for result in results
        ),
    )
    for result in results:
        for warning in result["warnings"]:
            log.warning("%s: %s", _name(result), warning)


def _standing(verdict: str, ratio: float, low: float, high: float) -> str:
    return f"{ratio:.2f} times as long ({low:.2f} to {high:.2f})" if verdict == "slower" else verdict
