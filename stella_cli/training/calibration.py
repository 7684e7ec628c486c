"""Correcting a trained model's scores by what it does on validation subjects."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

_SHRINKAGE = 0.3
_ENOUGH_WINDOWS = 40  # of a label; with fewer, its offset is mostly chance and is held closer to 0


def best_offsets(scores: np.ndarray, labels: np.ndarray, training_labels: np.ndarray) -> np.ndarray:
    """A small number to add to each label's score, since a model misses some labels more than others on new people.

    Labels weigh as the root of their share of training, between what accuracy and macro F1 would ask for, so
    validation's own mix is not learnt. A label that validation lacks takes no part.
    """
    known, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shares = np.bincount(training_labels, minlength=scores.shape[1])[known] ** 0.5
    shares /= shares.sum()
    weights, rows = (shares / counts)[labels], np.arange(len(labels))
    penalty = _SHRINKAGE / len(known) * np.maximum(1, _ENOUGH_WINDOWS / counts) ** 2

    def loss_and_slope(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(scores[:, known] + offsets, axis=1)
        loss = penalty @ offsets**2 / 2 - weights @ logs[rows, labels]
        return loss, penalty * offsets + weights @ np.exp(logs) - shares

    offsets = np.zeros(scores.shape[1], np.float32)
    offsets[known] = minimize(loss_and_slope, np.zeros(len(known)), jac=True, method="L-BFGS-B").x
    return offsets


def best_sharpness(scores: np.ndarray, labels: np.ndarray) -> float:
    """Temperature scaling. Bounded, since validation data with no mistake would ask for certainty."""
    return float(minimize_scalar(lambda times: surprise(scores * times, labels), bounds=(0.25, 2.0)).x)


def surprise(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean negative log-likelihood, which ranks models more steadily than F1 does."""
    return float(-log_softmax(scores, axis=1)[np.arange(len(labels)), labels].mean())
