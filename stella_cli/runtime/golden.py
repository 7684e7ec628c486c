"""Inputs for a model, and the check that a device gives the outputs that its bundle recorded."""

from __future__ import annotations

import contextlib
import random
from typing import Any

import numpy as np

from .bundle import REBUILD, Manifest
from .engines import Engine
from .errors import ConstraintError
from .integrity import Damaged

# Shares of an output's range. Rounded weights and activations legitimately differ from one processor to the next.
_FLOAT_TOLERANCE = 0.02
_ROUNDED_TOLERANCE = 0.15


def _recorded(case: dict[str, Any], name: str, size: int | None = None) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        values = np.array(case[name], np.float64).ravel()
        if values.size and size in (None, values.size) and (abs(values) < 1e30).all():
            return values
    raise Damaged(f"The manifest's golden `{name}` is not a tensor that fits the model.", REBUILD)


def make_inputs(specs: list[dict[str, Any]], case: dict[str, Any] | None = None) -> dict[str, np.ndarray]:
    """A batch of one. What a golden case leaves out, such as state, is zero; with no case, floats are noise."""
    inputs = {spec["name"]: np.zeros(spec["shape"], spec["dtype"]) for spec in specs}
    noise = random.Random(0)  # importing numpy.random would add megabytes to the peak that is being measured
    for name, array in inputs.items():
        if case and name in case:
            array[...] = _recorded(case, name, array.size).reshape(array.shape)
        elif not case and array.dtype.kind == "f":
            array[...] = np.resize([noise.gauss(0, 1) for _ in range(1009)], array.shape)
    return inputs


def replay(engine: Engine, manifest: Manifest, specs: list[dict[str, Any]]) -> dict[str, Any]:
    tolerance = _FLOAT_TOLERANCE if manifest.scheme == "fp32" else _ROUNDED_TOLERANCE
    largest, checked = 0.0, 0
    for case in manifest.golden:
        outputs = engine.run(make_inputs(specs, case))
        names = outputs.keys() & case.keys()
        checked += bool(names)
        for name in names:
            expected, found = _recorded(case, name), outputs[name][0].ravel()
            difference = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
            allowed = tolerance * max(float(np.ptp(expected)), 1)
            if not difference <= allowed:  # NaN fails too
                raise ConstraintError(
                    f"The model gives wrong `{name}` for a golden input here: "
                    f"off by {difference:.3g}, where {allowed:.3g} is allowed.",
                    "Build the bundle for this device with `stella quantize --target`, or use a more precise scheme.",
                )
            largest = max(largest, difference)
    return {"cases": checked, "max_difference": largest}
