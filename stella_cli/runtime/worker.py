"""The fresh process that loads a model. It does one job for the agent, so its start and its memory are the model's."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import time
from pathlib import Path
from typing import Any

from . import facts, timing
from .bundle import Bundle
from .errors import InputError
from .wire import Link, serve_once

LIBRARIES = ("numpy", "onnxruntime", "tensorrt", "pynvml")
_TRACED_RUNS = 15


class Job:
    def __init__(self, link: Link, settings: dict[str, Any]) -> None:
        self._link = link
        self._settings = settings
        self._reported = 0.0

    def _begin(self, phase: str, extra_s: float = 0) -> timing.Report:
        """The agent ends a worker that stays silent for its timeout plus `extra_s`."""

        def report(fraction: float) -> None:
            if not fraction or time.monotonic() - self._reported > 0.4:
                self._link.send(phase=phase, fraction=fraction, extra_s=extra_s)
                self._reported = time.monotonic()

        report(0)
        return report

    def libraries(self) -> dict[str, Any]:
        """The version of each library, or why it does not load."""
        found: dict[str, Any] = {}
        for name in LIBRARIES:
            self._begin(f"Loading {name}")
            try:
                library = importlib.import_module(name)
            except Exception as error:  # a library built for another system can fail in any way
                found[name] = {"problem": str(error)}
                continue
            found[name] = {"version": getattr(library, "__version__", "installed")}
            if name == "onnxruntime":
                found[name]["providers"] = library.get_available_providers()
        return found

    def verify(self) -> dict[str, Any]:
        """Load the model, replay its golden inputs and see where it runs."""
        return {**self._load(), **self._placement()}

    def measure(self) -> dict[str, Any]:
        settings = self._settings
        result = self._load()
        call = functools.partial(self._engine.run, self._inputs)
        warm = timing.back_to_back(call, **settings["warm_up"], fewest=1, report=self._begin("Warming up"))
        result["warm_ups"] = warm["runs"]
        result["back_to_back"] = timing.back_to_back(call, **settings["back_to_back"], report=self._begin("Timing"))
        result["device_ms"] = list(getattr(self._engine, "device_ms", ()))[-result["back_to_back"]["runs"] :]
        if settings["paced"]:
            report = self._begin("Timing at the stride", settings["paced"]["stride_s"])
            result["paced"] = timing.paced(call, **settings["paced"], report=report)
        result["peak_rss_bytes"] = facts.peak_rss_bytes()
        return {**result, **self._placement()}

    def _load(self) -> dict[str, Any]:
        settings = self._settings
        self._begin("Loading the model", settings["loading_s"])
        try:
            from . import engines, golden
        except ImportError as error:
            raise InputError(
                f"{sys.executable} cannot load NumPy ({error}).",
                "Install it, or name another Python with --python. `stella doctor` lists all that is missing.",
            ) from error

        self._path = Path(settings["folder"]) / settings["file"]
        manifest = Bundle.open(self._path.parent).manifest if settings["is_bundle"] else None
        self._inputs = golden.make_inputs(settings["inputs"], next(iter(manifest.golden), None) if manifest else None)
        opener = engines.open_engine
        if settings["opener"]:
            module, _, name = settings["opener"].partition(":")
            opener = getattr(engines.require(module), name)
        self._engine = opener(self._path, **settings["engine"])
        loaded = time.monotonic()
        self._engine.run(self._inputs)
        first = time.monotonic()
        return {
            "cold_start_ms": (first - settings["started"]) * 1e3,
            "first_run_ms": (first - loaded) * 1e3,
            "runtime": self._engine.runtime,
            "threads": self._engine.threads,
            "golden": golden.replay(self._engine, manifest, settings["inputs"]) if manifest else None,
        }

    def _placement(self) -> dict[str, Any]:
        from . import engines, trace

        settings = self._settings
        self._engine.close()
        if not (settings["trace"] and isinstance(self._engine, engines.OnnxRuntimeEngine)):
            return {}
        self._begin("Tracing operators", settings["loading_s"])
        return trace.placement(trace.trace(self._path, self._inputs, _TRACED_RUNS, **settings["engine"]))


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle pool would spin beside the model's
    serve_once(lambda link, settings: getattr(Job(link, settings), settings["job"])())
