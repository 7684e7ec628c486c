"""Choosing the reader for some files."""

import io
import re

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data.datasets import watch
from stella_cli.data.recording import Recording
from stella_cli.data.source import open_source
from stella_cli.runtime.errors import InputError

USC = (
    "walking forward",
    "walking left",
    "walking right",
    "walking upstairs",
    "walking downstairs",
    "running forward",
    "jumping",
    "sitting",
    "standing",
    "sleeping",
    "elevator up",
    "elevator down",
)


def read_recordings(spec: DataSpec) -> tuple[str, list[Recording]]:
    """The name of the reader that fitted, and what it read."""
    if spec.path is None:
        if spec.reader == "watch":
            return "watch", list(watch.read())
        raise InputError("This profile needs recordings.", "Give them with --data.")
    import duckdb
    from scipy.io import loadmat

    recordings, reader = [], "table"
    with open_source(spec.path) as members:
        for member in members:
            if found := re.search(r"Subject(\d+)/a(\d+)t\d+\.mat$", str(member)):
                reader = "usc-had"
                values = loadmat(io.BytesIO(member.read()), variable_names=["sensor_readings"])["sensor_readings"]
                names = tuple(f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz")
                recording = Recording(
                    str(member),
                    np.ascontiguousarray(values, np.float32),
                    names,
                    ("g",) * 3 + ("deg/s",) * 3,
                    None,
                    100.0,
                    found[1],
                )
                recordings.append(recording.label_all(USC[int(found[2]) - 1]))
            elif member.suffix == ".csv":
                with member.on_disk() as file:
                    table = duckdb.read_csv(str(file)).fetchnumpy()
                labels = table.pop("label").astype(str)
                subjects = table.pop("subject", np.full(len(labels), member.path.stem.removeprefix("subject"))).astype(
                    str
                )
                takes = table.pop("recording", np.full(len(labels), "")).astype(str)
                rate = 50.0 if "row" in table else None
                times = table.pop("row") / 50 if "row" in table else table.pop("time", None)
                values = np.stack(list(table.values()), axis=1).astype(np.float32)
                for subject, take in dict.fromkeys(zip(subjects.tolist(), takes.tolist(), strict=True)):
                    rows = (subjects == subject) & (takes == take)
                    legend, codes = np.unique(labels[rows], return_inverse=True)
                    recordings.append(
                        Recording(
                            f"{member}/{subject}/{take}",
                            values[rows],
                            tuple(table),
                            ("",) * len(table),
                            None if times is None else times[rows].astype(float),
                            rate,
                            subject,
                            legend.tolist(),
                            codes,
                        )
                    )
    return reader, recordings
