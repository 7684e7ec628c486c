"""Running a study: every variant over the same folds and seeds, on the machinery of sweeps."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import t as student_t

from stella_cli import progress
from stella_cli.artifacts import RUNS
from stella_cli.compiling.compiler import publish
from stella_cli.compiling.schemes import default_scheme
from stella_cli.config.profile import Profile, load_profile
from stella_cli.config.strict import shipped
from stella_cli.config.study import Study, Variant
from stella_cli.config.target import load_target
from stella_cli.data.corpus import load_corpus
from stella_cli.data.prepare import folds as profile_folds
from stella_cli.runtime.errors import InputError, StellaError
from stella_cli.search.trials import Trials
from stella_cli.training.evaluation import evaluate_run
from stella_cli.training.runs import Run
from stella_cli.workspace import Workspace, key_of

SPLITS = ("validation", "test")
WITH_CONTEXT = ("offline", "scenario")


@dataclass(frozen=True)
class Design:
    """A study as it is to be run this time."""

    study: Study
    profile: Profile
    only: Sequence[str] = ()

    @property
    def variants(self) -> dict[str, Variant]:
        known = {name.lower(): name for name in self.study.variants}
        if unknown := [name for name in self.only if name.lower() not in known]:
            raise InputError(f"The study has no variant {unknown[0]!r}.", f"Choose from {', '.join(known.values())}.")
        names = [known[name.lower()] for name in self.only]
        return {n: v for n, v in self.study.variants.items() if (n in names if names else not v.on_request)}

    def repeats(self, workspace: Workspace) -> list[Profile]:
        count = self.study.folds.get(self.profile.name)
        splits = [self.profile] if count == "none" else profile_folds(self.profile, workspace, count)
        common = [split.changed(self.study.changes) for split in splits]
        return [split.changed({"recipe.seed": seed}) for split in common for seed in self.study.seeds]


def run_study(
    workspace: Workspace, design: Design, published_for: Study, cluster: str | None = None, device: str = "auto"
) -> dict[str, Any]:
    """`published_for` is the study as its file has it. A variant that cannot run is reported, and the rest go on."""
    repeats, variants, target = design.repeats(workspace), design.variants, load_target()
    profiles = {name: [each.changed(variant.changes) for each in repeats] for name, variant in variants.items()}

    def schemes(profile: Profile) -> list[str]:
        return [default_scheme(target, profile.model.uses_llm)] if design.study.quantized else []

    corpus = load_corpus(design.profile.data, design.profile.window.rate, workspace)
    comparable = corpus.reader == design.profile.data.reader and _follows_protocol(design, published_for)
    rows: list[dict[str, Any]] = []
    with closing(Trials(workspace, target, cluster, device)) as trials:
        for number, (name, variant) in enumerate(variants.items(), 1):
            progress.log.info("Variant %d of %d: %s.", number, len(variants), variant.title)
            row: dict[str, Any] = {"variant": name, "title": variant.title}
            try:
                if variant.reference:
                    runs = [_reference(trials, variant, profile, device) for profile in profiles[name]]
                else:
                    trials.fetch_backbones(profiles[name])
                    trials.finish((profile, schemes(profile)) for profile in profiles[name])
                    runs = [_scored(trials, profile, device, *schemes(profile)) for profile in profiles[name]]
            except StellaError as error:
                progress.log.warning("%s", error)
                rows.append(row | {"error": error.cause})
                continue
            first = next((earlier["runs"] for earlier in rows if "runs" in earlier), None)
            published = variant.published.get(design.profile.name) if comparable else None
            row |= {key: _summary(runs, None, key) for key in WITH_CONTEXT if all(key in run for run in runs)}
            rows.append(row | {s: _summary(runs, first, s) for s in SPLITS} | {"published": published, "runs": runs})
    if all("error" in row for row in rows):
        raise InputError("No variant of the study could run.", "Follow the warnings above.")
    return {
        "study": design.study.name,
        "profile": design.profile.name,
        "folds": len(repeats) // len(design.study.seeds),
        "seeds": design.study.seeds,
        "budget_s": design.profile.recipe.budget,
        "quantized": design.study.quantized,
        "source": design.study.source if comparable else None,
        "variants": rows,
    }


def _follows_protocol(design: Design, original: Study) -> bool:
    """A published figure is shown only beside one from the same data set, windows and kind of split."""
    profile = design.profile
    if profile.name not in shipped("profiles") or design.study.folds.get(profile.name) != original.folds.get(
        profile.name
    ):
        return False
    return profile.changed({"recipe.budget": 1}) == load_profile(profile.name, profile.data.path).changed(
        {"recipe.budget": 1}
    )


def _scored(trials: Trials, profile: Profile, device: str, scheme: str | None = None) -> dict[str, Any]:
    trial, workspace = trials.find(profile, scheme), trials.workspace
    if trial is None:
        raise trials.errors[trials.key(profile)]
    run = Run.open(workspace.root / RUNS / trial.run)
    facts = {"run": run.id, "parameters": run.record["parameters"]["trainable"], "hurried": trial.hurried}
    if trial.bundle is None:
        scores = evaluate_run(workspace, run, device=device)
        if run.profile.model.has_memory:  # on test windows, beside the causal action F1
            facts |= {key: scores["test"][key]["macro_f1"] for key in WITH_CONTEXT if key in scores["test"]}
    else:
        bundle = publish(workspace, trials.bundle(trial), profile.window.stride, run)
        scores, facts = bundle.manifest.accuracy, facts | {"bundle": str(bundle.folder), "scheme": scheme}
    return facts | {split: scores[split]["macro_f1"] for split in SPLITS}


def _reference(trials: Trials, variant: Variant, profile: Profile, device: str) -> dict[str, Any]:
    from stella_cli.training.references import reference_scores

    data, seed = trials.data(profile), profile.recipe.seed
    with trials.workspace.machine():
        key = key_of(variant.reference, variant.weights, data.fingerprint, seed)
        scores = trials.workspace.remembered("references", key, lambda: reference_scores(variant, data, seed, device))
    return {split: scores[split]["macro_f1"] for split in SPLITS}


def _summary(runs: list[dict[str, Any]], first: list[dict[str, Any]] | None, split: str) -> dict[str, Any]:
    own = np.array([run[split] for run in runs])
    summary = {"macro_f1": float(own.mean()), "sd": float(own.std(ddof=1)) if len(own) > 1 else None}
    return summary | (paired_difference(own - [run[split] for run in first]) if first else {})


def paired_difference(differences: np.ndarray) -> dict[str, float | None]:
    """The mean, and half the width of its 95% interval (Student's t over folds and seeds)."""
    count = len(differences)
    margin = student_t.ppf(0.975, count - 1) * differences.std(ddof=1) / count**0.5 if count > 1 else None
    return {"difference": float(differences.mean()), "margin": margin and float(margin)}
