"""Bundles with random weights, to time an operating point before paying to train it. Loads torch only to build.

They lie in the workspace's cache, where no command looks for the newest bundle, and their manifests say what they are.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stella_cli.compiling.compiler import manifest_of
from stella_cli.compiling.golden import golden_cases
from stella_cli.compiling.loadable import require_scheme
from stella_cli.compiling.schemes import AUTO, Request, compiled_for, default_scheme
from stella_cli.compiling.shapes import signature_of
from stella_cli.config.model import ModelSpec
from stella_cli.config.profile import Profile
from stella_cli.config.target import Target
from stella_cli.data.prepare import Prepared, Signature
from stella_cli.data.windows import Windows
from stella_cli.models.backbone_source import RANDOM_PREFIX, pinned
from stella_cli.runtime.bundle import MODEL_FILE, Bundle
from stella_cli.runtime.errors import InputError
from stella_cli.training.runs import Run
from stella_cli.workspace import Workspace, key_of, read_json, write_json

if TYPE_CHECKING:
    from stella_cli.compiling.builder import GraphBuilder
    from stella_cli.models.classifier import Classifier

UNTRAINED = "cache/untrained"
_POINT_FILE = "operating-point.json"
_GPT2 = ("gpt2", ModelSpec().backbone)
_CALIBRATION_WINDOWS = 8


class Untrained:
    """One operating point; the schemes and targets that one object builds share its trace."""

    def __init__(self, workspace: Workspace, profile: Profile, signature: Signature | None = None) -> None:
        if profile.model.backbone in _GPT2:
            profile = profile.changed({"model.backbone": f"{RANDOM_PREFIX}gpt2"})
        self.workspace = workspace
        self.profile = profile.model_copy(update={"model": pinned(profile.model)})
        self.signature = signature or signature_of(profile, workspace)

    @classmethod
    def of(
        cls, workspace: Workspace, profile: Profile, channels: Sequence[str] = (), labels: Sequence[str] = ()
    ) -> "Untrained":
        """`channels` and `labels` are names, or one count; they take the place of the profile's."""
        return cls(workspace, profile, signature_of(profile, workspace, channels, labels))

    @cached_property
    def builder(self) -> "GraphBuilder":
        from stella_cli.compiling.builder import GraphBuilder
        from stella_cli.compiling.outline import Shelf

        noise = _noise(self.signature)
        data = Prepared(self.signature, train=noise, validation=noise, test=noise, fingerprint="", held_out="")
        shelf = Shelf(self.workspace, key_of(self.profile.model.model_dump(), self.signature.model_dump()))
        return GraphBuilder(random_model(self.profile.model, self.signature), data, shelf)

    def bundle(self, scheme: str | None, target: Target) -> Bundle:
        """By default in the target's first choice of scheme."""
        spec = self.profile.model
        request = Request((scheme or default_scheme(target, spec.uses_llm)).lower())
        if request.scheme == AUTO:
            raise InputError("Random weights have no accuracy for auto to go by.", "Name a scheme, such as int8.")
        require_scheme(request.scheme, target, spec.uses_llm)
        stride_s = self.profile.window.stride
        key = key_of(spec.model_dump(), self.signature.model_dump(), stride_s, request.scheme, compiled_for(target))
        return self.workspace.opened(UNTRAINED, key, lambda draft: self._build(draft, request, target), _whole)

    def _build(self, folder: Path, request: Request, target: Target) -> None:
        path, half_precision = folder / MODEL_FILE, request.scheme == "fp16"
        with self.workspace.machine():
            plan = self.builder.plan(request, target)
            self.builder.write(path, plan, half_precision, target)
            golden = golden_cases(path, self.signature)
        record: dict[str, object] = {"id": "", "weights_sha256": "", "model_facts": {"random_weights": True}}
        record["parameters"] = self.builder.model.parameter_counts()
        manifest_of(
            path,
            Run(folder, self.profile, self.signature, record),
            scheme=request.scheme,
            golden=golden,
            target=target.name,
            quantization={"quantized_share": self.builder.quantized_share(plan, half_precision, target)},
        ).write(folder)
        point = {"model": self.profile.model, "signature": self.signature}
        write_json(folder / _POINT_FILE, {name: part.model_dump(mode="json") for name, part in point.items()})


def _whole(folder: Path) -> Bundle:
    read_json(folder / _POINT_FILE)
    return Bundle.verified(folder)


def model_of(bundle: Bundle) -> "Classifier":
    """The PyTorch model behind an untrained bundle."""
    point = read_json(path := bundle.folder / _POINT_FILE, ["model", "signature"])
    return random_model(ModelSpec.checked(point["model"], str(path)), Signature.checked(point["signature"], str(path)))


def random_model(spec: ModelSpec, signature: Signature) -> "Classifier":
    """The same weights at every call."""
    import torch

    from stella_cli.models.build import build_model

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build_model(spec, signature).eval()


def _noise(signature: Signature) -> Windows:
    length, each = signature.window_samples, np.arange(_CALIBRATION_WINDOWS)
    shape = (len(each) * length, len(signature.channels))
    samples = np.random.default_rng(0).normal(signature.channel_mean, signature.channel_std, shape)
    return Windows(samples.astype(np.float32), length, each * length, each * 0, each.astype(str), each)
