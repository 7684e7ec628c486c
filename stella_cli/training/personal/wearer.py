"""Whose windows a personalization learns from, and the run that it starts from. Loads without torch."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stella_cli.artifacts import BUNDLES, CANDIDATES, RUNS
from stella_cli.config.data import DataSpec
from stella_cli.data.prepare import windows_for
from stella_cli.data.recording import natural, same_text
from stella_cli.data.split import find_subject
from stella_cli.data.windows import Windows
from stella_cli.progress import log
from stella_cli.runtime.bundle import MANIFEST_FILE
from stella_cli.runtime.channels import listed
from stella_cli.runtime.errors import InputError
from stella_cli.training.personal import windows as personal_windows
from stella_cli.training.runs import RECORDED_FILE, WEIGHTS_FILE, Run, find_run
from stella_cli.workspace import Workspace, read_json


@dataclass(frozen=True)
class Wearer:
    subject: str  # "" where the data names nobody
    windows: Windows  # none overlaps another; in the order of recording
    population: Run
    earlier: Run | None  # their last personal run


def find_wearer(workspace: Workspace, reference: str | None, data: DataSpec, subject: str | None) -> Wearer:
    run = find_run(workspace, reference)
    if run.profile.model.has_memory:
        raise InputError(
            f"{run.title} answers from its memory of earlier windows, so it cannot be tuned on separate ones.",
            "Use `stella enrol` on its bundle, or personalize a STELLA or linear run.",
        )
    with tempfile.TemporaryDirectory() as private:  # the workspace's cache would keep a copy that others can read
        step, share = run.signature.window_samples, run.profile.window.labelled_share
        found = windows_for(
            run.signature,
            run.reading(data),
            Workspace(Path(private)),
            step=step,
            labelled_share=share,
            skip_unknown=True,
        )
        subject = _chosen(sorted(map(str, set(found.subjects)), key=natural), subject, data)
        windows = personal_windows.packed(found.subset(found.subjects == subject))
    if not run.is_personal:
        return Wearer(subject, windows, run, None)
    population, theirs = population_of(workspace, run), run.record["personal"]["subject"]
    # Data that names nobody may be anybody's, so it is added only to a run that the user names.
    if same_text(theirs) == same_text(subject) and (subject or reference):
        log.info("Adding to the recordings of run %s.", run.id)
        earlier = personal_windows.load(run.folder / RECORDED_FILE)
        return Wearer(subject, personal_windows.accumulated(earlier, windows), population, run)
    log.info("Run %s may be another wearer's, so this starts from the population run %s.", run.id, population.id)
    return Wearer(subject, windows, population, None)


def _chosen(subjects: list[str], wanted: str | None, data: DataSpec) -> str:
    if wanted is None and len(subjects) == 1:
        return subjects[0]
    if wanted and (found := find_subject(wanted, subjects)):
        return found
    if subjects == [""]:
        raise InputError(f"{data.path} names no subjects.", "Leave out --subject.")
    problem = "holds several people" if wanted is None else f"has no labelled window of subject {wanted!r}"
    raise InputError(f"{data.path} {problem}.", f"Choose the wearer with --subject: {listed(subjects, 30)}.")


def population_of(workspace: Workspace, run: Run) -> Run:
    if (folder := workspace.root / RUNS / run.record["parent"]).is_dir():
        return Run.open(folder)
    raise InputError(
        f"The population run of {run.id}, {run.record['parent']}, is not in {workspace.root}.",
        "Give the --workspace where it was trained.",
    )


def erase(workspace: Workspace, run: Run) -> dict[str, Any]:
    """Remove a personal run, and every bundle in the workspace that was built from it."""
    if not run.is_personal:
        raise InputError(f"Run {run.id} is not personal, so it is left alone.", "`stella runs` marks those that are.")
    built = [
        (kind, folder)
        for kind in (BUNDLES, CANDIDATES)
        for folder, parent in workspace.readable(
            kind, lambda own: (own, read_json(own / MANIFEST_FILE, ["run"])["run"])
        )
        if parent == run.id
    ]
    for kind, folder in built:
        workspace.discard(kind, folder.name)
    for path in (*run.window_files, run.folder / WEIGHTS_FILE):  # the record goes last, so this can be run again
        path.unlink(missing_ok=True)
    if run.folder.resolve() == workspace.root / RUNS / run.folder.name:
        workspace.discard(RUNS, run.folder.name)
    else:
        shutil.rmtree(run.folder)
    return {"erased": run.id, "bundles": [folder.name for kind, folder in built if kind == BUNDLES]}
