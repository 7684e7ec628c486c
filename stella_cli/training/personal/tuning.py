"""Tuning the sensor side on a wearer's windows. The LLM never changes."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.config.recipe import Augmentation, Stage
from stella_cli.data.prepare import Signature
from stella_cli.data.windows import Windows
from stella_cli.models.classifier import Classifier
from stella_cli.models.knowledge import Personal
from stella_cli.training.batches import Batches
from stella_cli.training.loop import Job, fit

TOWER = Stage(epochs=60, min_steps=40, max_steps=600, batch_size=32, learning_rate=2e-3, weight_decay=0.01)
ALIGN = Stage(epochs=4, min_steps=10, max_steps=30, learning_rate=3e-4, weight_decay=0)
IN_CONTEXT = Stage(epochs=10, min_steps=40, max_steps=120, batch_size=12, learning_rate=1e-3, weight_decay=0.01)
AUGMENTATION = Augmentation(rotation_degrees=3, scaling=0.05, jitter=0.02, time_warp=0.05)
REHEARSAL_AUGMENTATION = Augmentation()  # or how the device is worn would give away who recorded what
_OWN_SHARE = 0.5
_GENTLE_RATE, _GENTLE_STEPS = 3e-4, 150  # the most, with rehearsal
_REHEARSED = 10_000
_IMITATED_WINDOWS = 256  # for an LLM input of one row
_RIDGE = 0.01
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Lesson:
    signature: Signature
    own: Windows  # to tune on
    entries: Windows  # for the knowledge base
    population: Windows | None  # other people's, to rehearse where the wearer left some activity out
    seed: int

    def paced(self, stage: Stage) -> Stage:
        """Longer tuning beside rehearsal teaches the model to tell the wearer from the others, and so to forget."""
        if self.population is None:
            return stage
        rate, steps = min(stage.learning_rate, _GENTLE_RATE), min(stage.max_steps, _GENTLE_STEPS)
        return stage.changed({"learning_rate": rate, "max_steps": steps})


class _Batches(Batches):
    """With rehearsal every activity stays equally common, and the wearer supplies half of each that they recorded."""

    def __init__(self, lesson: Lesson, seed: int) -> None:
        signature, population = lesson.signature, lesson.population
        augmentation = AUGMENTATION if population is None else REHEARSAL_AUGMENTATION
        super().__init__(lesson.own, signature, augmentation, seed)
        self.rehearsed = None
        if population is not None:
            recorded = np.isin(np.arange(self.label_count), lesson.own.labels)
            self.own_share = _OWN_SHARE * recorded.mean()
            shares = (1 - _OWN_SHARE * recorded) / np.bincount(population.labels, minlength=len(recorded)).clip(1)
            weights = shares[population.labels]
            drawn = np.random.default_rng(seed).choice(len(population), _REHEARSED, p=weights / weights.sum())
            as_drawn = augmentation.model_copy(update={"class_balance": 0})
            self.rehearsed = Batches(population.subset(np.sort(drawn)), signature, as_drawn, seed)

    def draw(self, step: int, size: int) -> tuple[Tensor, ...]:
        if self.rehearsed is None:
            return super().draw(step, size)
        own = max(1, round(self.own_share * size))
        both = super().draw(step, own), self.rehearsed.draw(step, size - own)
        return tuple(map(torch.cat, zip(*both, strict=True)))


class _Imitation(nn.Module):
    """A linear imitation of all that follows the tower. Steps under it cost a fraction of those through the LLM, and
    move embeddings to where the LLM already gives the right label."""

    @torch.no_grad()
    def __init__(self, model: Classifier, windows: Tensor) -> None:
        super().__init__()
        scores, embeddings = model(windows)
        scores = scores - scores.mean(1, keepdim=True)
        self.centre, self.offset = embeddings.mean(0), scores.mean(0)
        centred = embeddings - self.centre
        ridge = (_RIDGE * centred.square().mean() + 1e-9) * len(windows) * torch.eye(centred.shape[1])
        self.weight = torch.linalg.solve(centred.T @ centred + ridge, centred.T @ (scores - self.offset))

    def forward(self, model: Classifier, window: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(((model.tower(window)[1] - self.centre) @ self.weight).float() + self.offset, target)


class _EachEpoch(nn.Module):
    """The model's own loss, with a call between epochs."""

    def __init__(self, steps: int, call: Callable[[], None]) -> None:
        super().__init__()
        self.steps, self.call, self.taken = steps, call, 0

    def forward(self, model: Classifier, window: Tensor, target: Tensor) -> Tensor:
        if self.taken % self.steps == 0:
            self.call()
        self.taken += 1
        return model.loss(window, target)


def remember(model: Personal, entries: Windows) -> None:
    model.knowledge.encode(model.tower, torch.from_numpy(entries.take(slice(None))), torch.from_numpy(entries.labels))


def tune_for_vote(model: Personal, lesson: Lesson, budget_s: float) -> bool:
    """Returns whether the budget cut it short. Tuning does not read the knowledge base, so that is encoded last."""
    deadline, k = time.monotonic() + budget_s, model.knowledge.k
    model.knowledge.k = 0
    batches = _Batches(lesson, lesson.seed)
    imitation = _Imitation(model, batches.draw(TOWER.max_steps, max(64, _IMITATED_WINDOWS // model.llm_rows))[0])
    tower_only = {"projector": 0, "llm": 0, "head": 0}
    left_s = 0.7 * (deadline - time.monotonic())
    first = fit(
        model, Job("Tuning the tower", lesson.paced(TOWER), batches, left_s, _CPU, tower_only, objective=imitation)
    )
    batches, left_s = _Batches(lesson, lesson.seed + 1), deadline - time.monotonic()
    stage = lesson.paced(ALIGN).changed({"batch_size": max(8, 32 // model.llm_rows)})
    second = fit(model, Job("Aligning it", stage, batches, left_s, _CPU, {"tower": 0.3, "llm": 0}))
    model.knowledge.k = k
    remember(model, lesson.entries)
    return first.hurried or second.hurried


def tune_in_context(model: Personal, lesson: Lesson, budget_s: float) -> bool:
    """The paper's way: the language-model loss with retrieved examples, which are encoded again after each epoch."""
    job = Job("Tuning through the LLM", IN_CONTEXT, _Batches(lesson, lesson.seed), budget_s, _CPU, {"llm": 0})
    job.objective = _EachEpoch(job.steps_per_epoch, lambda: remember(model, lesson.entries))
    remember(model, lesson.entries)
    hurried = fit(model, job).hurried
    remember(model, lesson.entries)
    return hurried
