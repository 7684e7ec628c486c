"""A bundle on disk: `model.onnx` and the manifest that describes it."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .integrity import Damaged, require_own, sealed, unsealed

FORMAT_VERSION = 1
MODEL_FILE = "model.onnx"
MANIFEST_FILE = "manifest.json"
REBUILD = "Copy the whole bundle folder again, or rebuild it with `stella export` or `stella quantize`."


def is_id(value: object) -> bool:
    """Ids become names of folders, so one must not be able to lead anywhere else."""
    return isinstance(value, str) and re.fullmatch(r"[\w-]{0,64}", value) is not None


def _is_shape(sizes: Any) -> bool:
    """Buffers of this shape are made before the graph can object to it."""
    return all(type(size) is int and size > 0 for size in sizes) and len(sizes) < 8 and math.prod(sizes) <= 10**7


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
        sizes = (self.rate_hz, self.window_samples, self.stride_s)
        if not (all(1e-9 <= size <= 1e15 for size in sizes) and _is_shape([len(self.channels), self.window_samples])):
            raise ValueError("rate_hz and stride_s must be positive, and window_samples a whole number, all in range")
        if not all(abs(value) < 1e19 for value in self.channel_mean + self.channel_std) or min(self.channel_std) < 0:
            raise ValueError("channel_mean and channel_std must be finite, and channel_std not negative")
        if not (is_id(self.run) and is_id(self.scheme) and isinstance(self.target, str)):
            raise ValueError("run, scheme and target must be plain names")
        tables = [self.model, self.accuracy, self.quantization, self.familiar, *self.golden]
        if not all(isinstance(table, dict) for table in tables):
            raise ValueError("model, accuracy, quantization, familiar and each golden case must be objects")
        if not all(isinstance(row, dict) and 0 <= row.get("macro_f1", -1) <= 1 for row in self.accuracy.values()):
            raise ValueError("each entry of accuracy needs a macro_f1")
        scenarios, state_shape = self.model.get("scenarios") or [], self.model.get("state_shape") or []
        named = isinstance(scenarios, (list, tuple)) and all(isinstance(name, str) for name in scenarios)
        if not (named and _is_shape(state_shape) and isinstance(self.model.get("personal", {}), dict)):
            raise ValueError("model.scenarios must be names, model.state_shape sizes, and model.personal an object")

    @property
    def window_s(self) -> float:
        return self.window_samples / self.rate_hz

    @property
    def is_personal(self) -> bool:
        """Whether the graph holds one wearer's data, so that only its owner may read it."""
        return "personal" in self.model

    @property
    def gate_passed(self) -> bool:
        return self.quantization.get("gate_passed", True)

    def write(self, folder: Path) -> None:
        document = {**dataclasses.asdict(self), "window_s": self.window_s}
        for bulky in ("familiar", "golden"):
            document[bulky] = document.pop(bulky)  # last, so that a person can read the rest
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
        (folder / MANIFEST_FILE).write_text(sealed("{\n" + ",\n".join(lines) + "\n}\n"), encoding="utf-8")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @cached_property
    def model_path(self) -> Path:
        """Its hash is checked here, so that listing bundles is quick and yet nothing loads a changed graph."""
        from .store import sha256  # hashlib would add megabytes to the process whose memory is being measured

        path = self.folder / MODEL_FILE
        if sha256(path) != self.manifest.model_sha256:
            raise Damaged(f"{path} has changed since its manifest was written.", REBUILD)
        return path

    @property
    def size_bytes(self) -> int:
        return self.manifest.model_bytes + (self.folder / MANIFEST_FILE).stat().st_size

    @classmethod
    def open(cls, folder: str | Path) -> Bundle:
        """Read the manifest, and check that the model file is there at its full size."""
        folder = Path(folder)
        manifest, path = _read_manifest(folder), folder / MODEL_FILE
        require_own(path)
        if not path.is_file():
            raise Damaged(f"The bundle {folder} has no {MODEL_FILE}.", REBUILD)
        found, expected = path.stat().st_size, manifest.model_bytes
        if found != expected:
            raise Damaged(f"{path} is truncated or changed: {found} bytes, not {expected}.", REBUILD)
        return cls(folder, manifest)

    @classmethod
    def verified(cls, folder: Path) -> Bundle:
        """Opened, with the model's hash checked at once."""
        bundle = cls.open(folder)
        _ = bundle.model_path
        return bundle


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        raise Damaged(f"{folder} is not a bundle: it has no {MANIFEST_FILE}.", "`stella runs` lists your bundles.")
    try:
        document = unsealed(path, FORMAT_VERSION)
        return Manifest(**{f.name: document[f.name] for f in dataclasses.fields(Manifest) if f.name in document})
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise Damaged(f"{path} is truncated or damaged ({error}).", REBUILD) from error
