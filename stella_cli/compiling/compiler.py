"""From a run to a bundle. Loads torch only when something must be built.

A *candidate* is a bundle in the workspace's cache that has met validation data alone, so searches can compare many.
*Publishing* one scores it on the test split and gives it a stride.
"""

import dataclasses
import json
import math
import os
import shutil
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stella_cli.artifacts import BUNDLES, CANDIDATES
from stella_cli.compiling.golden import golden_cases
from stella_cli.compiling.loadable import require_scheme
from stella_cli.compiling.schemes import Request, compiled_for
from stella_cli.config.target import Target
from stella_cli.runtime.bundle import MODEL_FILE, Bundle, Manifest
from stella_cli.runtime.errors import ConstraintError, InputError
from stella_cli.training.evaluation import graph_outputs
from stella_cli.training.metrics import summary
from stella_cli.training.runs import Run
from stella_cli.workspace import Workspace, file_sha256, key_of, read_json, write_json

if TYPE_CHECKING:
    from stella_cli.compiling.builder import GraphBuilder

_EXPORT_TOLERANCE = 2e-3  # on scores, which are log-probabilities
_PREDICTED_FILE = "predicted.json"


class Compiler:
    """Compiles one run; schemes compiled by the same object share its trace and calibration."""

    def __init__(self, workspace: Workspace, run: Run) -> None:
        self.workspace, self.run = workspace, run

    @cached_property
    def builder(self) -> "GraphBuilder":
        from stella_cli.compiling.builder import GraphBuilder
        from stella_cli.compiling.outline import Shelf
        from stella_cli.training.inference import load_model

        data = self.run.data(self.workspace)
        self.run = dataclasses.replace(self.run, in_hand=data)
        shelf = Shelf(self.workspace, key_of(self.run.id, self.run.record["weights_sha256"]))
        return GraphBuilder(load_model(self.run), data, shelf)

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
        candidate = self.candidate(request, target)
        return publish(self.workspace, candidate, stride_s or own, self.run)

    def candidate(self, request: Request, target: Target) -> Bundle:
        require_scheme(request.scheme, target, self.run.profile.model.uses_llm)
        key = key_of(self.run.id, self.run.record["weights_sha256"], dataclasses.asdict(request), compiled_for(target))
        build = partial(self._build, request=request, target=target)
        return self.workspace.opened(CANDIDATES, key, build, _whole_candidate, private=self.run.is_personal)

    def _build(self, folder: Path, request: Request, target: Target) -> None:
        from stella_cli.compiling.gate import Gate

        run, path = self.run, folder / MODEL_FILE
        with self.workspace.machine():
            room = request.max_size and request.max_size - len(json.dumps(self.familiar))
            verdict = Gate(run, self.builder, dataclasses.replace(request, max_size=room), target, folder).verdict()
            attempt = verdict.attempt
            attempt.path.rename(path)
            write_json(folder / _PREDICTED_FILE, {"validation": attempt.scores.argmax(1).tolist()})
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
        manifest_of(
            path,
            run,
            scheme=request.scheme,
            golden=golden,
            familiar=self.familiar,
            target=target.name,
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


def predicted(candidate: Bundle) -> list[int]:
    """The label that it gives each validation window."""
    return read_json(candidate.folder / _PREDICTED_FILE, ["validation"])["validation"]


def _whole_candidate(folder: Path) -> Bundle:
    predicted(candidate := Bundle.verified(folder))
    return candidate


def manifest_of(model_path: Path, run: Run, **fields: Any) -> Manifest:
    return Manifest(
        **run.signature.model_dump(mode="json", exclude={"devices"}),
        stride_s=run.profile.window.stride,
        run=run.id,
        model_bytes=model_path.stat().st_size,
        model_sha256=file_sha256(model_path),
        model=model_facts(run),
        **fields,
    )


def model_facts(run: Run) -> dict[str, Any]:
    spec = run.profile.model
    facts = {"family": spec.family, "title": run.title, "parameters": run.record["parameters"]}
    facts |= {"recorded_hz": hz} if (hz := run.record.get("recorded_hz")) else {}
    if spec.uses_llm:
        facts |= spec.model_dump(include={"layout", "tokens", "label_text", "revision", "llm_depth"})
        # A local folder's path is this machine's business, not the device's.
        facts["backbone"] = Path(spec.backbone).name if Path(spec.backbone).is_absolute() else spec.backbone
    return facts | run.record.get("model_facts", {}) | {"weights_sha256": run.record["weights_sha256"]}


def publish(workspace: Workspace, candidate: Bundle, stride_s: float, run: Run, *, newest: bool = True) -> Bundle:
    """The candidate as a finished bundle, which later commands pick if `newest`. Test windows are scored once."""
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
        if not newest:
            os.utime(draft, (0, 0))

    key = key_of(candidate.folder.name, manifest.model_sha256, stride_s)
    bundle = workspace.opened(BUNDLES, key, build, Bundle.verified, private=run.is_personal)
    if newest:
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
