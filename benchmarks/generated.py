"""The inputs of everything.py: `python -m benchmarks.generated CASE FOLDER`, a process apart so that it stays lean."""

import csv
import io
import os
import shutil
import sys
import zipfile
from pathlib import Path

import duckdb
import numpy as np

from benchmarks.cases import CASES, RATE_HZ, SUBJECTS, Case
from stella_cli.artifacts import RECORD_FILE
from stella_cli.workspace import read_json, write_json

_SHORT_S = 60
_VERBS = {"picks up": "Object Transfer", "cuts": "Task Operation", "waits by": "Stationary", "looks for": "Search"}
_PROFILE = """
data.path = '{data}'
window = {{ length = "{window_s}s", stride = "1s" }}
model.backbone = '{backbone}'
model.projector_width = 32
model.tower = {{ widths = [16, 16, 32], depths = [0, 1, 0], attention_blocks = 0, stem_stride = 4 }}
recipe.augmentation.interference = 0
recipe.tower = {{ min_steps = 60, max_steps = 60, batch_size = 32, learning_rate = 0.01 }}
recipe.align = {{ min_steps = 40, max_steps = 40, batch_size = 16, learning_rate = 0.01 }}
"""


def table(case: Case, subjects: range, rows: int) -> dict[str, np.ndarray]:
    """`rows` for each subject, in takes of equal length. Each label has its own pose and rhythm."""
    random, takes = np.random.default_rng(subjects.start), max(case.labels, case.files // SUBJECTS)
    take, row = np.divmod(np.arange(len(subjects) * takes * (rows // takes)), rows // takes)
    label, traits = take % takes % case.labels, np.random.default_rng(0).normal(size=(2, case.channels, case.labels))
    columns = {"subject": subjects.start + take // takes, "label": label, "recording": take, "time": row / RATE_HZ}
    for channel, (pose, rhythm) in enumerate(zip(*traits, strict=True)):
        wave = pose[label] / 3 + np.sin(row * rhythm[label] / 4) / 4 + random.normal(0, 0.05, len(row))
        place, sensor, axis = "abcdefghij"[channel // 6], ("acc", "gyro")[channel // 3 % 2], "xyz"[channel % 3]
        columns[f"{f'limb{place}_' * (case.channels > 6)}{sensor}_{axis}"] = (wave + (channel % 6 == 2)).round(4)
    return columns


def write_csv(path: Path, columns: dict[str, np.ndarray], options: str = "", most: int = sys.maxsize) -> None:
    rows = f"select * replace ('activity ' || label as label) from columns limit {most}"
    with duckdb.connect() as sql:
        sql.register("columns", columns)
        sql.execute(f"copy ({rows}) to '{path}' (format csv {options})")


def write_recordings(case: Case, folder: Path) -> None:
    data, each = folder / case.recordings, case.rows // SUBJECTS
    write_csv(data, table(case, range(1, SUBJECTS + 1), each), ", partition_by (recording)" * (case.files > 1))
    wearer = table(case, range(SUBJECTS + 1, SUBJECTS + 2), max(each, 8 * case.labels * case.samples))
    write_csv(folder / "wearer.csv", wearer)
    write_csv(folder / "minute.csv", wearer, most=_SHORT_S * RATE_HZ)
    settings = {"data": data, "window_s": case.samples / RATE_HZ, "backbone": folder.parent / "llm"}
    (folder / "profile.toml").write_text(_PROFILE.format(**settings))


def write_narrations(path: Path, count: int) -> None:
    random = np.random.default_rng(0)
    nouns = ["".join(random.choice(list("abcdefghilmnoprstu"), 6)) for _ in range(2000)]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["video_uid", "timestamp_sec", "narration_text", "proposed_action"])
        for row, (verb, *words) in enumerate(random.zipf(1.3, (count, 3)).tolist()):
            verb, label = list(_VERBS.items())[verb % len(_VERBS)]
            thing, place = (nouns[word % len(nouns)] for word in words)
            writer.writerow([f"video{row // 240}", 3.5 * (row % 240), f"#C C {verb} the {thing} near a {place}", label])


def write_download(path: Path, rows: int) -> None:
    """In the layout of USC-HAD."""
    from scipy.io import savemat

    savemat(content := io.BytesIO(), {"sensor_readings": np.random.default_rng(0).normal(size=(rows, 6))})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("Subject1/a1t1.mat", content.getvalue())


def crowd(workspace: Path, source: Path, count: int) -> None:
    """Fill the workspace with old copies of the source's run, bundle and measurement, under other ids."""
    for kind in ("runs", "bundles", "measurements"):
        original = min((source / kind).iterdir())
        for number in range(count):
            copy = shutil.copytree(original, workspace / kind / f"{number:012x}", copy_function=os.link)
            if kind == "runs":
                write_json(copy / RECORD_FILE, read_json(copy / RECORD_FILE) | {"id": copy.name})
            os.utime(copy, (number, number))


def main(case: Case, folder: Path) -> None:
    if case.runs:
        crowd(folder / "workspace", folder.parent / "usual/workspace", case.runs)
    if not (folder.parent / "llm").exists():
        from tests.tiny import write_llm

        write_llm(folder.parent / "llm", n_positions=4096)
    write_recordings(case, folder)
    write_narrations(folder / "narrations.csv", 100)
    write_narrations(folder / "proposals.csv", case.narrations)
    write_download(folder / "download.zip", case.rows)


if __name__ == "__main__":
    main(CASES[sys.argv[1]], Path(sys.argv[2]))
