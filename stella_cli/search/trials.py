"""Trials: models trained and files compiled, here or on a cluster. Each is stored the moment that it is finished.

A trial has met training and validation data only. Reading finished ones needs no torch.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from stella_cli.artifacts import RUNS
from stella_cli.compiling.compiler import Compiler, predicted
from stella_cli.compiling.schemes import Request, compiled_for
from stella_cli.config.profile import Profile
from stella_cli.config.target import Target
from stella_cli.data.prepare import Prepared, prepare
from stella_cli.models.backbone_source import pinned
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.errors import StellaError
from stella_cli.runtime.integrity import Damaged
from stella_cli.search.space import is_aligned
from stella_cli.training.runs import Run
from stella_cli.training.train import first_stage, train, work_key
from stella_cli.workspace import Workspace, key_of

TRIALS = "trials"


@dataclass(frozen=True)
class Trial:
    run: str
    weights_sha256: str  # the run's, which may differ once it has been repaired
    scheme: str | None  # None for the trained model itself
    bundle: str | None  # from the workspace's root
    predicted: list[int]  # the label of each validation window
    validation: dict[str, float]
    seconds: float  # spent on this step alone
    hurried: bool  # the budget shortened its training
    quantization: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One model to train, and the schemes to compile it into."""

    profile: Profile
    schemes: tuple[str, ...]
    target: Target
    run: str | None = None  # if it is trained already
    first_stage: str | None = None


Outcome = tuple[Job, Trial | StellaError]


class Runner(Protocol):
    @property
    def width(self) -> int:
        """How many jobs run at once."""

    def run(self, jobs: Sequence[tuple[Job, Prepared]]) -> Iterator[Outcome]: ...

    def close(self) -> None: ...


def execute(workspace: Workspace, job: Job, data: Prepared, device: str) -> Iterator[Trial | StellaError]:
    """The job's trials, each as it ends; an error ends the job."""
    try:
        yield from _steps(workspace, job, data, device)
    except StellaError as error:
        yield error


def _steps(workspace: Workspace, job: Job, data: Prepared, device: str) -> Iterator[Trial]:
    started = time.monotonic()
    run = Run.open(workspace.root / RUNS / job.run) if job.run else train(workspace, job.profile, device, data)

    def trial(labels: list[int], least_s: float = 0, **facts: Any) -> Trial:
        seconds = round(max(least_s, time.monotonic() - started), 2)
        return Trial(run.id, weights, predicted=labels, seconds=seconds, hurried=hurried, **facts)

    weights, hurried = run.record["weights_sha256"], run.record["hurried"]
    if not job.run:
        own = {"scheme": None, "bundle": None, "validation": run.record["validation"]}
        yield trial(run.validation_scores().argmax(1).tolist(), run.record["seconds"], **own)
    compiler = Compiler(workspace, replace(run, in_hand=data))  # a cluster's workers lack the recordings
    for scheme in job.schemes:
        started = time.monotonic()
        bundle = compiler.candidate(Request(scheme), job.target)
        yield trial(
            predicted(bundle),
            scheme=scheme,
            bundle=bundle.folder.relative_to(workspace.root).as_posix(),
            validation=bundle.manifest.accuracy["validation"],
            quantization={key: bundle.manifest.quantization[key] for key in ("gate_passed", "agreement")},
        )


@dataclass
class Here:
    workspace: Workspace
    device: str
    width: int = 1

    def run(self, jobs: Sequence[tuple[Job, Prepared]]) -> Iterator[Outcome]:
        return ((job, step) for job, data in jobs for step in execute(self.workspace, job, data, self.device))

    def close(self) -> None:
        """Nothing is held."""


class Trials:
    """The workspace's finished trials for one target, and the means to finish more."""

    def __init__(self, workspace: Workspace, target: Target, cluster: str | None = None, device: str = "auto") -> None:
        self.workspace, self.target = workspace, target
        self.errors: dict[str, StellaError] = {}  # by the key of the model that failed
        self.fresh = 0  # trials finished through this object
        self._data: dict[str, Prepared] = {}
        self._keys: dict[int, tuple[Profile, str]] = {}
        self._found: dict[str, Trial] = {}
        self._runs: dict[str, Run] = {}
        self._target_key = compiled_for(target)
        self.runner: Runner = Here(workspace, device)
        if cluster:
            from stella_cli.search.cluster import Cluster

            self.runner = Cluster(workspace, cluster, device)

    def close(self) -> None:
        self.runner.close()

    def data(self, profile: Profile) -> Prepared:
        key = key_of(profile.model_dump(include={"name", "data", "split", "window"}))
        if key not in self._data:
            self._data[key] = prepare(profile, self.workspace)
        return self._data[key]

    def key(self, profile: Profile) -> str:
        """Names a model by what shapes it. A backbone in a folder is known by its content."""
        if id(profile) not in self._keys:
            spec = profile.model
            spec = pinned(spec) if Path(spec.backbone).expanduser().is_dir() else spec.resolved()
            self._keys[id(profile)] = profile, work_key(profile.model_copy(update={"model": spec}), self.data(profile))
        return self._keys[id(profile)][1]

    def find(self, profile: Profile, scheme: str | None = None) -> Trial | None:
        """One that its budget did not cut short answers for every budget."""
        if scheme:
            trained = self.find(profile)
            return trained and self._read(key_of(trained.run, scheme, self._target_key))
        return self._read(self.key(profile)) or self._read(key_of(self.key(profile), profile.recipe.budget))

    def bundle(self, trial: Trial) -> Bundle:
        """A compiled trial's file, which is built again if it has been damaged."""
        assert trial.bundle and trial.scheme
        with suppress(Damaged):
            return Bundle.verified(self.workspace.root / trial.bundle)
        return Compiler(self.workspace, self._runs[trial.run]).candidate(Request(trial.scheme), self.target)

    def fetch_backbones(self, profiles: Iterable[Profile]) -> None:
        """So that one which cannot be had is named before anything is trained."""
        for spec in {
            profile.model.backbone: profile.model for profile in profiles if self._needs_llm(profile)
        }.values():
            pinned(spec)

    def _needs_llm(self, profile: Profile) -> bool:
        return profile.model.uses_llm and not self.find(profile)

    def finish(self, wanted: Iterable[tuple[Profile, Sequence[str]]]) -> None:
        """Train each profile and compile its schemes, skipping what is done. Failures are left in `errors`."""
        models: dict[str, tuple[Profile, list[str]]] = {}
        for profile, schemes in wanted:
            models.setdefault(self.key(profile), (profile, []))[1].extend(schemes)
        stages = {key: first_stage(profile) for key, (profile, _) in models.items() if is_aligned(profile)}
        self._run({self.key(stage): self._job(stage, []) for stage in stages.values()}.values())
        self.errors |= {key: error for key, stage in stages.items() if (error := self.errors.get(self.key(stage)))}
        self._run(self._job(profile, schemes) for profile, schemes in models.values())

    def _job(self, profile: Profile, schemes: list[str]) -> Job | None:
        trained = self.find(profile)
        missing = tuple(scheme for scheme in dict.fromkeys(schemes) if not self.find(profile, scheme))
        if (trained and not missing) or self.key(profile) in self.errors:
            return None
        stage = self.find(first_stage(profile)) if is_aligned(profile) else None
        return Job(profile, missing, self.target, trained.run if trained else None, stage.run if stage else None)

    def _run(self, jobs: Iterable[Job | None]) -> None:
        for job, outcome in self.runner.run([(job, self.data(job.profile)) for job in jobs if job]):
            model = self.key(job.profile)
            if isinstance(outcome, StellaError):
                self.errors[model] = outcome
                continue
            if outcome.scheme:
                key = key_of(outcome.run, outcome.scheme, self._target_key)
            else:
                key = key_of(model, job.profile.recipe.budget) if outcome.hurried else model
            self.workspace.note(TRIALS, key, asdict(outcome))
            self.fresh += 1

    def _read(self, key: str) -> Trial | None:
        """A trial whose record or run is damaged, or whose files were deleted, counts as not done."""
        if key not in self._found and (noted := self.workspace.recall(TRIALS, key)):
            with suppress(Damaged, TypeError):
                trial, root = Trial(**noted), self.workspace.root
                run = self._runs[trial.run] = self._runs.get(trial.run) or Run.verified(root / RUNS / trial.run)
                if run.record["weights_sha256"] == trial.weights_sha256 and (root / (trial.bundle or "")).is_dir():
                    self._found[key] = trial
        return self._found.get(key)
