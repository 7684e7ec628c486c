"""Loading a run's model, and scoring windows with it in fp32."""

import numpy as np
import torch
from safetensors.torch import load_file

from stella_cli.data.windows import Windows
from stella_cli.models.build import build_model
from stella_cli.models.classifier import Classifier
from stella_cli.training.hardware import true_float32
from stella_cli.training.memory import run_in_order
from stella_cli.training.runs import WEIGHTS_FILE, Run
from stella_cli.workspace import file_sha256

BATCH = 128


def load_model(run: Run) -> Classifier:
    if "personal" in run.record:
        from stella_cli.training.personal.model import personal_model

        model = personal_model(run)
    else:
        model = build_model(run.profile.model, run.signature)
    if file_sha256(run.folder / WEIGHTS_FILE) != run.record["weights_sha256"]:
        raise run.damaged(WEIGHTS_FILE)
    weights = load_file(run.folder / WEIGHTS_FILE)
    expected = {name: value.shape for name, value in model.learned_state().items()}
    if {name: value.shape for name, value in weights.items()} != expected:
        raise run.damaged(WEIGHTS_FILE)
    model.load_state_dict(weights, strict=False)
    return model.eval()


@torch.inference_mode()
@true_float32()
def predict(model: Classifier, windows: Windows, title: str = "Scoring", output: str = "scores") -> np.ndarray:
    """One output for each window, computed on the device that holds the model."""
    device = model.sharpness.device

    def step(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        outputs = model(**{name: torch.from_numpy(value).to(device) for name, value in inputs.items()})
        return {name: value.cpu().numpy() for name, value in outputs._asdict().items()}

    return run_in_order(step, windows, model.state_shape, output, BATCH, title)
