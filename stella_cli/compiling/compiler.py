"""From a run to a bundle. Loads torch only when something must be built.

A *candidate* is a bundle in the workspace's cache that has met validation data alone, so searches can compare many.
*Publishing* one scores it on the test split and gives it a stride.
"""

import dataclasses
import json
import math
import shutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stella_cli.artifacts import BUNDLES, CANDIDATES
from stella_cli.compiling.golden import golden_cases
from stella_cli.compiling.loadable import require_scheme
from stella_cli.compiling.schemes import Request
from stella_cli.config.target import Target
from stella_cli.progress import log
from stella_cli.runtime import knowledge
from stella_cli.runtime.bundle import MODEL_FILE, Bundle, Manifest
from stella_cli.runtime.errors import ConstraintError, InputError
from stella_cli.training.evaluation import graph_outputs
from stella_cli.training.metrics import summary
from stella_cli.training.runs import VALIDATION_FILE, Run
from stella_cli.workspace import Workspace, file_sha256, key_of

if TYPE_CHECKING:
    from stella_cli.compiling.builder import GraphBuilder

_EXPORT_TOLERANCE = 2e-3  # on scores, which are log-probabilities


class Compiler:
    """Compiles one run; schemes compiled by the same object share its trace and calibration."""

    def __init__(self, workspace: Workspace, run: Run) -> None:
        self.workspace, self.run = workspace, run

    @cached_property
    def builder(self) -> "GraphBuilder":
        from stella_cli.compiling.builder import GraphBuilder
        from stella_cli.training.inference import load_model

        data = self.run.data(self.workspace)
        return GraphBuilder(load_model(self.run), data)

    @cached_property
    def familiar(self) -> dict[str, Any]:
        from stella_cli.compiling.familiar import familiar_region

        return familiar_region(self.builder.model, self.builder.data)

    def bundle(self, request: Request, target: Target, stride_s: float | None = None) -> Bundle:
        own = self.run.profile.window.stride
        if self.run.profile.model.has_memory and not math.isclose(stride_s or own, own):
            raise InputError(
                f"{self.run.title} remembers back-to-back windows, so its stride is {own:g} s.", "Leave out --stride."
            )
        return publish(self.workspace, self.candidate(request, target), stride_s or own, self.run)

    def candidate(self, request: Request, target: Target) -> Bundle:
        require_scheme(request.scheme, target)
        if request.llm_only and not self.run.profile.model.uses_llm:
            raise InputError(
                f"Run {self.run.id} has no LLM for {request.scheme} to quantize.",
                f"Use --scheme {request.scheme.removesuffix('-llm')}.",
            )
        key = key_of(self.run.id, self.run.record["weights_sha256"], dataclasses.asdict(request), target.model_dump())
        return _whole_bundle(
            self.workspace, CANDIDATES, key, lambda draft: self._build(draft, request, target), self.run.is_personal
        )

    def _build(self, folder: Path, request: Request, target: Target) -> None:
        from stella_cli.compiling.gate import Gate

        run, path = self.run, folder / MODEL_FILE
        with self.workspace.machine():
            room = request.max_size and request.max_size - len(json.dumps(self.familiar))
            verdict = Gate(run, self.builder, dataclasses.replace(request, max_size=room), target, folder).verdict()
            attempt = verdict.attempt
            attempt.path.rename(path)
            np.save(folder / VALIDATION_FILE, attempt.scores)
            golden = golden_cases(path, run.signature)
        differences = np.abs(attempt.scores - run.validation_scores()).max(1)
        difference = float(differences.max())
        # Not the maximum: a tokenizer that chooses (TimesNet's periods) may break a near tie the other way.
        typical = np.quantile(differences, 0.99)
        if request.scheme == "fp32" and not typical <= _EXPORT_TOLERANCE * max(1, np.abs(attempt.scores).max()):
            raise ConstraintError(
                f"The exported graph's scores differ from PyTorch's by up to {difference:.3g}.",
                "Report this with the versions of torch, onnxscript and onnxruntime.",
            )
        Manifest(
            **{name: value for name, value in run.signature.model_dump(mode="json").items() if name != "devices"},
            stride_s=run.profile.window.stride,
            scheme=request.scheme,
            run=run.id,
            model_bytes=path.stat().st_size,
            model_sha256=file_sha256(path),
            golden=golden,
            familiar=self.familiar,
            target=target.name,
            model=model_facts(run),
            accuracy={"validation": summary(self.builder.data.validation, attempt.scores)},
            quantization={
                "quantized_share": attempt.quantized_share,
                "agreement": attempt.agreement,
                "max_score_difference": difference,
                "validation_drop": attempt.drop,
                "max_drop": request.max_drop,
                "gate_passed": verdict.passed,
                "realigned": attempt.realigned,
                "kept_wider": verdict.kept_wider,
                "sensitive_layers": verdict.sensitive_layers,
            },
        ).write(folder)


def model_facts(run: Run) -> dict[str, Any]:
    spec = run.profile.model
    facts = {"family": spec.family, "title": run.title, "parameters": run.record["parameters"]}
    if spec.uses_llm:
        facts |= spec.model_dump(include={"layout", "tokens", "label_text", "revision", "llm_depth"})
        # A local folder's path is this machine's business, not the device's.
        facts["backbone"] = Path(spec.backbone).name if Path(spec.backbone).is_absolute() else spec.backbone
    return facts | run.record.get("model_facts", {}) | {"weights_sha256": run.record["weights_sha256"]}


def publish(workspace: Workspace, candidate: Bundle, stride_s: float, run: Run) -> Bundle:
    """The candidate as a finished bundle, which becomes the newest. Its test windows are scored once, ever."""
    manifest = candidate.manifest

    def test_scores() -> dict[str, float]:
        windows = run.data(workspace).test
        with workspace.machine():
            return summary(windows, graph_outputs(candidate.model_path, windows, "Scoring the file on test windows"))

    def build(draft: Path) -> None:
        test = workspace.remembered("cache/scores", key_of(manifest.model_sha256, manifest.run), test_scores)
        try:
            (draft / MODEL_FILE).hardlink_to(candidate.model_path)
        except OSError:  # FAT and some network file systems have no links
            shutil.copyfile(candidate.model_path, draft / MODEL_FILE)
        dataclasses.replace(manifest, stride_s=stride_s, accuracy=manifest.accuracy | {"test": test}).write(draft)

    key = key_of(candidate.folder.name, manifest.model_sha256, stride_s)
    bundle = _whole_bundle(workspace, BUNDLES, key, build, run.is_personal)
    bundle.folder.touch()
    return bundle


def describe(bundle: Bundle) -> dict[str, Any]:
    """What `export` and `quantize` report."""
    manifest = bundle.manifest
    return {
        "bundle": str(bundle.folder),
        "run": manifest.run,
        "model": manifest.model,
        "scheme": manifest.scheme,
        "target": manifest.target,
        "size_bytes": bundle.size_bytes,
        **manifest.quantization,
        **manifest.accuracy,
    }


def require_gate(bundle: Bundle) -> None:
    facts = bundle.manifest.quantization
    if not facts["gate_passed"]:
        layers = ", ".join(facts["sensitive_layers"])
        raise ConstraintError(
            f"The {bundle.manifest.scheme} bundle loses {100 * facts['validation_drop']:.1f} points of validation F1, "
            f"and the gate allows {100 * facts['max_drop']:g}."
            + (f" Most sensitive layers: {layers}." if layers else ""),
            "Nothing picks this bundle by default. Use a wider --scheme or --scheme auto, or raise --max-drop.",
        )


def _whole_bundle(
    workspace: Workspace, kind: str, key: str, build: Callable[[Path], None], private: bool = False
) -> Bundle:
    """The entry, built again if it has been damaged since it was written."""
    folder = workspace.entry(kind, key, build, private=private)
    try:
        bundle = Bundle.open(folder)
        if file_sha256(bundle.model_path) == bundle.manifest.model_sha256:
            return bundle
    except InputError:
        pass
    log.warning("%s is damaged, so it is being built again.", folder)
    enrolled, aside = folder / knowledge.FOLDER, workspace.folder("partial") / f"{key}-{knowledge.FOLDER}"
    if enrolled.is_dir():  # a wearer's enrolments cannot be built again
        enrolled.rename(aside)
    workspace.discard(kind, key)
    workspace.entry(kind, key, build, private=private)
    if aside.is_dir():
        aside.rename(enrolled)
    return Bundle.open(folder)
