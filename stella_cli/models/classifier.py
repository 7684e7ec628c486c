"""The interface that every model meets, the sensor encoder, and the linear-head model (the paper's ablation G)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.config.model import ModelSpec
from stella_cli.data.prepare import Signature
from stella_cli.models.conditioning import Conditioning
from stella_cli.models.tokenizers import mixers, timesnet, transformers
from stella_cli.models.tower import Tower

_OTHER_TOKENIZERS: dict[str, Any] = {
    "patchtst": transformers.PatchTst,
    "chronos": transformers.ChronosStyle,
    "timesnet": timesnet.TimesNet,
    "itransformer": transformers.ITransformer,
    "tsmixer": mixers.TsMixer,
    "timemixer": mixers.TimeMixer,
}


class Prediction(NamedTuple):
    scores: Tensor  # [batch, labels]; their softmax is the confidence
    embedding: Tensor  # [batch, width]


class SensorEncoder(nn.Module):
    """A raw window [B, C, T] to sensor tokens [B, N, d] and their pooled embedding [B, d]."""

    def __init__(self, spec: ModelSpec, signature: Signature) -> None:
        super().__init__()
        self.tokens = spec.token_count
        self.conditioning = Conditioning(signature, spec.derived_channels)
        shape = (self.conditioning.channels, signature.window_samples, spec.dropout)
        if spec.tokenizer == "tower":
            self.tokenizer = Tower(spec.tower, *shape)
        else:
            self.tokenizer = _OTHER_TOKENIZERS[spec.tokenizer](spec.tokenizer_width, *shape)
        self.width = self.tokenizer.width
        self.norm = nn.LayerNorm(self.width)

    def forward(self, window: Tensor) -> tuple[Tensor, Tensor]:
        fused = self.tokenizer(self.conditioning(window), self.tokens).float()
        tokens = self.norm(fused)
        return tokens, tokens.squeeze(1) if self.tokens == 1 else self.norm(fused.mean(1))


class Classifier(nn.Module):
    """Maps raw windows to a `Prediction`.

    Its parts are attributes named `tower`, `projector`, `llm` and `head`. Learning rates, quantization schemes and
    the profile's shares all go by those names.
    """

    sharpness: Tensor
    label_offsets: Tensor
    calibrates = True
    llm_rows = 1
    outputs: tuple[str, ...] = Prediction._fields
    state_shape: tuple[int, ...] = ()  # of a model with memory, whose `forward` also takes `state`

    def __init__(self, spec: ModelSpec, signature: Signature, tower: Any = None) -> None:
        super().__init__()
        self.tower: Any = tower or SensorEncoder(spec, signature)
        self.register_buffer("sharpness", torch.ones(()))  # scales scores so that confidence matches accuracy
        self.register_buffer("label_offsets", torch.zeros(len(signature.labels)))  # lift labels that new people miss

    def score(self, tokens: Tensor, embedding: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, window: Tensor) -> Prediction:
        tokens, embedding = self.tower(window)
        return Prediction((self.score(tokens, embedding).float() + self.label_offsets) * self.sharpness, embedding)

    def loss(self, window: Tensor, target: Tensor) -> Tensor:
        """`target` is a distribution over labels, [batch, labels]."""
        return F.cross_entropy(self(window).scores, target)

    def learned_state(self) -> dict[str, Tensor]:
        """What a run stores: everything but the frozen LLM."""
        frozen = {name for name, weight in self.named_parameters(remove_duplicate=False) if not weight.requires_grad}
        return {name: value for name, value in self.state_dict().items() if name not in frozen}

    def parameter_counts(self) -> dict[str, int]:
        # A head's frozen rows repeat the LLM's own table.
        weights = [w for name, w in self.named_parameters() if w.requires_grad or not name.startswith("head.")]
        return {
            "trainable": sum(w.numel() for w in weights if w.requires_grad),
            "total": sum(map(torch.numel, weights)),
        }


class LinearClassifier(Classifier):
    def __init__(self, spec: ModelSpec, signature: Signature) -> None:
        super().__init__(spec, signature)
        self.head = nn.Sequential(nn.Dropout(spec.dropout), nn.Linear(self.tower.width, len(signature.labels)))

    def score(self, tokens: Tensor, embedding: Tensor) -> Tensor:
        return self.head(embedding)
