"""Setting up a stage of the recipe, running it and writing the run that results."""

import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from stella_cli.config.profile import Profile
from stella_cli.data.prepare import Prepared
from stella_cli.models.build import build_model
from stella_cli.models.classifier import Classifier
from stella_cli.models.sequence.classifier import SequenceClassifier
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.training import metrics
from stella_cli.training.batches import Batches
from stella_cli.training.hardware import choose_device
from stella_cli.training.inference import best_sharpness, load_model, predict
from stella_cli.training.loop import Job, fit
from stella_cli.training.runs import PROFILE_FILE, RECORD_FILE, VALIDATION_FILE, WEIGHTS_FILE, Run
from stella_cli.training.sequence_objective import SequenceBatches, SequenceObjective
from stella_cli.workspace import FORMAT_VERSION, file_sha256, write_json

_CHECKPOINT_FILE = "checkpoint.safetensors"
_LEAST_TRAINING_SHARE = 0.1  # of the budget, however long loading and scoring take
_TEACHER_SHARE = 0.5


def train_into(
    folder: Path, run_id: str, profile: Profile, data: Prepared, parent: Run | None, device_name: str, deadline: float
) -> None:
    """`parent` is the first stage of a two-stage recipe, or else a teacher."""
    device, recipe = choose_device(device_name), profile.recipe
    torch.manual_seed(recipe.seed)
    model = build_model(profile.model, data.signature)
    second_stage = profile.model.uses_llm and recipe.two_stage
    facts: dict[str, object] = {}
    job = Job(
        title="Aligning with the LLM" if second_stage else f"Training {profile.model.title}",
        stage=recipe.align if profile.model.uses_llm else recipe.tower,
        batches=Batches(data.train, data.signature, recipe.augmentation, recipe.seed + second_stage),
        budget_s=0,
        device=device,
        rates={"llm": recipe.align.llm_rate, "tower": recipe.align.tower_rate if second_stage else 1.0},
        teacher=load_model(parent) if parent else None,
        distillation=recipe.align.distillation if second_stage else _TEACHER_SHARE,
        validate=lambda trained: metrics.summary(data.validation, predict(trained, data.validation))["macro_f1"],
        llm_rows=model.llm_rows,
        checkpoint=folder / _CHECKPOINT_FILE,
    )
    if isinstance(model, SequenceClassifier):
        job.stage = stage = recipe.sequence
        job.batches = SequenceBatches(
            data.train, data.signature, stage.augmentation, recipe.seed, model.length, stage.stride
        )
        job.objective = SequenceObjective(stage, data.train, data.signature)
        facts["model_facts"] = {"state_shape": model.state_shape, "scenarios": profile.model.context.scenarios}
    if second_stage and job.teacher is not None:
        model.tower.load_state_dict(job.teacher.tower.state_dict())
    scoring_s = _seconds_per_window(model.to(device).eval(), data) * (len(data.validation) + len(data.test))
    job.budget_s = max(deadline - time.monotonic() - scoring_s, _LEAST_TRAINING_SHARE * recipe.budget)
    try:
        spent = fit(model, job)
    except torch.OutOfMemoryError as error:
        raise InputError(f"Training ran out of memory on {device}.", "Lower batch_size in the profile.") from error
    if spent.hurried:
        log.info("The budget allowed %d of %d steps.", spent.steps, job.steps)
    record = {"id": run_id, "parent": parent and parent.id, "device": device.type, **spent._asdict(), **facts}
    record["hurried"] = spent.hurried or bool(parent and second_stage and parent.record["hurried"])
    write_run(folder, model.to(device), profile, data, record)
    (folder / _CHECKPOINT_FILE).unlink(missing_ok=True)


def write_run(folder: Path, model: Classifier, profile: Profile, data: Prepared, record: dict[str, object]) -> None:
    """Calibrate confidence on the validation windows, and store the model with its scores there."""
    scores = predict(model, data.validation, "Scoring validation windows")
    if model.calibrates:
        sharpness = np.float32(best_sharpness(scores, data.validation.labels))
        model.sharpness.mul_(float(sharpness))
        scores = scores * sharpness
    np.save(folder / VALIDATION_FILE, scores)
    weights = {name: value.cpu().contiguous() for name, value in model.learned_state().items()}
    (folder / WEIGHTS_FILE).write_bytes(save(weights))  # so that a full disk is an OSError
    write_json(folder / PROFILE_FILE, profile.model_dump(mode="json"))
    write_json(
        folder / RECORD_FILE,
        {
            "format": FORMAT_VERSION,
            **record,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "profile": profile.name,
            "model": profile.model.title,
            "data": data.fingerprint,
            "held_out": data.held_out,
            "signature": data.signature.model_dump(mode="json"),
            "parameters": model.parameter_counts(),
            "weights_sha256": file_sha256(folder / WEIGHTS_FILE),
            "validation_sha256": file_sha256(folder / VALIDATION_FILE),
            "validation": metrics.summary(data.validation, scores),
        },
    )


@torch.inference_mode()
def _seconds_per_window(model: Classifier, data: Prepared) -> float:
    """So that the budget can leave time for scoring."""
    batch = torch.from_numpy(data.validation.take(slice(16))).to(model.sharpness.device)
    model(batch[:1])
    started = time.monotonic()
    model(batch).scores.cpu()
    return (time.monotonic() - started) / len(batch)
