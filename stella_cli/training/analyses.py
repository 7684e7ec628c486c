"""`stella analyze`: finds the data and the model that the user means, and stores what the analysis makes of them."""

from pathlib import Path
from typing import Any

import numpy as np

from stella_cli.artifacts import BUNDLES, RUNS, find_bundle, read_record
from stella_cli.config.profile import Profile
from stella_cli.config.strict import shipped
from stella_cli.data.prepare import Prepared, corpus_of, prepare
from stella_cli.data.windows import Windows
from stella_cli.progress import log
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.errors import InputError
from stella_cli.training.evaluation import graph_outputs, names_a_run, refuse_recordings
from stella_cli.training.personal.wearer import population_of
from stella_cli.training.runs import Run, find_run, run_behind
from stella_cli.workspace import Workspace, key_of, read_json

ANALYSES = "analyses"
_METHOD = 1  # raise it when the same inputs would give another result


def names_a_model(workspace: Workspace, reference: str) -> bool:
    """Whether `reference` is a run or a bundle, and not a profile."""
    if reference.lower() in shipped("profiles") or reference.lower().endswith(".toml"):
        return False
    entries = (folder for kind in (RUNS, BUNDLES) for folder in workspace.entries(kind))
    refuse_recordings(reference, "a profile, a run or a bundle")
    return Path(reference).exists() or any(folder.name.startswith(reference) for folder in entries)


def analyze_model(workspace: Workspace, reference: str | None, permutations: int | None, seed: int) -> dict[str, Any]:
    """A run or a bundle, by default the newest run, with the data that it was trained on."""
    bundle = None if reference is None or names_a_run(workspace, reference) else find_bundle(workspace, reference)
    if not (run := run_behind(workspace, bundle) if bundle else find_run(workspace, reference)):
        raise InputError(
            "The bundle's run is not in this workspace, and only it knows the training data.",
            "Give the workspace that made it with --workspace, or analyze recordings alone with --data.",
        )
    if run.is_personal:  # it holds one wearer's windows, and not the recordings that they came from
        run, bundle = population_of(workspace, run), None
        log.info("That model is personal, so this analyzes its population run, %s.", run.id)
    return _stored(workspace, run.profile, run.data(workspace), run, bundle, permutations, seed)


def analyze_data(workspace: Workspace, profile: Profile, permutations: int | None, seed: int) -> dict[str, Any]:
    """A profile's data, with the newest run that was trained on just these windows, if there is one."""
    prepared = prepare(profile, workspace)

    def if_fitting(folder: Path) -> Run | None:
        return Run.open(folder) if read_record(folder)["data"] == prepared.fingerprint else None

    run = next(filter(None, workspace.readable(RUNS, if_fitting)), None)
    log.info("Profile %s, with %s.", profile.name, f"its newest run, {run.id}" if run else "no trained model")
    return _stored(workspace, profile, prepared, run, None, permutations, seed)


def stored_analyses(workspace: Workspace) -> list[dict[str, Any]]:
    """The newest analysis of each data set, newest first. A damaged one does not hide the rest."""
    newest: dict[str, dict[str, Any]] = {}
    for result in workspace.readable(ANALYSES, lambda folder: read_json(folder / "result.json", ["data"])):
        newest.setdefault(result["data"], result)
    return list(newest.values())


def _stored(
    workspace: Workspace,
    profile: Profile,
    prepared: Prepared,
    run: Run | None,
    bundle: Bundle | None,
    permutations: int | None,
    seed: int,
) -> dict[str, Any]:
    corpus = corpus_of(profile, workspace)

    def embed(windows: Windows) -> np.ndarray:
        if bundle:
            return graph_outputs(bundle.model_path, windows, "Embedding validation windows", "embedding")
        from stella_cli.training.inference import load_model, predict

        assert run
        return predict(load_model(run), windows, "Embedding validation windows", "embedding")

    def compute() -> dict[str, Any]:
        from stella_cli.analysis.advice import merged_labels
        from stella_cli.analysis.observability import ModelView, analyze

        with workspace.machine():
            model = None
            if run:
                facts = {"run": run.id, "title": run.profile.model.title, "bundle": bundle and bundle.folder.name}
                if bundle:
                    scores = graph_outputs(bundle.model_path, prepared.validation, "Scoring validation windows")
                model = ModelView(facts, scores if bundle else run.validation_scores(), embed)
            result = analyze(prepared, corpus, model, permutations, seed)
        groups = result["merges"][-1]["groups"] if result["merges"] else []
        renamed = merged_labels(groups, profile.data.labels) if groups else {}
        return {
            "analysis": key,
            "profile": profile.name,
            "data": prepared.fingerprint,
            "merged_labels": renamed,
        } | result

    weights = bundle.manifest.model_sha256 if bundle else run and run.record["weights_sha256"]
    scenarios = [recording.scenario for recording in corpus.recordings]
    key = key_of(
        _METHOD, profile.name, profile.data.labels, prepared.fingerprint, scenarios, weights, permutations, seed
    )
    result = workspace.remembered(ANALYSES, key, compute)
    (workspace.root / ANALYSES / key).touch()
    return result
