"""Golden inputs with their outputs, by which a device proves that it computes what we measured."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from stella_cli.data.prepare import Signature
from stella_cli.runtime.engines import open_engine

_CANDIDATES = 12
_KEPT = 3
_MOST_VALUES = 20_000  # beyond the first window's


def golden_cases(model_path: Path, signature: Signature) -> list[dict[str, Any]]:
    """Generated waves on the data's scale, so that a bundle carries nobody's recording. Clear decisions are kept."""
    random = np.random.default_rng(0)
    shape = (_CANDIDATES, len(signature.channels), 1)
    seconds = np.arange(signature.window_samples) / signature.rate_hz
    waves = np.sin(2 * np.pi * (random.uniform(0.3, 3, shape) * seconds + random.random(shape)))
    standard = random.uniform(-1, 1, shape) + random.uniform(0.2, 1.4, shape) * waves
    mean, spread = np.array(signature.channel_mean)[:, None], np.array(signature.channel_std)[:, None]
    windows = np.vectorize(lambda value: float(f"{value:.5g}"))(mean + spread * standard)
    with closing(open_engine(model_path)) as engine:
        scores = np.concatenate([engine.run({"window": w[None].astype(np.float32)})["scores"] for w in windows])
    lead = np.diff(np.sort(scores)[:, -2:])[:, 0]
    clearest = np.argsort(-lead)[: min(_KEPT, 1 + _MOST_VALUES // windows[0].size)]
    return [{"window": windows[i].tolist(), "scores": scores[i].tolist()} for i in clearest]
