"""A short tuning of the projector through the quantized LLM, so that it answers as the float model does."""

import copy
from typing import cast

import torch
from torch import nn

from stella_cli.compiling.narrowed import Narrowed
from stella_cli.config.recipe import Recipe, Stage
from stella_cli.data.prepare import Prepared
from stella_cli.models.classifier import Classifier
from stella_cli.training.batches import Batches
from stella_cli.training.loop import Job, fit

_STAGE = Stage(
    min_steps=40, max_steps=40, batch_size=16, learning_rate=1e-4, weight_decay=0, label_smoothing=0, averaging=0.5
)
_BUDGET_S = 20


class _Agreement(nn.Module):
    """On the final scores. STELLA's own loss ignores the labels' offsets, so the projector would learn them again."""

    def forward(self, model: Classifier, window: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return Classifier.loss(model, window, target)


def with_realigned_projector(
    model: Classifier, narrowed: dict[str, Narrowed], data: Prepared, recipe: Recipe
) -> Classifier:
    """A float copy of `model`, sharing its frozen weights, whose projector makes up for `narrowed`."""
    student, result = simulated(model, narrowed), _copy(model)
    job = Job(
        title="Re-aligning the projector through the quantized LLM",
        stage=_STAGE,
        batches=Batches(data.train, data.signature, recipe.augmentation, recipe.seed),
        budget_s=_BUDGET_S,
        device=torch.device("cpu"),
        rates={"tower": 0, "llm": 0},
        teacher=model,
        distillation=1.0,
        objective=_Agreement(),
    )
    fit(student, job)
    result.set_submodule("projector", student.get_submodule("projector"))
    return result


def simulated(model: Classifier, narrowed: dict[str, Narrowed]) -> Classifier:
    """A copy of `model` whose LLM computes what the runtime will."""
    result = _copy(model)
    for path, layer in narrowed.items():
        if path.startswith("llm."):
            result.set_submodule(path, layer.simulated(cast(nn.Linear, model.get_submodule(path))))
    return result


def _copy(model: Classifier) -> Classifier:
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters() if not weight.requires_grad})
