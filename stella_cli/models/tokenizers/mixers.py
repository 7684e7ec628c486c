"""Two encoders made of MLPs alone."""

import itertools

from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.models.layers import resample_steps
from stella_cli.models.tokenizers.transformers import POOLED_STEPS

_SCALES = 4
_TREND_STEPS = 7


def mlp(inputs: int, outputs: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 2 * outputs), nn.GELU(), nn.Linear(2 * outputs, outputs), nn.Dropout(dropout)
    )


class MixerBlock(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.over_time = mlp(POOLED_STEPS, POOLED_STEPS, dropout)
        self.over_features = nn.Sequential(nn.LayerNorm(width), mlp(width, width, dropout))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.over_time(self.norm(x).mT).mT
        return x + self.over_features(x)


class TsMixer(nn.Module):
    """Ekambaram et al. 2023: MLPs over time and over features, in turn."""

    def __init__(self, width: int, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.Sequential(nn.Linear(channels, width), *(MixerBlock(width, dropout) for _ in range(4)))

    def forward(self, signal: Tensor, tokens: int) -> Tensor:
        return resample_steps(self.layers(resample_steps(signal.mT, POOLED_STEPS)), tokens)


class DecomposableMixing(nn.Module):
    """Each scale splits into trend and season. Seasons flow from fine to coarse, and trends from coarse to fine."""

    def __init__(self, steps: list[int], width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.coarser = nn.ModuleList(mlp(fine, coarse, 0) for fine, coarse in itertools.pairwise(steps))
        self.finer = nn.ModuleList(mlp(coarse, fine, 0) for fine, coarse in itertools.pairwise(steps))
        self.over_features = nn.ModuleList(mlp(width, width, dropout) for _ in steps)

    def forward(self, scales: list[Tensor]) -> list[Tensor]:
        series = [self.norm(x).mT for x in scales]
        trends = [F.avg_pool1d(x, _TREND_STEPS, 1, _TREND_STEPS // 2, count_include_pad=False) for x in series]
        seasons = [x - trend for x, trend in zip(series, trends, strict=True)]
        for scale, mix in enumerate(self.coarser):
            seasons[scale + 1] = seasons[scale + 1] + mix(seasons[scale])
        for scale, mix in reversed(list(enumerate(self.finer))):
            trends[scale] = trends[scale] + mix(trends[scale + 1])
        return [
            x + mix((season + trend).mT)
            for x, season, trend, mix in zip(scales, seasons, trends, self.over_features, strict=True)
        ]


class TimeMixer(nn.Module):
    """Wang et al. 2024: decomposable mixing across four scales."""

    def __init__(self, width: int, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        self.steps = [POOLED_STEPS >> scale for scale in range(_SCALES)]
        self.embed = nn.ModuleList(nn.Linear(channels, width) for _ in self.steps)
        self.layers = nn.Sequential(*(DecomposableMixing(self.steps, width, dropout) for _ in range(3)))

    def forward(self, signal: Tensor, tokens: int) -> Tensor:
        scales = [embed(resample_steps(signal.mT, steps)) for embed, steps in zip(self.embed, self.steps, strict=True)]
        first, *rest = (resample_steps(x, tokens) for x in self.layers(scales))
        return sum(rest, first)
