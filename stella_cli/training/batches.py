"""Augmented training batches. A batch depends only on the seed and the step, so a resumed run repeats none."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from stella_cli.config.recipe import Augmentation
from stella_cli.data.prepare import Signature
from stella_cli.data.windows import Windows

_EDGE = np.linspace(-0.3, 0.3, 7)  # of a window: the neighbours whose labels share its target


class Batches:
    def __init__(
        self,
        windows: Windows,
        signature: Signature,
        augmentation: Augmentation,
        seed: int,
        turns: Sequence[np.ndarray] = (),
    ) -> None:
        """`turns` holds, for each device, the signs that its axes take in each way of wearing it."""
        self.turns = turns
        self.windows, self.devices, self.augmentation, self.seed = windows, signature.devices, augmentation, seed
        self.label_count = len(signature.labels)
        weights = np.bincount(windows.labels)[windows.labels] ** -float(augmentation.class_balance)
        self._cumulative = np.cumsum(weights / weights.sum())
        _, stretch = np.unique(windows.stretches, return_inverse=True)
        first, last = np.full(stretch.max() + 1, len(windows.samples)), np.zeros(stretch.max() + 1, np.int64)
        np.minimum.at(first, stretch, windows.starts)
        np.maximum.at(last, stretch, windows.starts + windows.length - 1)
        self._first_row, self._last_row = first[stretch], last[stretch]
        # Windows that would cover the same stretches with half overlap.
        covered = np.minimum(np.diff(np.sort(windows.starts)), windows.length).sum() + windows.length
        self.epoch_size = max(1, int(2 * covered / windows.length))

    def draw(self, step: int, size: int) -> tuple[Tensor, ...]:
        """Windows [size, channels, samples] and their targets [size, labels]."""
        random = np.random.default_rng([self.seed, step])
        chosen = np.minimum(np.searchsorted(self._cumulative, random.random(size)), len(self.windows) - 1)
        batch = self._warped(chosen, random)
        if self.augmentation.interference:
            batch = self._disturbed(batch, self.augmentation.interference, random)
        batch, target = self._varied(batch, random), self._targets(chosen)
        return self._mixed(batch, target, random) if self.augmentation.mixing else (batch, target)

    def _targets(self, chosen: np.ndarray) -> Tensor:
        """Where an activity ends is known only roughly, so a window near there is partly of the next."""
        windows, own = self.windows, chosen[:, None]
        wanted = windows.starts[own] + windows.length * _EDGE
        near = np.searchsorted(windows.starts, wanted - windows.length / 20).clip(max=len(windows) - 1)
        found = (np.abs(windows.starts[near] - wanted) <= windows.length / 10) & (
            windows.stretches[near] == windows.stretches[own]
        )
        labels = torch.from_numpy(windows.labels[np.where(found & self.augmentation.soft_edges, near, own)])
        return torch.nn.functional.one_hot(labels, self.label_count).float().mean(1)

    def _disturbed(self, batch: Tensor, most: float, random: np.random.Generator) -> Tensor:
        """Blend in the shape of another window's motion, keeping each channel's level and loudness.

        A model otherwise learns the fine shape of each person's gait, which says nothing about the next person.
        """
        mean = batch.mean(-1, keepdim=True)
        motion = batch - mean
        spread = motion.square().mean(-1, keepdim=True).sqrt()
        other = (motion / spread.clamp(min=1e-12)).roll(1, 0) * spread
        share = torch.from_numpy(random.uniform(0, most, (len(batch), 1, 1))).float()
        return mean + (motion + share * other) / (1 + share**2).sqrt()

    def _varied(self, batch: Tensor, random: np.random.Generator) -> Tensor:
        self._rotate(batch, random)
        mean = batch.mean(-1, keepdim=True)
        motion = batch - mean
        scaling = self.augmentation.scaling
        gain = torch.from_numpy(random.uniform(1 - scaling, 1 + scaling, (len(batch), 1, 1))).float()
        noise = torch.randn(batch.shape, generator=torch.Generator().manual_seed(int(random.integers(2**63))))
        spread = motion.square().mean(-1, keepdim=True).sqrt()
        return mean + gain * motion + noise * (self.augmentation.jitter * spread)

    def _warped(self, chosen: np.ndarray, random: np.random.Generator) -> Tensor:
        """Replay each window faster or slower about its middle, never reading beyond its own stretch."""
        length, warp = self.windows.length, self.augmentation.time_warp
        first, last, half = self._first_row[chosen], self._last_row[chosen], (length - 1) / 2
        speed = np.minimum(random.uniform(1 - warp, 1 + warp, len(chosen)), (last - first) / max(length - 1, 1))
        start = np.clip(self.windows.starts[chosen] + half * (1 - speed), first, last - 2 * half * speed)
        position = np.clip(start[:, None] + speed[:, None] * np.arange(length), first[:, None], last[:, None])
        before = position.astype(np.int64)
        earlier, later = (
            torch.from_numpy(self.windows.samples.take(rows, axis=0))
            for rows in (before, np.minimum(before + 1, last[:, None]))
        )
        between = torch.from_numpy((position - before).astype(np.float32))
        return earlier.lerp_(later, between[..., None]).transpose(1, 2).contiguous()

    def _rotate(self, batch: Tensor, random: np.random.Generator) -> None:
        """Turn each device's vectors together, as if it were worn at another angle. Other channels are left alone."""
        for device, turns in zip_longest(self.devices, self.turns, fillvalue=()):
            axis = random.standard_normal((len(batch), 3))
            angle = random.uniform(0, self.augmentation.rotation_degrees, (len(batch), 1))
            turn = Rotation.from_rotvec(angle * axis / np.linalg.norm(axis, axis=1, keepdims=True), degrees=True)
            matrix = torch.from_numpy(turn.as_matrix()).float()
            if len(turns) > 1:
                matrix *= torch.from_numpy(random.choice(turns, (len(batch), 1)))
            for axes in device:
                batch[:, list(axes)] = matrix @ batch[:, list(axes)]

    def _mixed(self, batch: Tensor, target: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """End some windows with a piece of their neighbour, as happens when an activity changes."""
        mixed = random.random(len(batch)) < self.augmentation.mixing
        share = torch.from_numpy(random.uniform(0, 0.5, len(batch)) * mixed).float()[:, None]
        borrowed = torch.linspace(1, 0, batch.shape[-1] + 1)[:-1] <= share
        return torch.where(borrowed[:, None], batch.roll(1, 0), batch), target.lerp(target.roll(1, 0), share)
