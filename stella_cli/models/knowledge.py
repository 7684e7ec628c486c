"""The knowledge base of a personal model: labelled windows, searched by cosine similarity (section 4 of the paper).

Shapes: B batch, M entries, K neighbours, C channels, N sensor tokens, d the tower's width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.config.model import ModelSpec
from stella_cli.data.prepare import Signature
from stella_cli.models.classifier import Classifier, LinearClassifier, Prediction
from stella_cli.models.conditioning import Conditioning

_TEMPERATURE = 0.02  # a neighbour that is this much less similar counts 1/e as much
_TRAIT_WEIGHT = 0.4
_VOTE_SHARE = 0.7
_LEAST_SPREAD = 1e-3  # in the training data's deviations
_LEAST_PROBABILITY = 1e-12
_BATCH = 128


class Knowledge(nn.Module):
    """It is a constant of the exported graph, so a caller in any language gets retrieval with no code."""

    keys: Tensor  # [M, d], of length 1
    labels: Tensor  # [M, labels], one-hot
    tokens: Tensor  # [M, N, d]; N is 0 unless the LLM reads the entries

    def __init__(self, entries: int, k: int, width: int, label_count: int, tokens: int = 0) -> None:
        super().__init__()
        self.k = k
        self.register_buffer("keys", torch.zeros(entries, width))
        self.register_buffer("labels", torch.zeros(entries, label_count))
        self.register_buffer("tokens", torch.zeros(entries, tokens, width))

    @torch.no_grad()
    def encode(self, tower: nn.Module, windows: Tensor, labels: Tensor) -> None:
        """Replace every entry with what the tower now makes of these windows."""
        modes = {module: module.training for module in tower.modules()}
        tokens, embeddings = map(torch.cat, zip(*map(tower.eval(), windows.split(_BATCH)), strict=True))
        for module, training in modes.items():  # one by one, since batch norms stay frozen while the rest trains
            module.training = training
        self.keys, self.tokens = F.normalize(embeddings.float()), tokens[:, : self.tokens.shape[1]].float().clone()
        self.labels = F.one_hot(labels, self.labels.shape[1]).float()

    def similarity(self, embedding: Tensor, window: Tensor | None) -> Tensor:
        """[B, M]."""
        return (embedding / (embedding * embedding).sum(1, keepdim=True).sqrt()) @ self.keys.T

    def nearest(self, k: int, embedding: Tensor, window: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Similarities and entries, [B, K], the nearest first."""
        with torch.autocast(embedding.device.type, enabled=False):
            return self.similarity(embedding.float(), window).topk(min(k, len(self.keys)))

    @property
    def recorded(self) -> Tensor:
        """[labels]: 1 where some entry has the label."""
        return self.labels.sum(0).clamp(max=1)


class Vote(Knowledge):
    """Neighbours that vote. Beside the embedding they are matched on each channel's level and loudness: the tower is
    trained to ignore much of these, since they differ between people, yet they tell one wearer's activities apart."""

    traits: Tensor  # [M, 2C], in units of `spread`
    spread: Tensor  # [2C]: how much each trait usually varies within an activity

    def __init__(self, entries: int, k: int, width: int, signature: Signature) -> None:
        super().__init__(entries, k, width, len(signature.labels))
        self.standardise = Conditioning(signature, derive=False)
        self.register_buffer("traits", torch.zeros(entries, 2 * len(signature.channels)))
        self.register_buffer("spread", torch.ones(2 * len(signature.channels)))

    def encode(self, tower: nn.Module, windows: Tensor, labels: Tensor) -> None:
        super().encode(tower, windows, labels)
        traits = self._traits(windows)
        within = torch.stack([traits[labels == label].std(0, correction=0) for label in labels.unique()])
        self.spread = within.quantile(0.5, 0).clamp(min=_LEAST_SPREAD)
        self.traits = traits / self.spread

    def _traits(self, window: Tensor) -> Tensor:
        signal = self.standardise(window)
        level = signal.mean(2, keepdim=True)
        motion = signal - level
        return torch.cat([level.squeeze(2), 0.5 * ((motion * motion).mean(2) + _LEAST_SPREAD**2).log()], 1)

    def similarity(self, embedding: Tensor, window: Tensor | None) -> Tensor:
        assert window is not None
        apart = (self._traits(window) / self.spread)[:, None] - self.traits
        return super().similarity(embedding, window) - _TRAIT_WEIGHT * ((apart * apart).mean(2) + _LEAST_SPREAD).log()

    def forward(self, scores: Tensor, embedding: Tensor, window: Tensor) -> Tensor:
        """Scores after the vote. It only shares out what the model gives to recorded activities, so the others keep
        their probabilities."""
        similarity, entries = self.nearest(self.k, embedding, window)
        vote = ((similarity / _TEMPERATURE).softmax(1)[:, None] @ self.labels[entries]).squeeze(1)
        odds = scores.float().softmax(1)
        at_stake = odds * (_VOTE_SHARE * self.recorded)
        return (odds - at_stake + vote * at_stake.sum(1, keepdim=True) + _LEAST_PROBABILITY).log()


class Personal(Classifier):
    knowledge: Knowledge


class Voting(Personal):
    """Mixed into a family. With k = 0 it is that family's own model."""

    def __init__(self, spec: ModelSpec, signature: Signature, entries: int, k: int) -> None:
        super().__init__(spec, signature)
        self.calibrates = True
        self.knowledge = Vote(entries, k, self.tower.width, signature)

    def forward(self, window: Tensor) -> Prediction:
        tokens, embedding = self.tower(window)
        scores = self.score(tokens, embedding).float() + self.label_offsets
        scores = self.knowledge(scores, embedding, window) if self.knowledge.k else scores
        return Prediction(scores * self.sharpness, embedding)


class VotingLinear(Voting, LinearClassifier):
    pass
