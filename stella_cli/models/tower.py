"""The STELLA-Tower (section 3.2 of the paper). Shapes: B batch, C channels, T steps, N tokens, d width."""

from functools import partial

import torch
from torch import Tensor, nn

from stella_cli.config.model import TowerSpec
from stella_cli.models.layers import EXPANSION, AttentionBlock, GroupNorm, TimeConv, resample_steps

_STEPS_AFTER_STEM = 50


def separable(width: int, out_width: int, kernel: int, stride: int) -> nn.Module:
    """The paper's stem (Eq. 1) and patch embedding (Eq. 2)."""
    return nn.Sequential(TimeConv(width, kernel, stride), nn.Linear(width, out_width), GroupNorm(out_width))


class RepMixer(nn.Module):
    """Eq. 3 and 4."""

    def __init__(self, width: int, dropout: float, kernel: int) -> None:
        super().__init__()
        hidden = EXPANSION * width
        self.mix = nn.Sequential(GroupNorm(width), TimeConv(width, kernel))
        self.ffn = nn.Sequential(
            GroupNorm(width),
            nn.Linear(width, hidden),
            TimeConv(hidden, kernel),
            nn.GELU(),
            nn.Linear(hidden, width),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mix(x)
        return x + self.ffn(x)


class PoolToN(nn.Module):
    """Eq. 7."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.smooth = nn.Sequential(TimeConv(width, kernel), GroupNorm(width))

    def forward(self, x: Tensor, tokens: int) -> Tensor:
        return resample_steps(self.smooth(x), tokens)


class Tower(nn.Module):
    """[B, C, T] to [B, N, d], before Eq. 8's LayerNorm. No weight depends on N, so token counts can share training."""

    def __init__(self, spec: TowerSpec, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        first, _, self.width = spec.widths
        stride = spec.stem_stride or max(1, round(samples / _STEPS_AFTER_STEM))
        if spec.stem == "separable":
            stem = separable(channels, first, spec.kernel, stride)
        else:
            stem = nn.Sequential(TimeConv(channels, 2 * max(stride, 2) + 1, stride, first), GroupNorm(first))
        self.stem = nn.Sequential(stem, nn.GELU())
        block = partial(RepMixer, kernel=spec.kernel) if spec.mixer == "repmixer" else AttentionBlock
        self.stages = nn.ModuleList(
            nn.Sequential(separable(before, width, spec.kernel, stride), *(block(width, dropout) for _ in range(depth)))
            for before, width, depth, stride in zip(
                (first, *spec.widths[:2]), spec.widths, spec.depths, spec.strides, strict=True
            )
        )
        self.attention = nn.Sequential(*(AttentionBlock(self.width, dropout) for _ in range(spec.attention_blocks)))
        widths = {"H2": spec.widths[1], "H3": self.width, "H4": self.width}
        self.pools = nn.ModuleDict({scale: PoolToN(widths[scale], spec.kernel) for scale in spec.scales})
        self.fusion = nn.Linear(sum(widths[scale] for scale in spec.scales), self.width)

    def forward(self, signal: Tensor, tokens: int) -> Tensor:
        h2 = self.stages[1](self.stages[0](self.stem(signal.unsqueeze(2).permute(0, 2, 3, 1))))
        h3 = self.stages[2](h2)
        levels = {"H2": h2, "H3": h3, "H4": self.attention(h3)}
        pooled = [pool(levels[scale], tokens) for scale, pool in self.pools.items()]
        return self.fusion(torch.cat(pooled, -1)).squeeze(1)
