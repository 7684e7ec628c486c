"""From a profile to a run, training only what the workspace does not already hold."""

import os
import time
from dataclasses import replace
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
from stella_cli.training.runs import Run, find_run
from stella_cli.workspace import Workspace, key_of

TOWER_SHARE = 0.5  # of the budget, at most, for the first of two stages
UNHURRIED = "cache/unhurried"  # points to runs that no budget cut short: they answer for every budget


def train(
    workspace: Workspace, profile: Profile, device: str = "auto", data: Prepared | None = None, *, newest: bool = True
) -> Run:
    """The run for `profile`, which later commands pick by default if `newest`. An interrupted one resumes."""
    started, in_hand = time.monotonic(), None
    if data is None:
        data = in_hand = prepare(profile, workspace)
    before_download = time.monotonic()
    profile, teacher = _settled(workspace, profile, data)
    started += since(before_download)
    work = work_key(profile, data)
    run_id = _run_id(workspace, work, profile.recipe.budget)

    def build(draft: Path) -> None:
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

    run = workspace.opened(RUNS, run_id, build, Run.verified, resumable=True)
    if not run.record["hurried"] and workspace.recall(UNHURRIED, work) != {"run": run.id}:
        workspace.note(UNHURRIED, work, {"run": run.id})
    return replace(run.made_newest(profile) if newest else run, in_hand=in_hand)


def first_stage(profile: Profile) -> Profile:
    """The tower under a linear head, which token counts, layouts and backbones share."""
    recipe = profile.recipe.model_copy(update={"budget": profile.recipe.budget * TOWER_SHARE})
    return profile.model_copy(update={"model": profile.model.sensor_side(), "recipe": recipe})


def since(moment: float) -> float:
    return time.monotonic() - moment


def run_id_for(workspace: Workspace, profile: Profile, data: Prepared) -> str:
    """The run that `train` would find, or else make."""
    return _run_id(workspace, work_key(_settled(workspace, profile, data)[0], data), profile.recipe.budget)


def _run_id(workspace: Workspace, work: str, budget_s: float) -> str:
    noted = workspace.recall(UNHURRIED, work, ["run"])
    return noted["run"] if noted and (workspace.root / RUNS / noted["run"]).is_dir() else key_of(work, budget_s)


def _settled(workspace: Workspace, profile: Profile, data: Prepared) -> tuple[Profile, Run | None]:
    """The profile as its run stores it, and its teacher."""
    profile = profile.model_copy(update={"model": pinned(profile.model)})
    if profile.model.has_memory:
        profile = _stepping_by_window(profile, data)
    teacher = _teacher(workspace, profile, data)
    return profile.changed({"recipe.teacher": teacher.id}) if teacher else profile, teacher


def work_key(profile: Profile, data: Prepared) -> str:
    """Names the result by what shapes it. The stride, the budget and where the data lies do not."""
    spec, unused = profile.model, {"budget", "encoder", "sequence"}
    if spec.has_memory:
        unused = set(Recipe.model_fields) - {"seed", "two_stage", "augmentation", "encoder", "sequence"}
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
