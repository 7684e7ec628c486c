"""A bundle on disk: `model.onnx` and the manifest that describes it."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import InputError

FORMAT_VERSION = 1
MODEL_FILE = "model.onnx"
MANIFEST_FILE = "manifest.json"
REBUILD = "Copy the whole bundle folder again, or rebuild it with `stella export` or `stella quantize`."


@dataclass(frozen=True)
class Manifest:
    """Everything a caller needs to feed the graph and read its answer. docs/bundles.md lists the fields."""

    labels: list[str]
    channels: list[str]
    units: list[str]  # "" where the training data did not say
    channel_mean: list[float]  # of the training data, to notice input on another scale
    channel_std: list[float]
    rate_hz: float
    window_samples: int
    stride_s: float
    scheme: str
    run: str
    model_bytes: int
    model_sha256: str
    golden: list[dict[str, Any]]  # {"window": [channels][samples], "scores": [labels]}
    target: str = "local"
    model: dict[str, Any] = field(default_factory=dict)  # family, layout, tokens, backbone, parameters
    accuracy: dict[str, Any] = field(default_factory=dict)  # {"validation" | "test": {"macro_f1", "accuracy"}}
    quantization: dict[str, Any] = field(default_factory=dict)  # quantized_share, agreement, gate_passed, ...
    # Where the training data's embeddings lie: "centres" (directions), their "labels", and "least_similarity".
    familiar: dict[str, Any] = field(default_factory=dict)
    format: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        for names in (self.labels, self.channels, self.units):
            if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
                raise ValueError("labels, channels and units must be lists of names")
        if any(len(values) != len(self.channels) for values in (self.units, self.channel_mean, self.channel_std)):
            raise ValueError("units, channel_mean and channel_std need one entry per channel")
        if not all(0 < value < math.inf for value in (self.rate_hz, self.window_samples, self.stride_s)):
            raise ValueError("rate_hz, window_samples and stride_s must be positive")

    @property
    def window_s(self) -> float:
        return self.window_samples / self.rate_hz

    @property
    def is_personal(self) -> bool:
        """Whether the graph holds one wearer's data, so that only its owner may read it."""
        return "personal" in self.model

    def write(self, folder: Path) -> None:
        document = {**dataclasses.asdict(self), "window_s": self.window_s}
        for bulky in ("familiar", "golden"):
            document[bulky] = document.pop(bulky)  # last, so that a person can read the rest
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
        (folder / MANIFEST_FILE).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @property
    def model_path(self) -> Path:
        return self.folder / MODEL_FILE

    @property
    def size_bytes(self) -> int:
        return self.manifest.model_bytes + (self.folder / MANIFEST_FILE).stat().st_size

    @classmethod
    def open(cls, folder: str | Path) -> Bundle:
        """Read the manifest and check that the model file is whole."""
        folder = Path(folder)
        bundle = cls(folder, _read_manifest(folder))
        if not bundle.model_path.is_file():
            raise InputError(f"The bundle {folder} has no {MODEL_FILE}.", REBUILD)
        found, expected = bundle.model_path.stat().st_size, bundle.manifest.model_bytes
        if found != expected:
            raise InputError(f"{bundle.model_path} is truncated or changed: {found} bytes, not {expected}.", REBUILD)
        return bundle


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        raise InputError(f"{folder} is not a bundle: it has no {MANIFEST_FILE}.", "`stella runs` lists your bundles.")
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has bundle format {document['format']}; this stella reads up to {FORMAT_VERSION}.",
                "Upgrade stella.",
            )
        return Manifest(**{f.name: document[f.name] for f in dataclasses.fields(Manifest) if f.name in document})
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{path} is truncated or damaged ({error}).", REBUILD) from error
