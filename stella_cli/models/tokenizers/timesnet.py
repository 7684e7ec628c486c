"""TimesNet (Wu et al. 2022): fold the series by its strongest periods, and convolve the result in two dimensions.

The original picks periods for a whole batch and reshapes. Here each window picks its own, so that it does not depend
on its batch mates, and the fold is done by indexing, so that every shape is fixed and the model exports.
Shapes: B batch, K periods, T steps, d width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.models.layers import TimeConv, resample_steps

_PERIODS = 3
_STEPS = 50


def neighbours(periods: Tensor, steps: int) -> Tensor:
    """[B, K] to [B, K, T, 9]: each step's 3 by 3 neighbours once folded in rows of a period; T where there is none."""
    time = torch.arange(steps, device=periods.device, dtype=periods.dtype)[:, None]
    taps = torch.arange(9, device=periods.device)
    down, across, period = taps // 3 - 1, taps % 3 - 1, periods[..., None, None]
    column = time - ((time + 0.5) / period).floor() * period + across
    index = time + down * period + across
    return torch.where((column >= 0) & (column < period) & (index >= 0) & (index < steps), index, steps).long()


class Inception(nn.Module):
    """The mean of a 1 by 1 and a 3 by 3 convolution over the folded series [B, K, T, d]."""

    def __init__(self, width: int, out_width: int) -> None:
        super().__init__()
        self.point = nn.Linear(width, out_width)
        self.square = nn.Linear(9 * width, out_width)

    def forward(self, x: Tensor, around: Tensor) -> Tensor:
        steps, width = x.shape[-2:]
        taps = F.pad(x, (0, 0, 0, 1)).gather(2, around.flatten(2)[..., None].expand(-1, -1, -1, width))
        return (self.point(x) + self.square(taps.reshape(-1, _PERIODS, steps, 9 * width))) / 2


class TimesBlock(nn.Module):
    fourier: Tensor
    periods: Tensor

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        frequencies = torch.arange(1, max(steps // 2, _PERIODS) + 1)
        angles = 2 * torch.pi * frequencies[:, None] * torch.arange(steps) / steps
        self.register_buffer("fourier", torch.cat([angles.cos(), angles.sin()]) / steps**0.5, persistent=False)
        self.register_buffer("periods", (steps // frequencies).clamp(min=1).float(), persistent=False)
        self.narrow, self.widen = Inception(width, width // 2), Inception(width // 2, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        """[B, 1, T, d] to the same."""
        real, imaginary = (self.fourier @ x).float().chunk(2, -2)
        amplitudes, strongest = (real * real + imaginary * imaginary + 1e-4).sqrt().mean((1, 3)).topk(_PERIODS)
        around = neighbours(self.periods[strongest], x.shape[-2])
        folded = self.widen(F.gelu(self.narrow(x.expand(-1, _PERIODS, -1, -1), around)), around)
        return self.norm(x + (folded * amplitudes.softmax(-1)[..., None, None]).sum(1, keepdim=True))


class TimesNet(nn.Module):
    def __init__(self, width: int, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        stride = max(1, round(samples / _STEPS))
        self.embed = nn.Sequential(TimeConv(channels, 2 * stride + 1, stride, width), nn.Dropout(dropout))
        self.blocks = nn.Sequential(*(TimesBlock(width, -(-samples // stride)) for _ in range(2)))

    def forward(self, signal: Tensor, tokens: int) -> Tensor:
        return resample_steps(self.blocks(self.embed(signal.mT.unsqueeze(1))), tokens).squeeze(1)
