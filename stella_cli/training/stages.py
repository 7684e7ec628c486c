"""Setting up a stage of the recipe, and running it."""

import copy
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from stella_cli.config.profile import Profile
from stella_cli.config.recipe import INTERFERENCES, Recipe
from stella_cli.data.prepare import Prepared
from stella_cli.models.build import build_model
from stella_cli.models.classifier import Classifier
from stella_cli.models.sequence.classifier import SequenceClassifier
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.training import metrics
from stella_cli.training.batches import Batches
from stella_cli.training.calibration import best_sharpness, surprise
from stella_cli.training.hardware import choose_device
from stella_cli.training.inference import load_model, predict
from stella_cli.training.loop import Job, Spent, fit
from stella_cli.training.mounting import turns_to_train
from stella_cli.training.run_writer import write_run
from stella_cli.training.runs import Run
from stella_cli.training.sequence_objective import SequenceBatches, SequenceObjective

_LEAST_TRAINING_SHARE = 0.1  # of the budget, however long loading and scoring take
_TEACHER_SHARE = 0.5
_ENCODER_SHARE = 0.75  # of the budget, at most


def train_into(
    folder: Path, run_id: str, profile: Profile, data: Prepared, parent: Run | None, device_name: str, deadline: float
) -> None:
    """`parent` is the first stage of a two-stage recipe, or else a teacher."""
    device, recipe, spec = choose_device(device_name), profile.recipe, profile.model
    torch.manual_seed(recipe.seed)
    model = build_model(spec, data.signature)
    second_stage = spec.uses_llm and recipe.two_stage
    augmentation = recipe.augmentation
    if parent and second_stage:
        augmentation = augmentation.changed({"interference": parent.record.get("interference")})
    turns = turns_to_train(data, augmentation.half_turns)
    job = Job(
        title="Aligning with the LLM" if second_stage else f"Training {spec.title}",
        stage=recipe.align if spec.uses_llm else recipe.tower,
        batches=Batches(data.train, data.signature, augmentation, recipe.seed + second_stage, turns),
        budget_s=0,
        device=device,
        rates={"llm": recipe.align.llm_rate, "tower": recipe.align.tower_rate if second_stage else 1.0},
        teacher=load_model(parent) if parent else None,
        distillation=recipe.align.distillation if second_stage else _TEACHER_SHARE,
        validate=lambda trained: metrics.summary(data.validation, predict(trained, data.validation))["macro_f1"],
        llm_rows=model.llm_rows,
        checkpoint=folder / "checkpoint-0.safetensors",
    )
    if second_stage and job.teacher is not None:
        model.tower.load_state_dict(job.teacher.tower.state_dict())
    facts: dict[str, object] = {}
    scores = None
    try:
        scoring_s = _seconds_per_window(model.to(device).eval(), data) * (len(data.validation) + len(data.test))
        job.budget_s = max(deadline - time.monotonic() - scoring_s, _LEAST_TRAINING_SHARE * recipe.budget)
        if isinstance(model, SequenceClassifier):
            spent = _fit_with_memory(model, job, recipe, data)
            facts["model_facts"] = {"state_shape": model.state_shape, "scenarios": spec.context.scenarios}
        elif augmentation.interference is None and not spec.uses_llm:
            spent, facts["interference"], scores = _fit_each_way(model, job, data)
        else:
            spent = fit(model, job)
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"Training ran out of memory on {device}.", "Lower batch_size in the profile, or use --device cpu."
        ) from error
    if spent.hurried:
        log.info("The budget ended training after %d steps.", spent.steps)
    record = {"id": run_id, "parent": parent and parent.id, "device": device.type, **spent._asdict(), **facts}
    record["hurried"] = spent.hurried or bool(parent and second_stage and parent.record["hurried"])
    write_run(folder, model.to(device), profile, data, record, offsets=not spec.has_memory, scores=scores)
    for checkpoint in folder.glob("checkpoint-*"):
        checkpoint.unlink()


def _fit_each_way(model: Classifier, job: Job, data: Prepared) -> tuple[Spent, float, np.ndarray]:
    """Interference is worth two points on some data and costs three on other, so validation subjects decide.

    When the budget hurries even the first way, that one has all of it. The winner's validation scores are returned too.
    """
    started, untrained, total, tried = time.monotonic(), copy.deepcopy(model), Spent(0, 0.0, False), []
    for number, interference in enumerate(INTERFERENCES):
        own = _numbered(job, number, job.budget_s - (time.monotonic() - started))
        if number and (total.hurried or own.budget_s < total.seconds / number):
            log.info("There is no time left to try the tower with interference.")
            total = total._replace(hurried=True)
            break
        own.title, own.batches = job.title + ", with interference" * bool(interference), copy.copy(job.batches)
        own.batches.augmentation = job.batches.augmentation.changed({"interference": interference})
        total = total.then(fit(trained := copy.deepcopy(untrained), own))
        scores = predict(trained.to(job.device), data.validation, "Scoring validation windows")
        labels = data.validation.labels
        tried.append((surprise(scores * best_sharpness(scores, labels), labels), interference, trained, scores))
    _, interference, best, scores = min(tried, key=lambda way: way[0])
    model.load_state_dict(best.state_dict())
    return total, interference, scores


def _fit_with_memory(model: SequenceClassifier, job: Job, recipe: Recipe, data: Prepared) -> Spent:
    """A laptop's batch holds few sequences, whose windows are much alike, and an encoder learns poorly from those.
    So it first learns from single windows of many recordings, and then stays fixed while the context is learnt."""
    stage, turns = recipe.sequence, job.batches.turns

    def over(windows: int, stride: int, trains_encoder: bool) -> Job:
        batches = SequenceBatches(data.train, data.signature, stage.augmentation, recipe.seed, windows, stride, turns)
        objective = SequenceObjective(stage, data.train, data.signature, trains_encoder)
        return replace(job, stage=stage, batches=batches, objective=objective)

    if not recipe.two_stage:
        return fit(model, over(model.length, stage.stride, True))
    alone = replace(over(1, 1, True), title="Training the window encoder", stage=recipe.encoder)
    first = fit(model, _numbered(alone, 0, _ENCODER_SHARE * job.budget_s))
    return first.then(fit(model, _numbered(over(model.length, stage.stride, False), 1, job.budget_s - first.seconds)))


def _numbered(job: Job, number: int, budget_s: float) -> Job:
    """One of several jobs in a stage, each with its own checkpoint."""
    checkpoint = job.checkpoint and job.checkpoint.with_stem(f"checkpoint-{number}")
    return replace(job, checkpoint=checkpoint, budget_s=budget_s)


@torch.inference_mode()
def _seconds_per_window(model: Classifier, data: Prepared) -> float:
    """So that the budget can leave time for scoring."""
    batch = torch.from_numpy(data.validation.take(slice(16))).to(model.sharpness.device)
    model(batch[:1])
    started = time.monotonic()
    model(batch).scores.cpu()
    return (time.monotonic() - started) / len(batch)
