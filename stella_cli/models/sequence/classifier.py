"""A classifier over a sequence of windows, in three forms that share their weights.

`offline` is the paper's: it sees the whole recording's mean, and windows on both sides. `forward` is the deployed step:
it encodes one new window and remembers the last S - 1. Training serves both.
Shapes: B batch, S windows, C channels, T samples, d embedding width.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.config.model import ModelSpec
from stella_cli.data.prepare import Signature
from stella_cli.models.classifier import Classifier
from stella_cli.models.conditioning import Conditioning
from stella_cli.models.sequence import baselines, hit_har
from stella_cli.models.sequence.hit_har import WIDTH

_PARTS: dict[str, tuple[Any, Any]] = {
    "hit-har": (hit_har.WindowEncoder, hit_har.AggregationTransformer),
    "imu2clip": (baselines.Imu2ClipEncoder, baselines.GruAggregator),
    "cnn-lstm-gru": (partial(baselines.CnnEncoder, lstm=True), baselines.GruAggregator),
    "cnn-mlp": (baselines.CnnEncoder, baselines.MlpAggregator),
    "mlp-mlp": (baselines.MlpEncoder, baselines.MlpAggregator),
}
_ENCODER_DROPOUT, _AGGREGATOR_DROPOUT = 0.3, 0.2  # the paper's Table 3


class Step(NamedTuple):
    scores: Tensor
    embedding: Tensor
    next_state: Tensor


class StepWithScenario(NamedTuple):
    scores: Tensor
    embedding: Tensor
    next_state: Tensor
    scenario_scores: Tensor


class SequenceTower(nn.Module):
    def __init__(self, spec: ModelSpec, signature: Signature) -> None:
        super().__init__()
        derive = spec.context.derived_channels
        encoder, aggregator = _PARTS[spec.family]
        self.conditioning = Conditioning(signature, derive, norms=not derive)
        self.encoder = encoder(self.conditioning.channels, signature.window_samples, _ENCODER_DROPOUT)
        self.context = aggregator(spec.context.windows, spec.context.layers, _AGGREGATOR_DROPOUT)


class GatedHead(nn.Module):
    """Eq. 1 to 3: a learned gate blends a window's own evidence with its context's. Baselines use the context alone."""

    def __init__(self, labels: int, scenarios: int, gated: bool) -> None:
        super().__init__()
        self.contextual = nn.Linear(WIDTH, labels)
        self.local = nn.Linear(WIDTH, labels) if gated else None
        if gated:
            self.gate = nn.Sequential(nn.Linear(2 * WIDTH, 64), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid())
        self.scenario = nn.Linear(WIDTH, scenarios) if scenarios else None

    def forward(self, own: Tensor, in_context: Tensor) -> Tensor:
        if self.local is None:
            return self.contextual(in_context)
        gate = self.gate(torch.cat([own, in_context], -1))
        return (1 - gate) * self.local(own) + gate * self.contextual(in_context)


class SequenceClassifier(Classifier):
    def __init__(self, spec: ModelSpec, signature: Signature) -> None:
        super().__init__(spec, signature, SequenceTower(spec, signature))
        self.length, self.centring = spec.context.windows, spec.context.centring
        self.head = GatedHead(len(signature.labels), len(spec.context.scenarios), gated=spec.family == "hit-har")
        # A remembered window is its embedding, its channels' means, and a 1 that tells it from an empty slot.
        self._columns = [WIDTH, self.tower.conditioning.channels, 1]
        self.state_shape = (self.length - 1, sum(self._columns))
        self.outputs = (StepWithScenario if self.head.scenario else Step)._fields

    def forward(self, window: Tensor, state: Tensor | None = None) -> Any:
        if state is None:
            state = window.new_zeros(window.shape[0], *self.state_shape)
        signal = self.tower.conditioning(window)
        mean = signal.mean(-1)
        if self.centring:  # on the remembered windows and this one, since the whole recording's mean is not yet known
            _, sums, count = state.sum(1).split(self._columns, -1)
            signal = signal - ((sums + mean) / (count + 1)).unsqueeze(-1)
        embedding = self.tower.encoder(signal)
        memory = torch.cat([state, F.pad(torch.cat([embedding, mean], -1), (0, 1), value=1.0).unsqueeze(1)], 1)
        embeddings, _, present = memory.split(self._columns, -1)
        summary, in_context = self.tower.context(embeddings, present)
        step = Step(self.head(embedding, in_context[:, -1]) * self.sharpness, embedding, memory[:, 1:])
        return StepWithScenario(*step, self.head.scenario(summary)) if self.head.scenario else step

    def embed(self, windows: Tensor, present: Tensor, centres: Tensor | None) -> Tensor:
        """Raw windows [B, S, C, T] to [B, S, d], with zeros where `present` [B, S] is false.

        `centres` holds conditioned channel means, [B, S or 1, channels].
        """
        signal = self.tower.conditioning(windows[present])
        if self.centring and centres is not None:
            signal = signal - centres.expand(-1, present.shape[1], -1)[present].unsqueeze(-1)
        encoded = self.tower.encoder(signal).float()
        return encoded.new_zeros(*present.shape, WIDTH).index_put((present,), encoded)

    def alone(self, embedding: Tensor) -> tuple[Tensor, Tensor | None]:
        """Action and scenario scores from one window's embedding [B, d], for training the encoder by itself."""
        scenario = self.head.scenario(embedding).float() if self.head.scenario else None
        return (self.head.local or self.head.contextual)(embedding).float(), scenario

    def offline(self, embeddings: Tensor, present: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """Action scores [B, S, labels], scenario scores [B, scenarios], and each window in context [B, S, d]."""
        summary, in_context = self.tower.context(embeddings, present.unsqueeze(-1).float())
        scenario = self.head.scenario(summary).float() if self.head.scenario else None
        return self.head(embeddings, in_context).float(), scenario, in_context
