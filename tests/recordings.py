"""Synthetic recordings that a model can learn in seconds: each label has its own frequency and tilt."""

import numpy as np

CHANNELS = ("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z")
LABELS = ("sitting", "walking", "walking fast")


def motion(label_number, seconds=10.0, rate=50.0, seed=0):
    """float32 [time, 6]: acceleration in g, rotation in rad/s."""
    random = np.random.default_rng([seed, label_number])
    time = np.arange(round(seconds * rate))[:, None] / rate
    frequency = (0.5 + 1.5 * label_number) * random.uniform(0.95, 1.05)
    wave = np.sin(2 * np.pi * frequency * time + random.uniform(0, 2 * np.pi, 6)) * (0.05 + 0.2 * label_number)
    tilt = 0.7 * label_number
    gravity = np.array([np.sin(tilt), 0, np.cos(tilt), 0, 0, 0])
    return (gravity + wave + random.normal(0, 0.02, wave.shape)).astype(np.float32)


def write_plain_csv(path, subjects=5, labels=LABELS, seconds=10.0, rate=50.0, seed=0):
    """`subject,label,recording,time` and six channels; subjects are 1, 2, ..., with one recording per label."""
    lines = [",".join(("subject", "label", "recording", "time", *CHANNELS))]
    for subject in range(1, subjects + 1):
        for number, label in enumerate(labels):
            for row, values in enumerate(motion(number, seconds, rate, seed * 1000 + subject)):
                cells = ",".join(f"{value:.5f}" for value in values)
                lines.append(f"{subject},{label},r{subject}-{number},{row / rate:.4f},{cells}")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def as_csv(header, *columns, separator=","):
    """Columns may be [rows] or [rows, several]; a single text is repeated on every row."""
    rows = max(len(column) for column in columns if not isinstance(column, str))
    blocks = [np.full(rows, column) if isinstance(column, str) else np.asarray(column) for column in columns]
    cells = np.column_stack([block.astype(str) for block in blocks])
    return "".join(separator.join(row) + "\n" for row in ([header.split(",")] if header else []) + cells.tolist())
