"""Three Transformers that differ in what a token is: a channel's patch, a patch of all channels, or a whole channel."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.models.layers import AttentionBlock, resample_steps

PATCH = 16
POOLED_STEPS = 64
_LAYERS = 3


class Encoder(nn.Module):
    """Transformer blocks over a fixed number of positions, each with a learned embedding."""

    def __init__(self, positions: int, width: int, dropout: float) -> None:
        super().__init__()
        self.position = nn.Parameter(0.02 * torch.randn(positions, width))
        self.blocks = nn.Sequential(*(AttentionBlock(width, dropout) for _ in range(_LAYERS)))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(x + self.position)


def patch_count(samples: int) -> int:
    return -(-samples // PATCH)


def patches(signal: Tensor) -> Tensor:
    """[B, C, T] to [B, C, patches, PATCH], with zeros before the start to fill the first patch."""
    return F.pad(signal, (-signal.shape[-1] % PATCH, 0)).unflatten(-1, (-1, PATCH))


class PatchTst(nn.Module):
    """Nie et al. 2022: every channel goes through the same encoder on its own, and they meet only at the end."""

    def __init__(self, width: int, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.width, self.channels = width, channels
        self.embed = nn.Linear(PATCH, width)
        self.encoder = Encoder(patch_count(samples), width, dropout)
        self.merge = nn.Linear(channels * width, width)

    def forward(self, signal: Tensor, tokens: int) -> Tensor:
        encoded = self.encoder(self.embed(patches(signal)).flatten(0, 1)).unflatten(0, (-1, self.channels))
        return self.merge(resample_steps(encoded, tokens).transpose(1, 2).flatten(2))


class ChronosStyle(nn.Module):
    """Ansari et al. 2024's mean scaling before a patch Transformer. The scale itself is embedded, not lost."""

    def __init__(self, width: int, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        self.embed = nn.Linear(channels * PATCH, width)
        self.embed_scale = nn.Linear(channels, width)
        self.encoder = Encoder(patch_count(samples), width, dropout)

    def forward(self, signal: Tensor, tokens: int) -> Tensor:
        scale = signal.abs().mean(-1, keepdim=True) + 1e-3
        x = self.embed(patches(signal / scale).transpose(1, 2).flatten(2)) + self.embed_scale(scale.log().mT)
        return resample_steps(self.encoder(x), tokens)


class ITransformer(nn.Module):
    """Liu et al. 2024: a channel's whole series is one token, so attention runs across channels."""

    def __init__(self, width: int, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        self.embed = nn.Linear(POOLED_STEPS, width)
        self.encoder = Encoder(channels, width, dropout)

    def forward(self, signal: Tensor, tokens: int) -> Tensor:
        return resample_steps(self.encoder(self.embed(resample_steps(signal.mT, POOLED_STEPS).mT)), tokens)
