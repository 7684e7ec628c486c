"""The one training loop."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stella_cli import progress
from stella_cli.config.recipe import Stage
from stella_cli.models.classifier import Classifier
from stella_cli.runtime.errors import InputError
from stella_cli.training.batches import Batches
from stella_cli.training.checkpoint import Position, TrainingState
from stella_cli.training.hardware import frozen_weights_narrowed, mixed_precision

CHECKPOINT_EVERY_S = 5.0
_NORM_BATCHES = 16
_UNHURRIED = 0.3  # share of the budget during which the clock is ignored


@dataclass
class Job:
    title: str
    stage: Stage
    batches: Batches
    budget_s: float
    device: torch.device
    rates: Mapping[str, float] = field(default_factory=dict)  # by part of the model, as shares of the stage's rate
    teacher: Classifier | None = None
    distillation: float = 0.0
    validate: Callable[[Classifier], float] | None = None  # macro F1, for `stage.patience`
    checkpoint: Path | None = None
    objective: nn.Module | None = None  # in place of the model's own loss
    llm_rows: int = 1  # that each window sends through the LLM

    @property
    def batch_size(self) -> int:
        return self.stage.batch_size or max(16, round(64 / math.sqrt(self.llm_rows)))

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.batches.epoch_size / self.batch_size)

    @property
    def steps(self) -> int:
        return min(self.stage.max_steps, max(self.stage.min_steps, round(self.stage.epochs * self.steps_per_epoch)))

    def done(self, position: Position) -> float:
        """How far the schedule has come. The clock leads only when the steps would not fit the budget, so a run that
        fits is the same on every try, and one that does not still ends with its learning rate annealed."""
        by_clock = (position.seconds / max(self.budget_s, 1e-9) - _UNHURRIED) / (1 - _UNHURRIED)
        return max(position.step / self.steps, by_clock if position.step else 0)

    def rate(self, position: Position) -> float:
        warm = min(1.0, max((position.step + 1) / self.steps, self.done(position)) / max(self.stage.warmup, 1e-9))
        return self.stage.learning_rate * warm * self.stage.annealed((1 + math.cos(math.pi * self.done(position))) / 2)


class Spent(NamedTuple):
    steps: int
    seconds: float
    hurried: bool  # the budget shortened the schedule

    def then(self, later: "Spent") -> "Spent":
        return Spent(self.steps + later.steps, round(self.seconds + later.seconds, 1), self.hurried or later.hurried)


def fit(model: Classifier, job: Job) -> Spent:
    """Train `model` in place and leave it on the CPU, ready to evaluate."""
    # Batch norms that an earlier stage trained keep their statistics: one wearer, or a few sequences, would skew them.
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    settled = nn.ModuleList(norm for norm in norms if norm.num_batches_tracked)
    model.to(job.device).train()
    settled.eval()
    both = nn.ModuleList([model] if job.teacher is None else [model, job.teacher.to(job.device).eval()])
    if job.objective is not None:
        job.objective.to(job.device)
    state = TrainingState(model.learned_state(), _optimizer(model, job))
    if job.checkpoint:
        state.resume(job.checkpoint)
    position = state.position
    started = (saved := time.monotonic()) - position.seconds
    with progress.task(job.title, 1.0) as update:
        while job.done(position) < 1 and position.epochs_since_best < (job.stage.patience or math.inf):
            with frozen_weights_narrowed(both, job.device):
                while job.done(position) < 1:
                    loss = _step(model, job, state)
                    position.seconds = time.monotonic() - started
                    position.hurried |= job.done(position) > position.step / job.steps
                    update(job.done(position), f"loss {loss:.3f}")
                    if job.stage.patience and position.step % job.steps_per_epoch == 0:
                        break
                    if job.checkpoint and time.monotonic() - saved > CHECKPOINT_EVERY_S:
                        state.save(job.checkpoint)
                        saved = time.monotonic()
            if job.stage.patience:
                _keep_if_best(model, job, state)
                settled.eval()
    state.load(state.best or state.kept)
    _refresh([norm for norm in norms if norm.training], model, job, position.step)
    model.cpu().eval()
    return Spent(position.step, round(position.seconds, 1), position.hurried)


def _optimizer(model: Classifier, job: Job) -> torch.optim.Optimizer:
    groups: dict[tuple[float, bool], list[Tensor]] = {}
    for name, weight in model.named_parameters():
        share = job.rates.get(name.split(".")[0], 1.0)
        if weight.requires_grad and share:
            groups.setdefault((share, weight.dim() > 1), []).append(weight)
    return torch.optim.AdamW(
        [
            {"params": weights, "share": share, "weight_decay": job.stage.weight_decay * is_matrix}
            for (share, is_matrix), weights in groups.items()
        ],
        betas=(0.9, 0.98),
        fused=True,
    )


def _loss(model: Classifier, job: Job, step: int) -> Tensor:
    window, target, *rest = (part.to(job.device) for part in job.batches.draw(step, job.batch_size))
    target = target * (1 - job.stage.label_smoothing) + job.stage.label_smoothing / target.shape[-1]
    torch.manual_seed((job.batches.seed * 1_000_003 + step) % 2**63)  # for dropout
    with mixed_precision(job.device):
        if job.teacher is not None and job.distillation:
            with torch.no_grad():
                target = target.lerp(job.teacher(window).scores.softmax(-1), job.distillation)
        return model.loss(window, target) if job.objective is None else job.objective(model, window, target, *rest)


def _step(model: Classifier, job: Job, state: TrainingState) -> float:
    position, stage = state.position, job.stage
    loss = _loss(model, job, position.step)
    trained = [weight for group in state.optimizer.param_groups for weight in group["params"]]
    loss.backward(inputs=trained)
    if not torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True).isfinite():
        raise InputError(
            f"Training diverged at step {position.step}.",
            "Lower learning_rate in the profile, or look for extreme values with `stella data inspect`.",
        )
    for group in state.optimizer.param_groups:
        group["lr"] = job.rate(position) * group["share"]
    state.optimizer.step()
    state.optimizer.zero_grad()
    if share := stage.newest_share(job.done(position), position.averaged_steps):
        position.averaged_steps += 1
        for name, value in state.weights.items():
            if value.is_floating_point():
                state.kept[name] = state.kept.get(name, value).lerp(value, share)
    position.step += 1
    return loss.item()


@torch.no_grad()
def _refresh(norms: list[nn.BatchNorm2d], model: Classifier, job: Job, step: int) -> None:
    """Running statistics lag behind the weights, and never met the averaged ones."""
    for index in range(_NORM_BATCHES if norms else 0):
        for norm in norms:
            norm.momentum = 1 / (index + 1)
        _loss(model, job, step + index)


def _keep_if_best(model: Classifier, job: Job, state: TrainingState) -> None:
    assert job.validate is not None
    present = state.snapshot()
    state.load(state.kept)
    f1 = job.validate(model.eval())
    state.position.epochs_since_best += 1
    if f1 > state.position.best_f1:
        state.position.best_f1, state.position.epochs_since_best = f1, 0
        state.best = state.snapshot()
    state.load(present)
    model.train()
    if job.checkpoint:
        state.save(job.checkpoint)
