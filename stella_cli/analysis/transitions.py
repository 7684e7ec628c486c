"""What follows what (section 6.3)."""

from typing import Any

import numpy as np

from stella_cli.analysis.observations import Observations

LONGEST_PAUSE_S = 30.0  # HiT-HAR's context; a label further off than this does not follow


def transitions(seen: Observations, label_count: int, rate_hz: float) -> dict[str, Any]:
    """From each labelled window to the next in its gap-free stretch, overall and in each scenario."""
    windows = seen.windows
    pauses_s = (np.diff(windows.starts) - windows.length) / rate_hz
    follows = (np.diff(windows.stretches) == 0) & (pauses_s <= LONGEST_PAUSE_S)
    steps = windows.labels[:-1] * label_count + windows.labels[1:]

    def matrix(counted: np.ndarray) -> dict[str, Any]:
        counts = np.bincount(steps[counted], minlength=label_count**2).reshape(label_count, label_count)
        return {
            "steps": int(counts.sum()),
            "changes": int(counts.sum() - np.trace(counts)),
            "counts": counts.tolist(),
            "probabilities": (counts / np.maximum(counts.sum(1, keepdims=True), 1)).tolist(),
        }

    scenarios = [name for name in np.unique(seen.scenarios).tolist() if name]
    return {
        "overall": matrix(follows),
        "per_scenario": {name: matrix(follows & (seen.scenarios[1:] == name)) for name in scenarios},
    }
