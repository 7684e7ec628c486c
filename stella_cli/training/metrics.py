"""Scores of predictions against labels. Loads without torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stella_cli.data.windows import Windows


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, label_count: int) -> np.ndarray:
    """Rows are true labels; columns are predictions."""
    return np.bincount(truth * label_count + predicted, minlength=label_count**2).reshape(label_count, label_count)


def headline(confusion: np.ndarray) -> dict[str, float]:
    """Macro F1 averages the labels that occur or are predicted, as scikit-learn does. Extra columns are misses."""
    involved = confusion.sum(0)[: len(confusion)] + confusion.sum(1)
    return {
        "macro_f1": float(np.mean(2 * np.diag(confusion)[involved > 0] / involved[involved > 0])),
        "accuracy": float(np.trace(confusion) / confusion.sum()),
        "windows": int(confusion.sum()),
    }


def summary(windows: Windows, scores: np.ndarray) -> dict[str, float]:
    return headline(confusion_matrix(windows.labels, scores.argmax(1), scores.shape[1]))


def breakdown(windows: Windows, scores: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """The summary, with each class, each subject and the confusion matrix."""
    predicted = scores.argmax(1)
    confusion = confusion_matrix(windows.labels, predicted, len(labels))
    hits, support, claimed = np.diag(confusion), confusion.sum(1), confusion.sum(0)
    per_class = {
        label: {
            "precision": float(hits[i] / max(claimed[i], 1)),
            "recall": float(hits[i] / max(support[i], 1)),
            "f1": float(2 * hits[i] / max(support[i] + claimed[i], 1)),
            "windows": int(support[i]),
        }
        for i, label in enumerate(labels)
    }
    subjects = {str(subject): windows.subjects == subject for subject in dict.fromkeys(windows.subjects)}
    per_subject = {
        subject: headline(confusion_matrix(windows.labels[own], predicted[own], len(labels)))
        for subject, own in subjects.items()
    }
    return headline(confusion) | {"per_class": per_class, "per_subject": per_subject, "confusion": confusion.tolist()}
