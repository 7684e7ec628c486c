"""HiT-HAR's window statistics (appendix C): six for each channel and three for each sensor, so 42 on a 6-axis IMU."""

import numpy as np

from stella_cli.data.prepare import Signature
from stella_cli.data.windows import Windows

_VALUES_AT_ONCE = 2_000_000


def with_norms(windows: np.ndarray, signature: Signature) -> np.ndarray:
    """[batch, channels, samples], followed by the length of each three-axis sensor's vector."""
    triples = [list(triple) for device in signature.devices for triple in device]
    norms = [np.linalg.norm(windows[:, triple], axis=1, keepdims=True) for triple in triples]
    return np.concatenate([windows, *norms], axis=1)


def statistics(windows: Windows, signature: Signature) -> np.ndarray:
    """[windows, features]."""
    size = _VALUES_AT_ONCE // (windows.length * len(signature.channels)) + 1
    batches = (windows.take(slice(start, start + size)) for start in range(0, len(windows), size))
    return np.concatenate([_of_batch(batch.astype(np.float64), signature) for batch in batches])


def _of_batch(axes: np.ndarray, signature: Signature) -> np.ndarray:
    mean, norms = axes.mean(2), with_norms(axes, signature)[:, axes.shape[1] :]
    crossing_rate = np.diff(axes > mean[..., None]).mean(2)
    of_axes = [mean, axes.std(2), axes.min(2), axes.max(2), np.square(axes).mean(2), crossing_rate]
    strongest = np.abs(np.fft.rfft(norms))[..., 1:].argmax(2) + 1
    return np.hstack([*of_axes, norms.mean(2), norms.std(2), strongest * signature.rate_hz / axes.shape[2]])
