"""Where a model's training embeddings lie, in few enough numbers for a manifest. No recording can be read from it."""

from typing import Any

import numpy as np
import torch

from stella_cli.data.prepare import Prepared
from stella_cli.data.windows import Windows
from stella_cli.models.classifier import Classifier
from stella_cli.runtime.neighbours import unit_rows
from stella_cli.training.inference import BATCH, predict
from stella_cli.training.personal.windows import sample_by_label

_WINDOWS = 1000
_CENTRES, _MOST_PER_LABEL = 48, 4
_FALSE_REJECTION = 0.05  # of validation windows
_CLOSEST_ASKED = 0.998  # leaves room for the rounding of a quantized tower
_LARGEST = 99  # a centre is a direction, so two digits do


def familiar_region(model: Classifier, data: Prepared) -> dict[str, Any]:
    labels = np.arange(len(data.signature.labels))
    train, validation = (
        sample_by_label(part, -(-_WINDOWS // len(labels)), labels) for part in (data.train, data.validation)
    )
    embeddings, each = _embeddings(model, train), int(np.clip(_CENTRES // len(labels), 1, _MOST_PER_LABEL))
    found = {int(label): _centres(embeddings[train.labels == label], each) for label in np.unique(train.labels)}
    centres = np.concatenate(list(found.values()))
    centres = np.round(centres * _LARGEST / np.abs(centres).max(1, keepdims=True).clip(1e-12)).astype(int)
    nearest = (_embeddings(model, validation) @ unit_rows(centres).T).max(1)
    return {
        "least_similarity": round(min(float(np.quantile(nearest, _FALSE_REJECTION)), _CLOSEST_ASKED), 4),
        "labels": [label for label, own in found.items() for _ in own],
        "centres": centres.tolist(),
    }


@torch.inference_mode()
def _embeddings(model: Classifier, windows: Windows) -> np.ndarray:
    if model.state_shape:
        return unit_rows(predict(model, windows, "Encoding windows", "embedding"))
    batches = torch.from_numpy(windows.take(slice(None))).split(BATCH)
    return unit_rows(torch.cat([model.tower(batch)[1] for batch in batches]).numpy())


def _centres(embeddings: np.ndarray, count: int) -> np.ndarray:
    from scipy.cluster.vq import kmeans

    return kmeans(embeddings, min(count, len(embeddings)), iter=2, rng=0)[0]
