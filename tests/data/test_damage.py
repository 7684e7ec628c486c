"""Whatever has happened to a file, it is read or refused with a message."""

import contextlib
import io
import json
import os
import random

import numpy as np
import pytest

from stella_cli.config.profile import load_profile
from stella_cli.data.prepare import prepare, with_data_options
from stella_cli.runtime.errors import InputError
from tests.recordings import as_csv, motion

ROUNDS = int(os.environ.get("STELLA_FUZZ_ROUNDS", "8"))
VALUES = motion(1, seconds=1)[:, :3].round(2)
TIMES = np.arange(50) / 50
TAKE = as_csv("time,x,y,z", TIMES, VALUES)
ARRAY = io.BytesIO()
np.save(ARRAY, VALUES.reshape(2, 25, 3))
SAMPLE = {"payload": {"interval_ms": 20, "sensors": [{"name": axis} for axis in "xyz"], "values": VALUES.tolist()}}
DATES = np.datetime64("2024-02-01T10:00:00.000") + np.arange(50) * 20
# The first file of each is the one that gets damaged.
FOLDERS = {
    "table": {"a.csv": as_csv("user,label,time,ax,ay,az", "1", ["a"] * 25 + ["b"] * 25, TIMES, VALUES)},
    "dates": {"a.csv": as_csv("time,ax,ay,az", DATES, VALUES)},
    "sensors": {"acc.csv": TAKE[:200], "gyro.csv": TAKE},
    "intervals": {"labels.csv": "file,start,end,label\na.csv,0,0.5,sit\na.csv,0.5,1,run\n", "a.csv": TAKE},
    "index": {"info.labels": json.dumps({"files": [{"path": "a.csv", "label": {"label": "sit"}}]}), "a.csv": TAKE},
    "edge impulse": {"a.json": json.dumps(SAMPLE)},
    "uea": {"a.ts": "@dimensions 2\n@classLabel true a b\n@data\n1,3,2:4,6,5:a\n3,1,2:9,5,8:b\n"},
    "numpy": {"X.npy": ARRAY.getvalue()},
}
INSERTS = [
    b",",
    b"\n",
    b'"',
    b"\0",
    b"\xff",
    b";",
    b":",
    b"-",
    b"e99",
    b"e999",
    b"nan",
    b" ",
    b"99999999999",
    b"\x1f",
    b"",
]


@pytest.mark.parametrize("contents", FOLDERS.values(), ids=FOLDERS)
def test_damage_never_crashes(files, workspace, contents):
    name, whole = next(iter(contents.items()))
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        damaged = bytearray(whole if isinstance(whole, bytes) else whole.encode())
        for _ in range(chance.choice([1, 3, 10])):
            place = int(len(damaged) * chance.random() ** 2)
            damaged[place : place + chance.choice([0, 0, 1, 5, 10_000 * (seed % 7 == 0)])] = chance.choice(INSERTS)
        profile = load_profile(None, files(contents | {name: bytes(damaged)}, str(seed)))
        with contextlib.suppress(InputError):
            data = prepare(with_data_options(profile, data_rate=50, window=0.1), workspace)
            assert np.isfinite(data.train.take(slice(None))).all()
