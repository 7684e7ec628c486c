"""A run: trained weights and the record of what made them. Loads without torch."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from stella_cli.artifacts import BUNDLES, PROFILE_FILE, RECORD_FILE, RUNS, find_entry, read_record
from stella_cli.config.data import DataSpec
from stella_cli.config.model import ModelSpec
from stella_cli.config.profile import Profile
from stella_cli.data.prepare import Prepared, Signature, prepare
from stella_cli.progress import log
from stella_cli.runtime.bundle import MANIFEST_FILE, Bundle
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.integrity import Damaged, require_own
from stella_cli.runtime.knowledge import UNREADABLE_NPZ
from stella_cli.training.personal import windows as personal_windows
from stella_cli.workspace import Workspace, damaged, read_json, require_unchanged, write_json

WEIGHTS_FILE = "weights.safetensors"
VALIDATION_FILE = "validation-scores.npy"
PERSONAL_PARTS = ("train", "validation", "test")  # a personal run holds these windows itself, as PART.npz
RECORDED_FILE = "recorded.npz"  # and all of the wearer's, for the next personalization to add to


@dataclass(frozen=True)
class Run:
    folder: Path
    profile: Profile
    signature: Signature
    record: dict[str, Any]
    withheld: Path | None = field(default=None, kw_only=True)  # recordings that a run from elsewhere points to
    in_hand: Prepared | None = field(default=None, kw_only=True, compare=False, repr=False)  # saves preparing again

    @classmethod
    def open(cls, folder: Path) -> "Run":
        record = read_record(folder)
        for path in folder.iterdir():
            require_own(path)
        profile = Profile.checked(read_json(folder / PROFILE_FILE), str(folder / PROFILE_FILE))
        return cls(folder, profile, Signature.checked(record["signature"], str(folder / RECORD_FILE)), record)

    @classmethod
    def verified(cls, folder: Path) -> "Run":
        """Opened, with every one of its files checked at once."""
        run = cls.open(folder)
        require_unchanged(folder / WEIGHTS_FILE, run.record["weights_sha256"])
        run.validation_scores()
        for path in run.window_files:
            personal_windows.load(path)
        return run

    @property
    def window_files(self) -> list[Path]:
        names = [*(f"{part}.npz" for part in PERSONAL_PARTS), RECORDED_FILE]
        return [self.folder / name for name in names if self.is_personal]

    @property
    def id(self) -> str:
        return self.record["id"]

    @property
    def is_personal(self) -> bool:
        return "personal" in self.record

    @property
    def title(self) -> str:
        return self.profile.model.title + ", personal" * self.is_personal

    def validation_scores(self) -> np.ndarray:
        """The fp32 model's answers, which every bundle is compared with."""
        require_unchanged(self.folder / VALIDATION_FILE, self.record.get("validation_sha256", ""))
        try:
            return np.load(self.folder / VALIDATION_FILE)
        except UNREADABLE_NPZ as error:  # such as a pickle, which is never loaded
            raise self.damaged(VALIDATION_FILE) from error

    def damaged(self, file: str) -> Damaged:
        return damaged(self.folder / file)

    def made_newest(self, asked: Profile) -> "Run":
        """Later commands now pick this run, and take the stride and the recordings' place from `asked`."""
        latest = asked.model_copy(update={"model": self.profile.model, "recipe": self.profile.recipe})
        if latest != self.profile:
            write_json(self.folder / PROFILE_FILE, latest.model_dump(mode="json"))
        self.folder.touch()
        return replace(self, profile=latest)

    def reading(self, data: DataSpec) -> DataSpec:
        """Other files are read as the run's own were, except where `data` says otherwise."""
        own = self.profile.data
        # Where the recordings had clocks, `train --rate` was the model's alone, and says nothing of the logger.
        if own.rate and not math.isclose(own.rate, self.record.get("recorded_hz") or own.rate, rel_tol=0.05):
            own = own.model_copy(update={"rate": None})
        return own.changed(data.model_dump(exclude_defaults=True))

    def data(self, workspace: Workspace) -> Prepared:
        """The windows that it was trained and validated on."""
        if self.in_hand is not None:
            return self.in_hand
        if self.is_personal:
            train, validation, test = map(personal_windows.load, self.window_files[: len(PERSONAL_PARTS)])
            return Prepared(self.signature, train, validation, test, self.record["data"], self.record["held_out"])
        if self.withheld:
            raise _leads_outside(self, f"its recordings are {self.withheld}")
        prepared = prepare(self.profile, workspace)
        if prepared.fingerprint != self.record["data"]:
            raise InputError(
                f"The recordings of run {self.id} have changed since it was trained.",
                "Restore them, or run `stella train` on the new ones.",
            )
        return prepared


def find_run(workspace: Workspace, reference: str | None = None) -> Run:
    """A run by path, id or the start of an id; by default the newest."""
    if reference is not None:
        run = Run.open(_named_folder(workspace, reference))
        return run if run.folder.parent.resolve() == (workspace.root / RUNS).resolve() else _confined(run)
    for folder in workspace.entries(RUNS):
        run = Run.open(folder)
        recordings = f" on {path.name}" if (path := run.profile.data.path) else ""
        log.info("Using the newest run, %s (%s%s, %s).", run.id, run.profile.name, recordings, run.title)
        return run
    raise InputError(f"There is no run in {workspace.root}.", "Run `stella train` first.")


def _named_folder(workspace: Workspace, reference: str) -> Path:
    given = Path(reference)
    if (given / RECORD_FILE).is_file():
        return given
    try:
        return find_entry(workspace, RUNS, reference)
    except InputError as error:
        bundles = [given, *(folder for folder in workspace.entries(BUNDLES) if folder.name.startswith(reference))]
        if any((folder / MANIFEST_FILE).is_file() for folder in bundles):
            problem = f"{reference} is a bundle, and this command takes a run."
            raise InputError(problem, "`stella runs` shows the run that each bundle was built from.") from error
        if given.exists():
            raise InputError(f"{given} is not a run: it has no {RECORD_FILE}.", "`stella runs` lists them.") from error
        raise


def run_behind(workspace: Workspace, bundle: Bundle) -> Run | None:
    """The run that a bundle was built from, if the workspace holds it."""
    folder = workspace.root / RUNS / bundle.manifest.run
    return Run.open(folder) if bundle.manifest.run and folder.is_dir() else None


def _confined(run: Run) -> Run:
    """A run from outside the workspace may be anyone's, so no path or download that it names is followed."""
    spec, data = run.profile.model, run.profile.data
    usual = spec.backbone == ModelSpec().backbone and re.fullmatch("[0-9a-f]{40}", spec.revision or "")
    if spec.uses_llm and not usual:
        raise _leads_outside(run, f"its backbone is {spec.backbone}")
    profile = run.profile.model_copy(update={"data": data.model_copy(update={"path": None})})
    return replace(run, profile=profile, withheld=data.path)


def _leads_outside(run: Run, how: str) -> InputError:
    return InputError(
        f"{run.folder} is not in this workspace, so nothing outside it is read, and {how}.",
        "If you trust it, give the --workspace that it lies in, or copy it into this one's `runs` folder.",
    )
