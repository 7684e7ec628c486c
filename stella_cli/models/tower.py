"""The STELLA-Tower (section 3.2 of the paper). Shapes: B batch, C channels, T steps, N tokens, d width."""

from functools import partial

import torch
from torch import Tensor, nn

from stella_cli.config.model import TowerSpec
from stella_cli.models.layers import EXPANSION, AttentionBlock, GroupNorm, NormedConv, TimeConv, resample_steps

_STEPS_AFTER_STEM = 50


def separable(width: int, out_width: int, kernel: int, stride: int) -> nn.Module:
    """The paper's stem (Eq. 1) and patch embedding (Eq. 2)."""
    return nn.Sequential(TimeConv(width, kernel, stride), nn.Linear(width, out_width), GroupNorm(out_width))


def dense(width: int, out_width: int, kernel: int, stride: int) -> nn.Module:
    """In place of `separable`. Its kernel is widened, if need be, to cover the steps on both sides."""
    return nn.Sequential(NormedConv(width, out_width, max(kernel, 2 * stride + 1), stride), nn.ReLU())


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


class Residual(nn.Module):
    """Two dense convolutions. It trains faster than a RepMixer, and did better on people that it had not seen."""

    def __init__(self, width: int, dropout: float, kernel: int) -> None:
        super().__init__()
        self.first, self.second = NormedConv(width, width, kernel), NormedConv(width, width, kernel)
        nn.init.zeros_(self.second.get_parameter("1.weight"))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x).relu())).relu()


class PoolToN(nn.Module):
    """Eq. 7."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.smooth = nn.Sequential(TimeConv(width, kernel), GroupNorm(width))

    def forward(self, x: Tensor, tokens: int) -> Tensor:
        return resample_steps(self.smooth(x), tokens)


class Tower(nn.Module):
    """[B, C, T] to [B, N, d], before Eq. 8's LayerNorm. No weight depends on N, so token counts can share training."""

    positions: Tensor

    def __init__(self, spec: TowerSpec, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        first, _, self.width = spec.widths
        stride = spec.stem_stride or max(1, round(samples / _STEPS_AFTER_STEM))
        # A window's label is mostly that of its middle, and a step's place also gives attention their order.
        time = torch.linspace(-1, 1, samples)
        self.register_buffer("positions", torch.stack([time, 2 * time.abs() - 1])[: 2 * spec.positions], False)
        embed = dense if spec.convolutions == "dense" else separable
        self.stem = embed(channels + len(self.positions), first, spec.kernel, stride)
        if embed is separable:
            self.stem = nn.Sequential(self.stem, nn.GELU())
        mixers = {"residual": Residual, "repmixer": RepMixer}
        block = partial(mixers[spec.mixer], kernel=spec.kernel) if spec.mixer in mixers else AttentionBlock
        self.stages = nn.ModuleList(
            nn.Sequential(embed(before, width, spec.kernel, stride), *(block(width, dropout) for _ in range(depth)))
            for before, width, depth, stride in zip(
                (first, *spec.widths[:2]), spec.widths, spec.depths, spec.strides, strict=True
            )
        )
        self.attention = nn.Sequential(*(AttentionBlock(self.width, dropout) for _ in range(spec.attention_blocks)))
        widths = {"H2": spec.widths[1], "H3": self.width, "H4": self.width}
        self.pools = nn.ModuleDict({scale: PoolToN(widths[scale], spec.kernel) for scale in spec.scales})
        self.fusion = nn.Linear(sum(widths[scale] for scale in spec.scales), self.width)

    def forward(self, signal: Tensor, tokens: int) -> Tensor:
        if len(self.positions):
            signal = torch.cat([signal, self.positions.expand(signal.shape[0], -1, -1)], 1)
        h2 = self.stages[1](self.stages[0](self.stem(signal.mT.contiguous().unsqueeze(1))))
        h3 = self.stages[2](h2)
        levels = {"H2": h2, "H3": h3, "H4": self.attention(h3)}
        pooled = [pool(levels[scale], tokens) for scale, pool in self.pools.items()]
        return self.fusion(torch.cat(pooled, -1)).squeeze(1)
