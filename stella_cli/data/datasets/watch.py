"""Shoulder exercises recorded with a smartwatch (Burns et al. 2018), which come with the `seglearn` package."""

import hashlib
import importlib.util
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stella_cli.data.recording import Recording
from stella_cli.runtime.errors import InputError

_SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"
_EXERCISES = {
    "PEN": "pendulum",
    "ABD": "abduction",
    "FEL": "forward elevation",
    "IR": "internal rotation",
    "ER": "external rotation",
    "TRAP": "trapezius extension",
    "ROW": "upright row",
}


def read() -> Iterator[Recording]:
    # Importing seglearn would need pandas. Its file is a pickle, so only these exact bytes are ever loaded.
    package = importlib.util.find_spec("seglearn")
    file = Path(package.origin).parent / "data" / "watch_dataset.npy" if package and package.origin else None
    content = file.read_bytes() if file and file.is_file() else b""
    if hashlib.sha256(content).hexdigest() != _SHA256:
        raise InputError(
            "The built-in recordings are missing or changed.", "Run `pip install --force-reinstall seglearn==1.2.5`."
        )
    data = np.load(io.BytesIO(content), allow_pickle=True).item()
    for values, code, subject, side in zip(data["X"], data["y"], data["subject"], data["side"], strict=True):
        exercise = data["y_labels"][code]
        yield Recording(
            f"subject{subject}/{exercise}-side{int(side)}",
            values.astype(np.float32),
            ("ax", "ay", "az", "wx", "wy", "wz"),
            ("g",) * 3 + ("rad/s",) * 3,
            rate_hz=50.0,
            subject=str(subject),
        ).label_all(_EXERCISES[exercise])
