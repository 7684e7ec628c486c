"""Layers that sensor tokenizers share.

A sequence is held as [B, 1, T, d]: pointwise convolutions are then matrix products, which quantize, and convolutions
over time are 2-D, which every runtime accelerates.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.config.model import HEADS

HIDDEN = -1e4  # added to what attention or a softmax must not see; finite, and within fp16's range
EXPANSION = 4  # inferred from the paper's parameter counts


class Conv(nn.Conv2d):
    """On a CPU it stays in float32 where oneDNN's bfloat16 kernels fail us: depthwise ones are slow, and with fewer
    steps than the stride the weights' gradient is wrong."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu") and (self.groups > 1 or x.shape[-1] < self.stride[-1]):
            with torch.autocast("cpu", enabled=False):
                return super().forward(x.float())
        return super().forward(x)


class TimeConv(Conv):
    """A convolution over time that leaves ceil(T / stride) steps; depthwise unless `out_width` is given."""

    def __init__(self, width: int, kernel: int, stride: int = 1, out_width: int | None = None) -> None:
        groups = width if out_width is None else 1
        super().__init__(width, out_width or width, (1, kernel), (1, stride), (0, kernel // 2), groups=groups)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class NormedConv(nn.Sequential):
    """A dense convolution over time with batch normalisation, which export folds into it."""

    def __init__(self, width: int, out_width: int, kernel: int, stride: int = 1) -> None:
        convolution = Conv(width, out_width, (1, kernel), (1, stride), (0, kernel // 2), bias=False)
        super().__init__(convolution, nn.BatchNorm2d(out_width))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class GroupNorm(nn.Module):
    """Group normalisation with one group. The paper leaves the count open, and one is a single ONNX operator."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        shape = x.shape[-2:]
        return F.layer_norm(x, shape, self.weight.expand(shape), self.bias.expand(shape))


class AttentionBlock(nn.Module):
    """A pre-norm Transformer block (Eq. 5 and 6)."""

    def __init__(self, width: int, dropout: float, heads: int = HEADS) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        hidden = EXPANSION * width
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width), nn.Dropout(dropout)
        )

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        steps, width = x.shape[-2:]
        query, key, value = (
            part.reshape(-1, steps, self.heads, width // self.heads).transpose(1, 2)
            for part in self.qkv(self.norm(x)).chunk(3, -1)
        )
        logits = query @ key.transpose(-1, -2) * (width // self.heads) ** -0.5
        weights = (logits if mask is None else logits + mask).softmax(-1)
        x = x + self.out((weights @ value).transpose(1, 2).reshape(x.shape))
        return x + self.mlp(x)


def resample_steps(x: Tensor, count: int) -> Tensor:
    """Resample time to `count` steps: linear interpolation up, averaging down, which skips no step."""
    steps = x.shape[-2]
    position = (torch.arange(count, device=x.device)[:, None] + 0.5) * steps / count
    index = torch.arange(steps, device=x.device)
    if count >= steps:
        weights = (1 - ((position - 0.5).clamp(0, steps - 1) - index).abs()).clamp(min=0)
    else:
        half = steps / count / 2
        weights = (torch.minimum(position + half, index + 1.0) - torch.maximum(position - half, index + 0.0)).clamp(
            min=0
        )
    return (weights / weights.sum(1, keepdim=True)).to(x.dtype) @ x
