"""The encoders and aggregators of HiT-HAR's Table 2 baselines.

The paper names their kinds and total sizes only, so the layers here are ours, chosen to be of those kinds.
"""

import torch
from torch import Tensor, nn

from stella_cli.models.layers import Conv
from stella_cli.models.sequence.hit_har import WIDTH, as_image, recurrent


def _convolution(width: int, out_width: int, kernel: int, dilation: int = 1, stride: int = 1) -> nn.Module:
    padding = (0, dilation * (kernel // 2))
    convolution = Conv(width, out_width, (1, kernel), (1, stride), padding, (1, dilation))
    return nn.Sequential(convolution, nn.BatchNorm2d(out_width), nn.GELU())


class Imu2ClipEncoder(nn.Module):
    """Moon et al. 2022: group norm, stacked dilated convolutions that shorten time, group norm, and a wide GRU."""

    def __init__(self, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        stack = [_convolution(a, b, 5, dilation=2, stride=2) for a, b in ((channels, 128), (128, 256), (256, 512))]
        self.convolutions = nn.Sequential(*stack)
        # Both norms take [B, C, T]: torch 2.13 can crash in their backward pass on channels-last images.
        self.before, self.after = nn.GroupNorm(1, channels), nn.GroupNorm(4, 512)
        self.gru = nn.GRU(512, 768, batch_first=True)
        self.embed = nn.Sequential(nn.Dropout(dropout), nn.Linear(768, WIDTH))

    def forward(self, signal: Tensor) -> Tensor:
        steps = self.convolutions(as_image(self.before(signal))).squeeze(2).float().contiguous()
        return self.embed(recurrent(self.gru, self.after(steps).mT)[:, -1])


class CnnEncoder(nn.Module):
    def __init__(self, channels: int, samples: int, dropout: float, lstm: bool = False) -> None:
        super().__init__()
        widths = ((channels, 64), (64, 128), (128, 256))
        self.convolutions = nn.Sequential(*(_convolution(a, b, 5, stride=2) for a, b in widths))
        self.lstm = nn.LSTM(256, 256, batch_first=True) if lstm else None
        self.embed = nn.Sequential(nn.Dropout(dropout), nn.Linear(256, WIDTH))

    def forward(self, signal: Tensor) -> Tensor:
        steps = self.convolutions(as_image(signal)).squeeze(2).mT
        return self.embed(steps.mean(1) if self.lstm is None else recurrent(self.lstm, steps)[:, -1])


class MlpEncoder(nn.Sequential):
    def __init__(self, channels: int, samples: int, dropout: float) -> None:
        hidden = (nn.Linear(channels * samples, 512), nn.GELU(), nn.Dropout(dropout))
        super().__init__(nn.Flatten(), *hidden, nn.Linear(512, WIDTH))


class GruAggregator(nn.Module):
    def __init__(self, length: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.gru = nn.GRU(WIDTH, 256, batch_first=True)
        self.out = nn.Sequential(nn.Dropout(dropout), nn.Linear(256, WIDTH))

    def forward(self, embeddings: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        in_context = self.out(recurrent(self.gru, embeddings * present))
        return in_context[:, -1], in_context


class MlpAggregator(nn.Module):
    def __init__(self, length: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.summarise = nn.Sequential(nn.Flatten(), nn.Linear(length * WIDTH, WIDTH), nn.GELU(), nn.Dropout(dropout))
        self.out = nn.Sequential(nn.Linear(2 * WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, embeddings: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        summary = self.summarise(embeddings * present)
        return summary, self.out(torch.cat([embeddings, summary[:, None].expand_as(embeddings)], -1))
