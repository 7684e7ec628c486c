"""The one timing loop. It times any callable, wherever it runs, and keeps the raw samples."""

from __future__ import annotations

import math
import time
from typing import Any, Callable

Report = Callable[[float], None]  # told the fraction done, between runs
FEWEST_RUNS = 10
MOST_SAMPLES = 100_000
_BLOCK_S = 0.5


def _quiet(_: float) -> None:
    pass


def _block(call: Callable[[], object], runs: float, seconds: float) -> list[float]:
    """Milliseconds of up to `runs` calls: at least one, and none started after `seconds`."""
    clock = time.perf_counter
    samples: list[float] = []
    deadline = clock() + seconds
    while True:
        start = clock()
        call()
        end = clock()
        samples.append((end - start) * 1e3)
        if len(samples) >= runs or end >= deadline:
            return samples


class _Phase:
    """Wall and CPU time since it was made. `span_s` lines the phase up with telemetry from another process."""

    def __init__(self) -> None:
        self._start, self._cpu = time.monotonic(), time.process_time()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start

    def record(self, samples: list[float], **more: Any) -> dict[str, Any]:
        cpu_s = time.process_time() - self._cpu
        return {"samples_ms": samples, "cpu_s": cpu_s, "span_s": [self._start, time.monotonic()], **more}


def back_to_back(
    call: Callable[[], object],
    runs: int,
    least_s: float = 0,
    most_s: float = math.inf,
    fewest: int = FEWEST_RUNS,
    report: Report = _quiet,
) -> dict[str, Any]:
    """Make `runs` calls, and go on until `least_s`. A slow model stops at `most_s`, once it has made `fewest`."""
    phase, done = _Phase(), 0
    samples: list[float] = []
    kept_per_block = max(1.0, MOST_SAMPLES * _BLOCK_S / least_s) if least_s else math.inf
    while phase.elapsed_s < least_s or (done < runs and (phase.elapsed_s < most_s or done < fewest)):
        block = _block(call, runs - done if done < runs else math.inf, _BLOCK_S)
        done += len(block)
        samples += block[:: max(1, math.ceil(len(block) / kept_per_block))]
        counted = max(done / runs, phase.elapsed_s / most_s)
        report(min(counted, phase.elapsed_s / least_s if least_s else 1))
    return phase.record(samples, runs=done)


def paced(
    call: Callable[[], object], stride_s: float, runs: int, most_s: float = math.inf, report: Report = _quiet
) -> dict[str, Any]:
    """Make one call each stride, after an idle one. A call that ends after the next is due has missed its deadline."""
    phase, missed = _Phase(), 0
    samples: list[float] = []
    while len(samples) < runs and (not samples or phase.elapsed_s < most_s):
        due_s = (len(samples) + 1) * stride_s
        time.sleep(max(0, due_s - phase.elapsed_s))
        samples += _block(call, 1, 0)
        missed += phase.elapsed_s > due_s + stride_s
        report(len(samples) / runs)
    return phase.record(samples, runs=len(samples), stride_s=stride_s, missed=missed)
