"""The knowledge base of a personal model: labelled windows, searched by cosine similarity (section 4 of the paper).

Shapes: B batch, M entries, K neighbours, N sensor tokens, d the tower's width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.config.model import ModelSpec
from stella_cli.data.prepare import Signature
from stella_cli.models.classifier import Classifier, LinearClassifier

_TEMPERATURE = 0.02  # of cosine similarity: a neighbour this much further away counts 1/e as much
_VOTE_SHARE = 0.5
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
        training = tower.training
        tokens, embeddings = map(torch.cat, zip(*map(tower.eval(), windows.split(_BATCH)), strict=True))
        tower.train(training)
        self.keys, self.tokens = F.normalize(embeddings.float()), tokens[:, : self.tokens.shape[1]].float().clone()
        self.labels = F.one_hot(labels, self.labels.shape[1]).float()

    def nearest(self, embedding: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Similarities and entries, [B, K], the nearest first."""
        with torch.autocast(embedding.device.type, enabled=False):
            query = embedding.float()
            length = (query * query).sum(1, keepdim=True).sqrt()
            similarity, entries = (query @ self.keys.T).topk(min(k, len(self.keys)))
            return similarity / length, entries

    @property
    def recorded(self) -> Tensor:
        """[labels]: 1 where some entry has the label."""
        return self.labels.sum(0).clamp(max=1)

    def forward(self, scores: Tensor, embedding: Tensor) -> Tensor:
        """Scores after the neighbours' vote. It only shares out what the model gives to recorded activities, so the
        others keep their probabilities."""
        similarity, entries = self.nearest(embedding, self.k)
        vote = ((similarity / _TEMPERATURE).softmax(1)[:, None] @ self.labels[entries]).squeeze(1)
        odds = scores.float().softmax(1)
        at_stake = odds * (_VOTE_SHARE * self.recorded)
        return (odds - at_stake + vote * at_stake.sum(1, keepdim=True) + _LEAST_PROBABILITY).log()


class Personal(Classifier):
    """Mixed into a family. By default the neighbours vote; with k = 0 it is that family's own model."""

    knowledge: Knowledge

    def __init__(self, spec: ModelSpec, signature: Signature, entries: int, k: int) -> None:
        super().__init__(spec, signature)
        self.calibrates = True
        self.knowledge = Knowledge(entries, k, self.tower.width, len(signature.labels))

    def score(self, tokens: Tensor, embedding: Tensor) -> Tensor:
        scores = super().score(tokens, embedding)
        return self.knowledge(scores, embedding) if self.knowledge.k else scores


class PersonalLinear(Personal, LinearClassifier):
    pass
