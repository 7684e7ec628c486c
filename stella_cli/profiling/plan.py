"""How a model is to be timed."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stella_cli.config.target import Target
from stella_cli.profiling.hosts import Host
from stella_cli.profiling.model_file import ModelFile
from stella_cli.runtime.engines import TENSORRT
from stella_cli.runtime.errors import InputError

WARM_UPS, RUNS = 50, 200  # the paper's protocol
BACK_TO_BACK_S, QUICK_S, PACED_S = 10, 1.5, 8
FEWEST_PACED = 3
TIMEOUT_S = 30.0
BUILD_S = 1800  # for a TensorRT engine
_LONGEST_S = 24 * 3600


@dataclass(frozen=True)
class Plan:
    host: Host | None = None
    threads: int | None = None  # the target's when unset
    stride_s: float | None = None  # the bundle's when unset
    quick: bool = False  # for a search: no pacing, telemetry or time by part, and a slow model gets fewer runs
    reuse: bool = False  # take an earlier measurement of the same file under the same conditions
    runs: int | None = None  # exactly this many, however long they take
    paced_runs: int | None = None  # as many as fit in PACED_S when unset; 0 for none
    duration_s: float | None = None
    estimate: bool = False  # even where it could be measured
    battery_wh: float | None = None
    allow_fallback: bool = False
    python: str | None = None
    perf_test: Path | None = None  # onnxruntime_perf_test to copy to an Android device
    timeout_s: float = TIMEOUT_S
    opener: str | None = None  # "module:function" that stands in for `open_engine`, on this machine

    def __post_init__(self) -> None:
        if max(self.duration_s or 0, self.timeout_s, (self.stride_s or 0) * (self.paced_runs or 1)) > _LONGEST_S:
            raise InputError("A profile may last a day at most.", "Shorten --duration, --stride or --timeout.")
        if self.timeout_s < 2:  # the agent reports about once a second
            raise InputError("--timeout is too short.", "Give 2s or more.")

    def stride_for(self, model: ModelFile) -> float:
        """A model with memory must see every window, however seldom its answer is wanted."""
        own_s = model.bundle.manifest.stride_s if model.bundle else 1.0
        return min(self.stride_s or own_s, own_s if model.has_memory else math.inf)

    def loading(self, model: ModelFile, target: Target) -> dict[str, Any]:
        """What the worker needs to open the model."""
        return {
            "file": model.path.name,
            "is_bundle": model.bundle is not None,
            "inputs": model.graph["inputs"],
            "opener": self.opener,
            "engine": {
                "provider": TENSORRT if target.engine == "tensorrt" else target.provider,
                "threads": self.threads or target.threads,
                "provider_options": target.provider_options,
            },
            "loading_s": 3 * self.timeout_s if target.on_cpu else BUILD_S,
            "trace": not (self.quick and target.on_cpu),
        }

    def timing(self, model: ModelFile) -> dict[str, Any]:
        most_s = QUICK_S if self.quick else BACK_TO_BACK_S
        return {
            "warm_up": {"runs": WARM_UPS, "most_s": math.inf if self.runs and not self.quick else most_s / 4},
            "back_to_back": {
                "runs": self.runs or RUNS,
                "least_s": self.duration_s or 0,
                "most_s": math.inf if self.runs else most_s,
            },
            "paced": self._pacing(self.stride_for(model)),
        }

    def _pacing(self, stride_s: float) -> dict[str, Any] | None:
        if self.quick or self.paced_runs == 0:
            return None
        if self.paced_runs:
            return {"stride_s": stride_s, "runs": self.paced_runs}
        # Caches and clocks have gone cold well within this gap, so a longer stride would only cost time.
        gap_s = min(stride_s, PACED_S / FEWEST_PACED)
        return {"stride_s": gap_s, "runs": min(RUNS, round(PACED_S / gap_s)), "most_s": PACED_S}
