"""Still poses at 25 Hz, for the `compass` bundle."""

import numpy as np

from tests.recordings import as_csv

X, Y, Z = np.eye(3)
LEANING = np.array([0.75, 0.66, 0])  # the model says x, and it is far from every centre
HEADER = "time,acc_x,acc_y,acc_z"


def held(*poses):
    """Each pose is a direction and its seconds."""
    return np.concatenate([np.tile(pose, (round(25 * seconds), 1)) for pose, seconds in poses]).astype(np.float32)


def csv_of(samples, labels=None):
    times = np.arange(len(samples)) / 25
    return as_csv(HEADER, times, samples) if labels is None else as_csv(f"{HEADER},label", times, samples, labels)


def labels(predictions):
    return [prediction.label for prediction in predictions]
