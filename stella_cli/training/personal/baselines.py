"""Classifiers that a device could train from the wearer's labels alone (Figure 4b of the paper)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stella_cli.analysis.features import statistics
from stella_cli.config.model import ModelSpec
from stella_cli.config.recipe import Stage
from stella_cli.data.prepare import Signature
from stella_cli.data.windows import Windows
from stella_cli.models.classifier import LinearClassifier
from stella_cli.models.conditioning import Conditioning
from stella_cli.training.batches import Batches
from stella_cli.training.inference import predict
from stella_cli.training.loop import Job, fit
from stella_cli.training.personal.tuning import AUGMENTATION

_STAGE = Stage(epochs=40, min_steps=40, max_steps=300, batch_size=32, weight_decay=0.05)
_WIDTH, _STEPS, _PATCHES = 64, 100, 25
_BUDGET_S = 15
_MOST_WINDOWS = 3000


def _on_statistics(
    build: Callable[[int], Any], train: Windows, test: Windows, signature: Signature, seed: int
) -> np.ndarray:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    train = train.subset(slice(None, None, len(train) // _MOST_WINDOWS + 1))
    present, codes = np.unique(train.labels, return_inverse=True)  # XGBoost takes only 0, 1, ... as labels
    if len(present) == 1:
        return np.full(len(test), present[0])
    pipeline = make_pipeline(StandardScaler(), build(seed))
    if hasattr(pipeline[-1], "n_neighbors"):
        pipeline[-1].n_neighbors = min(pipeline[-1].n_neighbors, len(train))
    return present[pipeline.fit(statistics(train, signature), codes).predict(statistics(test, signature))]


def _knn(seed: int) -> Any:
    from sklearn.neighbors import KNeighborsClassifier

    return KNeighborsClassifier(5, weights="distance")


def _mlp(seed: int) -> Any:
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier((128,), learning_rate_init=0.01, tol=1e-3, max_iter=1000, random_state=seed)


def _xgboost(seed: int) -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=60, max_depth=4, max_bin=64, random_state=seed, n_jobs=torch.get_num_threads())


class _Encoder(nn.Module):
    """Standardised channels through `body`, [B, steps, width], and their mean."""

    width = _WIDTH

    def __init__(self, signature: Signature, body: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        self.conditioning = Conditioning(signature, derive=False)
        self.body = body(len(signature.channels), signature.window_samples)

    def forward(self, window: Tensor) -> tuple[Tensor, Tensor]:
        steps = self.body(self.conditioning(window)).float()
        return steps, steps.mean(1)


class _Cnn(nn.Sequential):
    def __init__(self, channels: int, samples: int) -> None:
        stride = max(1, samples // _STEPS)
        shapes = [(channels, 2 * stride + 3, stride), (_WIDTH, 5, 2), (_WIDTH, 5, 2)]
        blocks = ([nn.Conv1d(c, _WIDTH, k, s, k // 2), nn.GroupNorm(1, _WIDTH), nn.ReLU()] for c, k, s in shapes)
        super().__init__(*(layer for block in blocks for layer in block))

    def forward(self, signal: Tensor) -> Tensor:
        return super().forward(signal).transpose(1, 2)


class _Transformer(nn.Module):
    def __init__(self, channels: int, samples: int) -> None:
        super().__init__()
        patch = max(1, samples // _PATCHES)
        self.patches = nn.Conv1d(channels, _WIDTH, patch, patch)
        self.places = nn.Parameter(0.02 * torch.randn(samples // patch, _WIDTH))
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(_WIDTH, 4, 2 * _WIDTH, 0.0, batch_first=True) for _ in range(2))
        )

    def forward(self, signal: Tensor) -> Tensor:
        return self.blocks(self.patches(signal).transpose(1, 2) + self.places)


def _network(
    body: Callable[[int, int], nn.Module], train: Windows, test: Windows, signature: Signature, seed: int
) -> np.ndarray:
    torch.manual_seed(seed)
    model = LinearClassifier(ModelSpec(family="linear"), signature)
    model.tower, model.head = _Encoder(signature, body), nn.Sequential(nn.Linear(_WIDTH, len(signature.labels)))
    batches = Batches(train, signature, AUGMENTATION, seed)
    fit(model, Job("Training a baseline", _STAGE, batches, _BUDGET_S, torch.device("cpu")))
    return predict(model, test).argmax(1)


# Each takes the training and test windows, the signature and a seed, and returns a label for each test window.
BY_NAME: dict[str, Callable[[Windows, Windows, Signature, int], np.ndarray]] = {
    "KNN": partial(_on_statistics, _knn),
    "MLP": partial(_on_statistics, _mlp),
    "XGBoost": partial(_on_statistics, _xgboost),
    "CNN-1D": partial(_network, _Cnn),
    "Transformer": partial(_network, _Transformer),
}
