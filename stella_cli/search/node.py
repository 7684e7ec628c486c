"""A job on one of a cluster's nodes, and the folders that travel there and back."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from stella_cli.artifacts import RUNS
from stella_cli.data.prepare import Prepared
from stella_cli.runtime.errors import InputError, StellaError
from stella_cli.search.trials import Job, Trial, execute
from stella_cli.training.runs import PROFILE_FILE, Run
from stella_cli.training.train import UNHURRIED
from stella_cli.workspace import Workspace, write_json

Folders = dict[str, dict[str, bytes]]  # each folder's files, by name
CHECK_NODES = "Give each node this version of stella and enough memory, and run again; finished trials are kept."


def work_on(
    job: Job, data: Prepared, files: Folders, backbone: Folders | None, gpus: int, driver_version: str
) -> tuple[list[Trial | StellaError], Folders]:
    """Runs on a node, in a workspace of its own."""
    if (own_version := version("stella-cli")) != driver_version:
        return [InputError(f"A node has stella {own_version}, not {driver_version}.", CHECK_NODES)], {}
    with tempfile.TemporaryDirectory(prefix="stella-job-") as scratch:
        workspace = Workspace.open(Path(scratch, "workspace"))
        for folder, own in files.items():
            unpack(own, workspace.folder(folder))
        at_home = job.profile.model.backbone
        for folder, own in (backbone or {}).items():
            unpack(own, here := workspace.folder("backbone", folder))
            job = replace(job, profile=job.profile.changed({"model.backbone": str(here)}))
            _point_runs_at(workspace, str(here))
        outcomes = list(execute(workspace, job, data, "cuda" if gpus else "cpu"))
        if backbone:
            _point_runs_at(workspace, at_home)
        trials = [outcome for outcome in outcomes if isinstance(outcome, Trial)]
        made = {trial.bundle or f"{RUNS}/{trial.run}" for trial in trials}
        return outcomes, packed(workspace.root, [workspace.root / folder for folder in (*made, UNHURRIED)])


def _point_runs_at(workspace: Workspace, backbone: str) -> None:
    """A run names its backbone's folder, which differs from machine to machine."""
    for run in map(Run.open, workspace.entries(RUNS)):
        if run.profile.model.uses_llm:
            moved = run.profile.changed({"model.backbone": backbone})
            write_json(run.folder / PROFILE_FILE, moved.model_dump(mode="json"))


def packed(root: Path, folders: Sequence[Path]) -> Folders:
    return {
        folder.relative_to(root).as_posix(): {p.name: p.read_bytes() for p in folder.glob("[!.]*") if p.is_file()}
        for folder in folders
    }


def unpack(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)
