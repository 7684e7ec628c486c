"""Summaries of raw timings, with their uncertainty, and the signs that a run should not be trusted."""

import math

import numpy as np

_RESAMPLES = 400
_MOST_RESAMPLED = 2000
_WIDE_SPREAD = 0.3  # p10 to p90, over the median
_DRIFT = 1.15
_OUTLIER_MADS = 10
_OUTLIER_SHARE = 0.05


def summary(samples_ms: list[float]) -> dict[str, float | list[float]]:
    p50, p90, p99 = np.percentile(samples_ms, (50, 90, 99)).tolist()
    return {
        **{"p50": p50, "p90": p90, "p99": p99, "min": min(samples_ms), "max": max(samples_ms)},
        **{"mean": float(np.mean(samples_ms)), "p50_interval": median_interval(samples_ms)},
    }


def median_interval(samples: list[float]) -> list[float]:
    """A 95% interval. Neighbouring runs share their luck, so the bootstrap draws whole stretches of them."""
    if len(samples) < 8:
        return [min(samples), max(samples)]
    values = np.asarray(samples[:: math.ceil(len(samples) / _MOST_RESAMPLED)])
    length = math.isqrt(len(values))
    starts = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values) // length, 1))
    medians = np.median(values.take(starts + np.arange(length), mode="wrap"), axis=(1, 2))
    low, high = np.percentile(medians, (2.5, 97.5)).tolist()
    median = float(np.median(samples))
    return [min(low, median), max(high, median)]


def ends(samples: list[float], share: float) -> tuple[float, float]:
    """Medians of the first and the last `share` of a run."""
    count = max(1, round(len(samples) * share))
    return float(np.median(samples[:count])), float(np.median(samples[-count:]))


def noise(samples_ms: list[float]) -> str | None:
    """Why this run is doubtful, if it is."""
    p10, p50, p90 = np.percentile(samples_ms, (10, 50, 90))
    first, last = ends(samples_ms, 1 / 3)
    if max(first, last) > _DRIFT * min(first, last):
        return f"the median drifted from {first:.3g} ms to {last:.3g} ms"
    if p90 - p10 > _WIDE_SPREAD * p50:
        return f"runs spread from {p10:.3g} ms (p10) to {p90:.3g} ms (p90)"
    excess = np.asarray(samples_ms) - p50
    outliers = np.mean(excess > max(_OUTLIER_MADS * np.median(np.abs(excess)), 0.5 * p50))
    return f"{outliers:.0%} of the runs were far slower than the rest" if outliers > _OUTLIER_SHARE else None
