"""From a profile to a run, training only what the workspace does not already hold."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stella_cli.artifacts import RUNS
from stella_cli.config.profile import Profile
from stella_cli.config.recipe import Recipe
from stella_cli.data.prepare import Prepared, prepare
from stella_cli.models.backbone_source import pinned
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.training.evaluation import evaluate_run
from stella_cli.training.runs import PROFILE_FILE, Run, find_run
from stella_cli.workspace import Workspace, key_of, read_json, write_json

TOWER_SHARE = 0.5  # of the budget, at most, for the first of two stages
UNHURRIED = "cache/unhurried"  # points to runs that no budget cut short: they answer for every budget


def train(
    workspace: Workspace, profile: Profile, device: str = "auto", data: Prepared | None = None, *, newest: bool = True
) -> Run:
    """The run for `profile`, which later commands pick by default if `newest`. An interrupted one resumes."""
    started = time.monotonic()
    data = data or prepare(profile, workspace)
    before_download = time.monotonic()
    profile = profile.model_copy(update={"model": pinned(profile.model)})
    started += time.monotonic() - before_download
    if profile.model.has_memory:
        profile = _stepping_by_window(profile, data)
    teacher = _teacher(workspace, profile, data)
    if teacher:
        profile = profile.changed({"recipe.teacher": teacher.id})
    work = work_key(profile, data)

    def build(draft: Path, run_id: str) -> None:
        parent, spent_earlier = teacher, 0.0
        if profile.model.uses_llm and profile.recipe.two_stage:
            parent = train(workspace, first_stage(profile), device, data, newest=False)
            # A stage found finished still counts, so that the result does not depend on what was cached.
            spent_earlier = max(
                0.0, min(parent.record["seconds"], TOWER_SHARE * profile.recipe.budget) - since(started)
            )
        from stella_cli.training.stages import train_into  # torch loads only when there is work for it

        waiting_since = time.monotonic()
        with workspace.machine():
            deadline = started + since(waiting_since) + profile.recipe.budget - spent_earlier
            train_into(draft, run_id, profile, data, parent, device, deadline)
        if not newest:  # or an interrupted second stage would leave its first as the default
            os.utime(draft, (0, 0))

    run = _finished_or_built(workspace, work, key_of(work, profile.recipe.budget), build)
    latest = profile.model_copy(update={"recipe": run.profile.recipe})
    if newest and latest != run.profile:
        write_json(run.folder / PROFILE_FILE, latest.model_dump(mode="json"))
    if newest:
        run.folder.touch()
    return Run.open(run.folder)


def first_stage(profile: Profile) -> Profile:
    """The tower under a linear head, which token counts, layouts and backbones share."""
    recipe = profile.recipe.model_copy(update={"budget": profile.recipe.budget * TOWER_SHARE})
    return profile.model_copy(update={"model": profile.model.sensor_side(), "recipe": recipe})


def since(moment: float) -> float:
    return time.monotonic() - moment


def _finished_or_built(workspace: Workspace, work: str, run_id: str, build: Callable[[Path, str], None]) -> Run:
    pointer = workspace.root / UNHURRIED / f"{work}.json"
    if pointer.exists() and (workspace.root / RUNS / read_json(pointer)).is_dir():
        run_id = read_json(pointer)
    run = Run.open(workspace.entry(RUNS, run_id, lambda draft: build(draft, run_id), resumable=True))
    if not run.record["hurried"] and not pointer.exists():
        write_json(workspace.folder(UNHURRIED) / pointer.name, run.id)
    return run


def work_key(profile: Profile, data: Prepared) -> str:
    """Names the result by what shapes it. The stride, the budget and where the data lies do not."""
    spec, unused = profile.model, {"budget", "sequence"}
    if spec.has_memory:
        unused = set(Recipe.model_fields) - {"seed", "sequence"}
    elif not spec.uses_llm:
        unused |= {"align", "two_stage"}
    elif not profile.recipe.two_stage:
        unused |= {"tower"}
    model = spec.model_dump(exclude=None if spec.has_memory else {"context"})
    return key_of(data.fingerprint, [data.signature.model_dump(), model, profile.recipe.model_dump(exclude=unused)])


def _stepping_by_window(profile: Profile, data: Prepared) -> Profile:
    """Its memory is of back-to-back windows, so that is how often it predicts."""
    if profile.recipe.teacher:
        raise InputError(
            f"{profile.model.title} cannot be distilled into.", "Leave out --distill, or use --model linear."
        )
    assert data.train.context is not None
    window_s = data.signature.window_samples / data.signature.rate_hz
    if profile.window.stride != window_s:
        log.info("%s predicts once a window, so its stride is %g s.", profile.model.title, window_s)
    return profile.changed({"window.stride": window_s, "model.context.scenarios": data.train.context.scenarios})


def _teacher(workspace: Workspace, profile: Profile, data: Prepared) -> Run | None:
    if profile.recipe.teacher is None:
        return None
    teacher = find_run(workspace, profile.recipe.teacher)
    if teacher.profile.model.has_memory:
        raise InputError(f"Run {teacher.id} answers from its memory, not from one window.", "Distil from a STELLA run.")
    if teacher.record["data"] != data.fingerprint:
        raise InputError(
            f"Run {teacher.id} was trained on other windows or another split, so it may have seen these test subjects.",
            "Distil with the same data, window and split as the teacher.",
        )
    return teacher


def student_of(workspace: Workspace, teacher: str) -> Profile:
    """The teacher's own workload, with a linear head in place of its LLM."""
    profile = find_run(workspace, teacher).profile
    return profile.model_copy(update={"model": profile.model.sensor_side()})


def train_and_score(workspace: Workspace, profile: Profile, device: str = "auto") -> dict[str, Any]:
    """What `stella train` reports."""
    log.info("Profile %s: %s, within %g s.", profile.name, profile.model.title, profile.recipe.budget)
    run = train(workspace, profile, device)
    facts = {"profile": profile.name, "folder": str(run.folder), "parameters": run.record["parameters"]}
    return evaluate_run(workspace, run, device=device) | facts
