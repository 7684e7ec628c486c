"""One table as people and programs really save it: the same samples, or a message that names the cause."""

import re
from datetime import datetime, timedelta

import duckdb
import numpy as np
import pytest

from stella_cli.data import tables
from stella_cli.runtime.channels import meaning, name_and_unit
from stella_cli.runtime.errors import InputError
from tests.recordings import CHANNELS, as_csv, motion

VALUES = motion(1, seconds=2).round(4)
TIMES = np.arange(100) / 50
NAMES = ",".join(CHANNELS)
CLEAN = as_csv(f"time,{NAMES},label", TIMES, VALUES, "walk")
HEADER, BODY = CLEAN.split("\n", 1)


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "space after separator": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(lambda line: ",".join(f'"{c.replace(".", ",")}"' for c in line.split(","))),
    "bom and windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "capitals": HEADER.upper() + "\n" + BODY,
    "title": "Trial 3, morning\nRange,2,4,8,16\n\n" + CLEAN,
    "commented header": "# by my logger\n# " + CLEAN,
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator on rows": HEADER + "\n" + each_line(lambda line: line + ",", BODY),
    "blank rows": CLEAN.replace("\n0.1,", "\n\n,,,,,,,\n  \n0.1,") + "\n\n",
    "repeated header": CLEAN.replace("\n1.0,", f"\n{HEADER}\n1.0,"),
    "torn and glued lines": CLEAN.replace("\n1.0,", '\n0.3,"0.\n9,9,9,9,9,9,9,9,9,9,9\n1.0,') + "2.0,0.1",
    "totals": CLEAN + "Total,1,2,3,4,5,6,\n",
    "groups above": ",Acc,,,Gyro,,,\ntime,x,y,z,x,y,z,label\n" + BODY,
    "units below": HEADER + "\ns,g,g,g,rad/s,rad/s,rad/s,-\n" + BODY,
    "reversed columns": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "newest first": HEADER + "\n" + "\n".join(BODY.splitlines()[::-1]),
    "shuffled": HEADER + "\n" + "\n".join(np.random.default_rng(0).permutation(BODY.splitlines())),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "serial monitor": each_line(lambda line: "12:01:02.345 -> " + line),
    "keys": each_line(lambda row: " ".join(map(":".join, zip(HEADER.split(","), row.split(","), strict=True))), BODY),
    "label spellings": CLEAN.replace("walk", " Walk.", 3),
    "bookkeeping": as_csv(
        f",packet_id,time,{NAMES},label,battery,k,y_true,remark",
        *(np.arange(100), np.arange(100) % 16, TIMES, VALUES, "walk", "3.7", np.arange(100) * 7, "2", "fine"),
    ),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_same_samples(read, files, text):
    data = read(files({"take [1].csv": text}))
    (recording,) = data.recordings
    assert [meaning(name) for name in data.channels] == [meaning(name) for name in CHANNELS]
    np.testing.assert_array_equal(recording.values, VALUES)
    np.testing.assert_allclose(recording.times, TIMES)
    assert (data.rate_hz, data.labels, recording.labels.min()) == (50, ["walk"], 0)


def dated(form, start=datetime(2024, 2, 1, 23, 59, 59)):
    return [(start + timedelta(seconds=time)).strftime(form) for time in TIMES]


CLOCKS = {
    "epoch s": ("timestamp", 1.7e9 + TIMES),
    "epoch ms": ("timestamp", 1_700_000_000_000 + np.arange(100) * 20),
    "epoch us": ("ts", 1_700_000_000_000_000 + np.arange(100) * 20_000),
    "epoch ns": ("time", 1_700_000_000_000_000_000 + np.arange(100) * 20_000_000),
    "seconds that claim to be ms": ("epoch (ms)", 1.7e9 + TIMES),
    "ns since boot that look like epoch ms": ("timestamp", 1_700_000_000_000 + np.arange(100) * 20_000_000),
    "millis": ("t", 5000 + np.arange(100) * 20),
    "stated": ("Time (min)", TIMES / 60),
    "spreadsheet days": ("time", 45000 + TIMES / 86400),
    "iso": ("when", dated("%Y-%m-%dT%H:%M:%S.%f+01:00")),
    "day first": ("time", dated("%d/%m/%Y %H:%M:%S.%f")),
    "month first": ("time", dated("%m/%d/%Y %I:%M:%S.%f %p")),
    "month name": ("Date Time", dated("%d %b %Y %H:%M:%S:%f")),
    "time of day": ("time", dated("%H:%M:%S.%f")),
    "packets of five": ("time_ms", np.arange(100) // 5 * 100),
}


@pytest.mark.parametrize(("name", "clock"), CLOCKS.values(), ids=CLOCKS)
def test_clocks(read, files, name, clock):
    data = read(files({"a.csv": as_csv(f"{name},{NAMES}", clock, VALUES)}))
    times = data.recordings[0].times
    assert (data.rate_hz, data.channels) == (50, list(CHANNELS))
    np.testing.assert_allclose(times - times[0], TIMES, atol=1e-5)


@pytest.mark.parametrize("per_second", [10**3, 10**6, 10**9])
def test_a_week_of_uptime_is_not_a_unix_time(read, files, per_second):
    clock = 7 * 86400 * per_second + np.arange(100) * per_second // 200
    assert read(files({"a.csv": as_csv(f"timestamp,{NAMES}", clock, VALUES)})).rate_hz == 200


@pytest.mark.parametrize(("names", "parts"), [("header.stamp.sec,header.stamp.nanosec", 10**9), ("sec,usec", 10**6)])
def test_a_clock_in_two_columns_does_not_start_again_each_second(read, files, names, parts):
    seconds, rows = np.divmod(np.arange(200), 50)
    text = as_csv(f"{names},{NAMES}", 1_700_000_000 + seconds, rows * parts // 50, motion(1, seconds=4))
    data = read(files({"a.csv": text}))
    assert data.channels == list(CHANNELS)
    np.testing.assert_allclose(data.recordings[0].times - 1.7e9, np.arange(200) / 50, atol=1e-5)


def test_counters_that_wrap_and_places_on_a_map_are_no_channels(read, files):
    others = np.arange(100) * 20 % 256, 51 + VALUES[:, :2] / 1e3
    assert read(files({"a.csv": as_csv(f"time,{NAMES},tmr,lat,lon", TIMES, VALUES, *others)})).channels == [*CHANNELS]


def test_units_go_by_channel_place_sensor_or_the_clocks_own_name(read, files):
    folder = files({"a.csv": as_csv("stamp,wrist_ax,wrist_ay,hip_ax,hip_ay", np.arange(100), VALUES[:, :4])})
    data = read(folder, units={"acc": "g", "wrist_acc": "mg", "wrist_acc_y": "m/s^2", "stamp": "ms"})
    assert (data.units, data.rate_hz) == (["g", "g", "mg", "m/s^2"], 1000)
    with pytest.raises(InputError, match="'gryo', which is neither"):
        read(folder, units={"gryo": "deg/s"})


def test_given_names_never_turn_a_headers_axes_round(read, files):
    with pytest.raises(InputError, match="in another order"):
        read(files({"a.csv": as_csv("t,az,ay,ax", TIMES, VALUES[:, :3])}), columns=("t", "acc_x", "acc_y", "acc_z"))


@pytest.mark.parametrize(
    ("name", "cells"), [("Set", ["Train", "val", "TEST"]), ("split", ["train", "dev", "hold-out"])]
)
def test_a_column_marks_the_split(read, files, name, cells):
    data = read(files({"a.csv": as_csv(f"time,{NAMES},{name}", TIMES, VALUES, np.repeat(cells, [70, 15, 15]))}))
    assert [recording.part for recording in data.recordings] == ["train", "validation", "test"]


REFUSED = {
    "a whole window": as_csv(",".join(f"a{axis}{n}" for n in range(20) for axis in "xyz"), VALUES.reshape(10, 60)),
    "--rate": as_csv(NAMES, VALUES),
    "unit in doubt": as_csv(f"time,{NAMES}", np.arange(100), VALUES),
    "--columns": as_csv("", TIMES, VALUES),
    "no rows of numbers": HEADER,
    "saved as UTF-8": CLEAN.encode("utf-16"),
    "not UTF-8": CLEAN.replace("walk", "caf\xe9").encode("latin-1"),
    "not numbers, such as '(": re.sub(r"-(0\.0\d+)", r"(\1)", CLEAN),
    "change part of the way": CLEAN + each_line(lambda line: ",".join(line.split(",")[::-1])),
    "more than once": CLEAN.replace("acc_y", "AccX"),
    "spreadsheet may have shortened": as_csv(f"time,{NAMES}", dated("%m/%d/%Y %H:%M"), VALUES),
    "decimals or thousands": as_csv("time,x,y,z", np.arange(100) * 20, '"1,024"', "980", "12"),
    "take turns in 'which'": as_csv("time,which,x,y,z", TIMES.repeat(2), ["a", "b"] * 100, VALUES.reshape(-1, 3)),
    "more than 512 channels": as_csv(",".join(f"c{n}" for n in range(600)), np.ones((2, 600))),
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=REFUSED)
def test_refusals_name_the_cause(read, files, message, text):
    with pytest.raises(InputError, match=re.escape(message)):
        read(files({"a.csv": text}))


def test_hints_settle_what_was_refused(read, files):
    folder = files({"a.txt": as_csv("", VALUES[:, :3], "walk")})
    data = read(folder, columns=("x", "y", "z", "kind"), rename={"kind": "label"}, rate=20, units={"x": "mg"})
    assert (data.rate_hz, data.labels, data.units) == (20, ["walk"], ["mg", "", ""])


def test_a_rate_stated_above_the_header_is_used(read, files):
    assert read(files({"a.csv": "Sampling rate: 25 Hz\n" + as_csv(NAMES, VALUES)}), rate=50).rate_hz == 25


def test_missing_values_stay_missing(read, files):
    cells = VALUES.astype(str)
    cells[3, 0], cells[5, 2], cells[7, 1], cells[9, 1] = "", "NaN", "#DIV/0!", "inf"
    values = read(files({"a.csv": as_csv(f"time,{NAMES}", TIMES, cells)})).recordings[0].values
    assert np.argwhere(np.isnan(values)).tolist() == [[3, 0], [5, 2], [7, 1], [9, 1]]


def test_a_garbled_number_counts_as_missing(read, files):
    cells = VALUES.copy()
    cells[7, 2], cells[9, 0] = -9999, 16
    values = read(files({"a.csv": as_csv(f"time,{NAMES}", TIMES, cells)})).recordings[0].values
    assert np.argwhere(np.isnan(values)).tolist() == [[7, 2]]


@pytest.mark.parametrize(("scale", "marker"), [(1, -9999), (9.81, -9999), (9.81, 999), (1, 1e6)])
def test_a_marker_counts_as_missing_however_common(read, files, scale, marker):
    cells = VALUES * scale
    cells[::10, 2] = marker
    values = read(files({"a.csv": as_csv(f"time,{NAMES}", TIMES, cells)})).recordings[0].values
    np.testing.assert_array_equal(np.isnan(values), cells == marker)


def test_other_readings_are_channels(read, files):
    data = read(files({"a.csv": as_csv("time,force (N),x,y,z", TIMES, VALUES[:, 3] + 1000, VALUES[:, :3])}))
    assert data.channels == ["x", "y", "z", "force (N)"]


@pytest.mark.parametrize("form", ["a sensor column", "empty cells"])
def test_sensors_that_take_turns_are_joined(read, files, form):
    if form == "a sensor column":
        text = as_csv("time,sensor,x,y,z", TIMES.repeat(2), ["acc", "gyro"] * 100, VALUES.reshape(-1, 3))
    else:
        cells = VALUES.astype(str).repeat(2, axis=0)
        cells[::2, 3:] = cells[1::2, :3] = ""
        text = as_csv(f"time,{NAMES}", TIMES.repeat(2), cells)
    data = read(files({"a.csv": text}))
    assert (data.channels, data.rate_hz) == (list(CHANNELS), 50)
    np.testing.assert_array_equal(data.recordings[0].values, VALUES)


def test_subjects_sorted_by_time_are_told_apart(read, files):
    both = np.stack([VALUES, VALUES + 1], axis=1).reshape(-1, 6)
    data = read(files({"a.csv": as_csv(f"user,time,{NAMES}", ["ann", "bo"] * 100, TIMES.repeat(2), both)}))
    assert ([recording.subject for recording in data.recordings], data.rate_hz) == (["ann", "bo"], 50)
    np.testing.assert_array_equal(data.recordings[0].values, VALUES)


def test_serial_captures_are_separate_recordings(read, files):
    text = NAMES + "\n" + "".join(as_csv("", capture) + "\n" for capture in np.split(VALUES, 4))
    text = text.replace("\n", "\n \n", 2)
    assert [len(recording.values) for recording in read(files({"a.csv": text}), rate=119).recordings] == [25] * 4


@pytest.mark.parametrize("name", ["a.csv", "a*.parquet"])
def test_blocks_and_parquet(read, files, tmp_path, monkeypatch, name):
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr(tables, "_BLOCK_CELLS", 300)
    labels = ["sit"] * 40 + ["walk, fast"] * 60
    text = as_csv(f"time,{NAMES},label", dated("%Y-%m-%d %H:%M:%S.%f"), VALUES, [f'"{label}"' for label in labels])
    folder = files({"a.csv": text})
    duckdb.read_csv(str(folder / "a.csv")).write_parquet(str(tmp_path / "a.parquet"))
    (tmp_path / "a.parquet").rename(folder / "a*.parquet")
    data = read(folder / name)
    (recording,) = data.recordings
    np.testing.assert_array_equal(recording.values, VALUES)
    np.testing.assert_allclose(recording.times - recording.times[0], TIMES, atol=1e-5)
    assert [data.labels[code] for code in recording.labels] == labels


@pytest.mark.parametrize("name", ["ax", "aX", "accX", "x_acc", "Accelerometer X", "ACCEL_X", "accl_x", "xacc"])
def test_spellings_of_one_channel(name):
    assert meaning(name) == ("", "acc", "x") != meaning(f"wrist {name}")


def test_text_in_brackets_is_no_sensor():
    assert meaning("x (m)").sensor == ""


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("Acc X (m/s²)", "m/s^2"),
        ("gyro_z_dps", "deg/s"),
        ("ax\uff08mg\uff09", "mg"),
        ("mag x (G)", "gauss"),
        ("x_g", ""),
    ],
)
def test_units_in_headers(header, unit):
    assert name_and_unit(header)[1] == unit
