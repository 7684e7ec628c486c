"""HiT-HAR's window-level encoder and aggregation Transformer (sections 4.2 and 4.3).

The paper leaves branch widths and kernels open; they follow its authors' published configuration.
Shapes: B batch, C channels, T samples, S windows, d embedding width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stella_cli.models.layers import HIDDEN, AttentionBlock

WIDTH = 128
DILATIONS = (1, 2, 4)


class DilatedBlock(nn.Module):
    """Three dilations side by side, then squeeze-excitation and a pointwise merge."""

    def __init__(self, width: int, branch_width: int, kernel: int) -> None:
        super().__init__()
        joined = len(DILATIONS) * branch_width
        self.branches = nn.ModuleList(
            nn.Conv2d(width, branch_width, (1, kernel), padding=(0, gap * (kernel // 2)), dilation=(1, gap))
            for gap in DILATIONS
        )
        self.excite = nn.Sequential(
            nn.Linear(joined, joined // 8), nn.ReLU(), nn.Linear(joined // 8, joined), nn.Sigmoid()
        )
        self.merge = nn.Sequential(nn.Conv2d(joined, WIDTH, 1), nn.GELU(), nn.BatchNorm2d(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        x = F.gelu(torch.cat([branch(x) for branch in self.branches], 1))
        return self.merge(x * self.excite(x.mean((2, 3)))[..., None, None])


def as_image(signal: Tensor) -> Tensor:
    """[B, C, T] to [B, C, 1, T], laid out as oneDNN trains fastest."""
    image = signal.unsqueeze(2)
    return image if torch.compiler.is_exporting() else image.contiguous(memory_format=torch.channels_last)


def recurrent(layer: nn.GRU | nn.LSTM, x: Tensor) -> Tensor:
    """In float32: on a CPU, mixed precision makes these small products slower."""
    with torch.autocast(x.device.type, enabled=x.is_cuda and torch.is_autocast_enabled("cuda")):
        return layer(x.float())[0]


class WindowEncoder(nn.Module):
    """[B, C, T] to [B, d]."""

    def __init__(self, channels: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(channels, 64, (1, 5), padding=(0, 2)),
            nn.BatchNorm2d(64),
            nn.GELU(),
            DilatedBlock(64, 32, 5),
            DilatedBlock(WIDTH, 64, 5),
            DilatedBlock(WIDTH, 64, 3),
        )
        self.gru = nn.GRU(WIDTH, 96, batch_first=True, bidirectional=True)
        self.attend = nn.Sequential(nn.Linear(192, 64), nn.Tanh(), nn.Linear(64, 1, bias=False))
        self.embed = nn.Sequential(nn.Dropout(dropout), nn.Linear(192, WIDTH))

    def forward(self, signal: Tensor) -> Tensor:
        steps = recurrent(self.gru, self.convolutions(as_image(signal)).squeeze(2).mT)
        return self.embed((self.attend(steps).softmax(1) * steps).sum(1))


class AggregationTransformer(nn.Module):
    """Embeddings [B, S, d], and which of them exist [B, S, 1], to a summary [B, d] and each in context [B, S, d]."""

    def __init__(self, length: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.summary = nn.Parameter(0.02 * torch.randn(1, 1, WIDTH))
        self.position = nn.Parameter(0.02 * torch.randn(length + 1, WIDTH))
        self.blocks = nn.ModuleList(AttentionBlock(WIDTH, dropout, heads=4) for _ in range(layers))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, embeddings: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        x = torch.cat([self.summary.expand(embeddings.shape[0], -1, -1), embeddings], 1) + self.position
        mask = F.pad((1 - present.mT) * HIDDEN, (1, 0)).unsqueeze(1)
        for block in self.blocks:
            x = block(x, mask)
        x = self.norm(x)
        return x[:, 0], x[:, 1:]
