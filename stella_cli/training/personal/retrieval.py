"""F1, retrieval F1, hit rate and latency as the number of neighbours grows (Table 8 of the paper)."""

import statistics
import time
from typing import Any

import torch

from stella_cli.data.windows import Windows
from stella_cli.models.classifier import Classifier
from stella_cli.models.knowledge import Personal
from stella_cli.training import metrics
from stella_cli.training.inference import BATCH, predict

KS = (3, 5, 7, 9)
_TIMED_RUNS = 7


@torch.inference_mode()
def retrieval_table(
    population: Classifier, before: dict[str, float], model: Personal, test: Windows, deadline: float
) -> list[dict[str, Any]]:
    """k = 0 is the population model. The others are the one tuned model; those past the deadline are left out."""
    knowledge, tuned_k = model.knowledge, model.knowledge.k
    windows = torch.from_numpy(test.take(slice(None)))
    batches = windows.split(BATCH)
    embeddings = [model.tower(batch)[1] for batch in batches]
    rows = [{"k": 0, "macro_f1": before["macro_f1"], "latency_ms": _latency_ms(population, windows[:1])}]
    for k in sorted({tuned_k, *(k for k in KS if k <= getattr(model, "most_examples", k))}):
        if k != tuned_k and time.monotonic() > deadline:
            continue
        knowledge.k = k
        entries = torch.cat([knowledge.nearest(k, *pair)[1] for pair in zip(embeddings, batches, strict=True)])
        labels = knowledge.labels[entries].numpy()  # [windows, k, labels]
        votes = labels.sum(1) + 0.5 * labels[:, 0]  # the nearest breaks a tie
        rows.append(
            {
                "k": k,
                "macro_f1": metrics.summary(test, predict(model, test))["macro_f1"],
                "retrieval_f1": metrics.summary(test, votes)["macro_f1"],
                "hit_rate": float((votes[range(len(test)), test.labels] > 0).mean()),
                "latency_ms": _latency_ms(model, windows[:1]),
            }
        )
    knowledge.k = tuned_k
    return rows


def _latency_ms(model: Classifier, window: torch.Tensor) -> float:
    times = []
    for _ in range(_TIMED_RUNS):
        began = time.perf_counter()
        model(window)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)
