"""HiT-HAR's batches and loss (section 4.5), for the common training loop."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.config.recipe import Augmentation, SequenceAugmentation, SequenceStage
from stella_cli.data.prepare import Signature
from stella_cli.data.windows import Windows
from stella_cli.models.backbone_source import NO_OUTSIDE_CODE, locate_backbone
from stella_cli.models.sequence.classifier import SequenceClassifier
from stella_cli.models.sequence.hit_har import WIDTH
from stella_cli.training.batches import Batches

_CAUSAL_CUTS = 4  # points in each sequence at which the deployed step is also trained
_MASKED_SHARE = 0.1  # of a window, at most, for temporal masking
_ALIGNMENT_WEIGHT, _ALIGNMENT_TEMPERATURE = 0.3, 0.07
_CENTRING_WINDOWS = 16


class SequenceBatches(Batches):
    """Runs of consecutive windows from one stretch, labelled or not. A short run is padded at its start."""

    def __init__(
        self,
        windows: Windows,
        signature: Signature,
        augmentation: SequenceAugmentation,
        seed: int,
        length: int,
        stride: int,
        turns: Sequence[np.ndarray] = (),
    ) -> None:
        super().__init__(windows, signature, Augmentation(**augmentation.model_dump()), seed, turns)
        assert windows.context is not None
        self.length, self.context = length, windows.context
        self.epoch_size = max(1, self.epoch_size // 2 // stride)

    def draw(self, step: int, size: int) -> tuple[Tensor, ...]:
        """Windows [B, S, C, T], targets [B, S, labels], their weights (0 where unlabelled), which windows exist,
        windows from all over the same stretch for its mean [B, n, C, T], and the scenario [B]."""
        random, windows, rows = np.random.default_rng([self.seed, step]), self.windows, self.windows.length
        anchors = random.integers(len(windows), size=size)
        first, end = self.context.first[anchors, None], self.context.end[anchors, None]
        anchor = windows.starts[anchors, None]
        before, after = (anchor - first) // rows, (end - anchor) // rows - 1
        fewest_after = np.minimum(after, np.maximum(0, self.length - 1 - before))
        last = anchor + rows * random.integers(fewest_after, np.minimum(after, self.length - 1) + 1)
        starts = last - rows * np.arange(self.length)[::-1]
        present = starts >= first
        spread = first + (end - rows - first) * np.linspace(0, 1, _CENTRING_WINDOWS)
        wanted = np.concatenate([np.maximum(starts, first), spread.astype(np.int64)], 1)
        raw = torch.from_numpy(windows.at(wanted.ravel())).unflatten(0, wanted.shape)
        # One long window, so that the whole run is turned and scaled alike.
        augmented = self._varied(raw.transpose(1, 2).flatten(2), random).unflatten(2, (-1, rows)).transpose(1, 2)
        sequence, whole = augmented[:, : self.length], augmented[:, self.length :]
        gap = np.arange(rows) - random.integers(rows, size=(size, self.length, 1, 1))
        masked = torch.from_numpy(
            (gap >= 0) & (gap < random.uniform(0, _MASKED_SHARE * rows, (size, self.length, 1, 1)))
        )
        sequence = torch.where(masked, sequence.mean(-1, keepdim=True), sequence)

        # A window takes the label of the training window that starts nearest to it, if that is within a tenth of one.
        nearest = np.minimum(np.searchsorted(windows.starts, starts - rows // 20), len(windows) - 1)
        labelled = present & (np.abs(windows.starts[nearest] - starts) <= rows // 10)
        return (
            sequence,
            F.one_hot(torch.from_numpy(windows.labels[nearest]), self.label_count).float(),
            torch.from_numpy(self.context.confidence[nearest] * labelled).float(),
            torch.from_numpy(present),
            whole,
            torch.from_numpy(self.context.scenario[anchors]),
        )


def inverse_frequencies(labels: np.ndarray, count: int) -> Tensor:
    seen = np.bincount(labels[labels >= 0], minlength=count)
    return torch.from_numpy(seen.sum() / count / np.maximum(seen, 1)).float()


def focal_loss(scores: Tensor, target: Tensor, weights: Tensor, gamma: float) -> Tensor:
    """The weighted mean of cross-entropy, turned down for what is already got right."""
    log_probability = scores.log_softmax(-1)
    missed = 1 - log_probability.gather(-1, target.argmax(-1, keepdim=True)).squeeze(-1).exp()
    losses = missed.clamp(min=1e-6) ** gamma * -(target * log_probability).sum(-1)
    return (weights * losses).sum() / weights.sum().clamp(min=1e-6)


class SequenceObjective(nn.Module):
    """Eq. 4. The action loss is the mean of the offline model's and the deployed step's.

    With `trains_encoder` false, the encoder stays as the first stage left it.
    """

    action_weights: Tensor
    scenario_weights: Tensor
    label_directions: Tensor | None

    def __init__(self, stage: SequenceStage, train: Windows, signature: Signature, trains_encoder: bool) -> None:
        super().__init__()
        assert train.context is not None
        self.stage, self.trains_encoder = stage, trains_encoder
        self.register_buffer("action_weights", inverse_frequencies(train.labels, len(signature.labels)))
        self.register_buffer(
            "scenario_weights", inverse_frequencies(train.context.scenario, len(train.context.scenarios) or 1)
        )
        self.register_buffer(
            "label_directions", label_directions(stage.label_encoder, signature.labels) if stage.label_encoder else None
        )

    def forward(
        self,
        model: SequenceClassifier,
        windows: Tensor,
        target: Tensor,
        weights: Tensor,
        present: Tensor,
        whole: Tensor,
        scenario: Tensor,
    ) -> Tensor:
        stage, length = self.stage, model.length
        weights = weights * self.action_weights[target.argmax(-1)]
        with torch.set_grad_enabled(self.trains_encoder and torch.is_grad_enabled()):
            embeddings = model.embed(windows, present, _centres(model, windows, present, whole))
        if windows.shape[1] < length:  # the first stage: one window, with no context
            actions, scenarios = model.alone(embeddings[:, 0])
            loss = focal_loss(actions, target[:, 0], weights[:, 0], stage.focal_gamma)
            return self._with_scenario(loss, scenarios, scenario)
        actions, scenarios, in_context = model.offline(embeddings, present)

        # The sequence as the deployed step would hold it when the window at each cut has just arrived.
        cuts = torch.multinomial((weights > 0) + 1e-6 * present + 1e-12, min(_CAUSAL_CUTS, length))
        rows = torch.arange(len(cuts), device=cuts.device)[:, None]
        held = cuts[..., None] + torch.arange(1 - length, 1, device=cuts.device)
        exists = present[rows[..., None], held.clamp(min=0)] & (held >= 0)
        remembered = embeddings[rows[..., None], held.clamp(min=0)] * exists[..., None]
        causal = model.offline(remembered.flatten(0, 1), exists.flatten(0, 1))[0][:, -1].unflatten(0, cuts.shape)

        loss = focal_loss(actions, target, weights, stage.focal_gamma) / 2
        loss = loss + focal_loss(causal, target[rows, cuts], weights[rows, cuts], stage.focal_gamma) / 2
        if self.label_directions is not None:
            likeness = F.normalize(in_context.float(), dim=-1) @ self.label_directions.T / _ALIGNMENT_TEMPERATURE
            loss = loss + _ALIGNMENT_WEIGHT * focal_loss(likeness.float(), target, weights, 0)
        return self._with_scenario(loss, scenarios, scenario)

    def _with_scenario(self, loss: Tensor, scenarios: Tensor | None, scenario: Tensor) -> Tensor:
        if scenarios is None:
            return loss
        stage = self.stage
        known = F.one_hot(scenario.clamp(min=0), scenarios.shape[1]).float()
        smoothed = known * (1 - stage.label_smoothing) + stage.label_smoothing / known.shape[1]
        of_scenario = focal_loss(
            scenarios, smoothed, (scenario >= 0) * self.scenario_weights[scenario], stage.focal_gamma
        )
        return stage.beta * of_scenario + (1 - stage.beta) * loss


def _centres(model: SequenceClassifier, windows: Tensor, present: Tensor, whole: Tensor) -> Tensor:
    """Half of a batch is centred as offline, on its recording's mean, and half as deployed, on the mean so far."""

    def means(raw: Tensor) -> Tensor:
        return model.tower.conditioning(raw.flatten(0, 1)).mean(-1).unflatten(0, raw.shape[:2])

    exists = present.unsqueeze(-1).float()
    so_far = (means(windows) * exists).cumsum(1) / exists.cumsum(1).clamp(min=1)
    offline = torch.rand(len(windows), 1, 1, device=windows.device) < 0.5
    return torch.where(offline, means(whole).mean(1, keepdim=True), so_far)


@torch.no_grad()
def label_directions(encoder: str, labels: tuple[str, ...]) -> Tensor:
    """Unit vectors [labels, WIDTH] at the angles that a sentence encoder puts between the names (section 5.3)."""
    from transformers import AutoModel, AutoTokenizer

    folder = locate_backbone(encoder, None).folder
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    model = AutoModel.from_pretrained(folder, **NO_OUTSIDE_CODE).eval()
    texts = torch.cat([model(**tokenizer(label, return_tensors="pt"))[0].mean(1) for label in labels])
    axes, lengths, _ = torch.linalg.svd(F.normalize(texts, dim=-1), full_matrices=False)
    return F.normalize(F.pad((axes * lengths)[:, :WIDTH], (0, max(0, WIDTH - len(lengths)))), dim=-1)
