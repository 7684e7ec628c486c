"""Storing a trained model as a run."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from stella_cli.config.profile import Profile
from stella_cli.data.prepare import Prepared
from stella_cli.models.classifier import Classifier
from stella_cli.training import metrics
from stella_cli.training.calibration import best_offsets, best_sharpness
from stella_cli.training.inference import predict
from stella_cli.training.runs import PROFILE_FILE, RECORD_FILE, VALIDATION_FILE, WEIGHTS_FILE
from stella_cli.workspace import FORMAT_VERSION, file_sha256, write_json


def write_run(
    folder: Path,
    model: Classifier,
    profile: Profile,
    data: Prepared,
    record: dict[str, object],
    offsets: bool = False,
    scores: np.ndarray | None = None,
) -> None:
    """Calibrate confidence, and each label's score if `offsets`, on the validation windows; store the model with its
    scores there. `scores` are those before calibration, if they are already known."""
    if scores is None:
        scores = predict(model, data.validation, "Scoring validation windows")
    if model.calibrates and offsets:
        lifts = best_offsets(scores, data.validation.labels, data.train.labels)
        model.label_offsets.copy_(torch.from_numpy(lifts))
        scores = scores + lifts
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
            "recorded_hz": data.recorded_hz,
            "held_out": data.held_out,
            "signature": data.signature.model_dump(mode="json"),
            "parameters": model.parameter_counts(),
            "weights_sha256": file_sha256(folder / WEIGHTS_FILE),
            "validation_sha256": file_sha256(folder / VALIDATION_FILE),
            "validation": metrics.summary(data.validation, scores),
        },
    )
