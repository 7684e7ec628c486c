"""A run: trained weights and the record of what made them. Loads without torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stella_cli.artifacts import RECORD_FILE, RUNS, find_entry, read_record
from stella_cli.config.data import DataSpec
from stella_cli.config.profile import Profile
from stella_cli.data.prepare import Prepared, Signature, prepare
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.training.personal import windows as personal_windows
from stella_cli.workspace import Workspace, read_json

PROFILE_FILE = "profile.json"  # apart from the record, since the stride and the data's path can change later
WEIGHTS_FILE = "weights.safetensors"
VALIDATION_FILE = "validation-scores.npy"
PERSONAL_PARTS = ("train", "validation", "test")  # a personal run holds these windows itself, as PART.npz


@dataclass(frozen=True)
class Run:
    folder: Path
    profile: Profile
    signature: Signature
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Run":
        record = read_record(folder)
        profile = Profile.checked(read_json(folder / PROFILE_FILE), str(folder / PROFILE_FILE))
        return cls(folder, profile, Signature.checked(record["signature"], str(folder / RECORD_FILE)), record)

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
        try:
            return np.load(self.folder / VALIDATION_FILE)
        except (ValueError, EOFError) as error:
            raise self.damaged(VALIDATION_FILE) from error

    def damaged(self, file: str) -> InputError:
        return InputError(f"{self.folder / file} is damaged.", f"Delete {self.folder} and train again.")

    def reading(self, data: DataSpec) -> DataSpec:
        """Other files are read as the run's own were, except where `data` says otherwise."""
        return self.profile.data.changed(data.model_dump(exclude_defaults=True))

    def data(self, workspace: Workspace) -> Prepared:
        """The windows that it was trained and validated on."""
        if self.is_personal:
            train, validation, test = (personal_windows.load(self.folder / f"{part}.npz") for part in PERSONAL_PARTS)
            return Prepared(self.signature, train, validation, test, self.record["data"], self.record["held_out"])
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
        given = Path(reference)
        return Run.open(given if (given / RECORD_FILE).is_file() else find_entry(workspace, RUNS, reference))
    for folder in workspace.entries(RUNS):
        run = Run.open(folder)
        log.info("Using the newest run, %s (%s, %s).", run.id, run.profile.name, run.title)
        return run
    raise InputError(f"There is no run in {workspace.root}.", "Run `stella train` first.")
