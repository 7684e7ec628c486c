"""Scoring runs and bundles on labelled windows. Only a run needs torch."""

import os
import shlex
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from stella_cli.artifacts import BUNDLES, RUNS, find_bundle, find_entry
from stella_cli.config.data import DataSpec
from stella_cli.data.prepare import Signature, windows_for
from stella_cli.data.windows import Windows
from stella_cli.runtime.bundle import MANIFEST_FILE, MODEL_FILE, Bundle
from stella_cli.runtime.engines import open_engine
from stella_cli.runtime.errors import InputError
from stella_cli.training.memory import run_in_order
from stella_cli.training.metrics import breakdown
from stella_cli.training.runs import RECORD_FILE, Run, find_run, run_behind
from stella_cli.workspace import Workspace, key_of

_BATCH = 32


def graph_outputs(model_path: Path, windows: Windows, title: str, output: str = "scores") -> np.ndarray:
    """One output of an exported file for each window, from the runtime that serves it."""
    threads = os.environ.get("OMP_NUM_THREADS", "")  # what limits PyTorch should limit this too
    with closing(open_engine(model_path, threads=int(threads) if threads.isdecimal() else None)) as engine:
        return run_in_order(engine.run, windows, engine.state_shape, output, engine.fixed_batch or _BATCH, title)


def evaluate(workspace: Workspace, reference: str | None = None, data: DataSpec | None = None) -> dict[str, Any]:
    """Score a run or a bundle (by default the newest run) on its own splits, or on all of `data`."""
    if reference is None or names_a_run(workspace, reference):
        return evaluate_run(workspace, find_run(workspace, reference), data)
    return evaluate_bundle(workspace, find_bundle(workspace, reference), data)


def evaluate_run(workspace: Workspace, run: Run, data: DataSpec | None = None, device: str = "auto") -> dict[str, Any]:
    labels = run.signature.labels

    def scored(windows: Windows, scores: np.ndarray | None = None) -> dict[str, Any]:
        if scores is not None and not run.profile.model.has_memory:
            return breakdown(windows, scores, labels)
        from stella_cli.training.hardware import choose_device
        from stella_cli.training.inference import load_model, predict
        from stella_cli.training.offline import context_scores

        with workspace.machine():
            model = load_model(run).to(choose_device(device))
            scores = predict(model, windows, "Scoring test windows") if scores is None else scores
            return breakdown(windows, scores, labels) | context_scores(
                model, windows, run.profile.model.context.scenarios
            )

    def own_splits() -> dict[str, Any]:
        prepared = run.data(workspace)
        return {"validation": scored(prepared.validation, run.validation_scores()), "test": scored(prepared.test)}

    facts = {"run": run.id, "model": run.profile.model.title, "labels": labels, "held_out": run.record["held_out"]}
    if data is None:
        return facts | workspace.remembered("cache/scores", key_of(run.record["weights_sha256"], run.id), own_splits)
    windows = _other_windows(workspace, run.signature, run, data)
    return facts | {"validation": run.record["validation"], "test": scored(windows), "data": str(data.path)}


def evaluate_bundle(workspace: Workspace, bundle: Bundle, data: DataSpec | None = None) -> dict[str, Any]:
    manifest = bundle.manifest

    def scored(windows: Windows, name: str) -> dict[str, Any]:
        return breakdown(windows, graph_outputs(bundle.model_path, windows, f"Scoring {name}"), manifest.labels)

    facts = {"run": manifest.run, "bundle": str(bundle.folder), "model": manifest.scheme, "labels": manifest.labels}
    run = run_behind(workspace, bundle)
    if data is not None:
        windows = _other_windows(workspace, bundle_signature(bundle), run, data)
        return facts | {
            "validation": manifest.accuracy.get("validation"),
            "test": scored(windows, "windows"),
            "data": str(data.path),
        }
    if run is None:
        raise InputError(f"The bundle's run, {manifest.run}, is not in this workspace.", "Give recordings with --data.")
    prepared = run.data(workspace)
    return facts | {
        "held_out": run.record["held_out"],
        "validation": scored(prepared.validation, "validation windows"),
        "test": scored(prepared.test, "test windows"),
    }


def bundle_signature(bundle: Bundle) -> Signature:
    own = {name: getattr(bundle.manifest, name) for name in Signature.model_fields if name != "devices"}
    return Signature(**own, devices=())


def refuse_recordings(reference: str, wanted: str) -> None:
    """A path that holds no model was most likely meant for --data."""
    path, own = Path(reference), (RECORD_FILE, MANIFEST_FILE, MODEL_FILE)
    if path.exists() and not (path.suffix == ".onnx" or path.name in own or any((path / n).exists() for n in own)):
        raise InputError(f"{path} is not {wanted}.", f"For recordings: --data {shlex.quote(reference)}")


def names_a_run(workspace: Workspace, reference: str) -> bool:
    refuse_recordings(reference, "a run or a bundle")
    if Path(reference).exists():
        return (Path(reference) / RECORD_FILE).is_file()
    if any(folder.name.startswith(reference) for folder in workspace.entries(BUNDLES)):
        return False
    return bool(find_entry(workspace, RUNS, reference))


def _other_windows(workspace: Workspace, signature: Signature, run: Run | None, data: DataSpec) -> Windows:
    spec, share = (run.reading(data), run.profile.window.labelled_share) if run else (data, 1.0)
    return windows_for(signature, spec, workspace, labelled_share=share)
