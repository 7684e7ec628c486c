"""Public data sets: generated files in the documented layouts, downloads from a local server, and real files."""

import functools
import http.server
import io
import shutil
import threading

import numpy as np
import pytest
from scipy.io import savemat

from stella_cli.config.profile import load_profile
from stella_cli.data.datasets import native
from stella_cli.data.datasets.catalog import catalog
from stella_cli.data.prepare import prepare
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import file_sha256
from tests.recordings import as_csv

random = np.random.default_rng(0)


def numbered(rows, width):
    """Each column holds its own number, from 0, plus a little noise."""
    return (np.arange(width) + random.uniform(0, 0.2, (rows, width))).round(2)


def text(width, label_column, codes, rows, separator=" ", rate=None):
    matrix = numbered(len(codes) * rows, width)
    matrix[:, label_column] = np.repeat(codes, rows)
    if rate:
        matrix[:, 0] = np.arange(len(matrix)) / rate
    buffer = io.StringIO()
    np.savetxt(buffer, matrix, "%.10g", separator)
    return buffer.getvalue()


def mat(**variables):
    buffer = io.BytesIO()
    savemat(buffer, variables)
    return buffer.getvalue()


def usc_had():
    return {
        f"USC-HAD/Subject{subject}/a{activity}t1.mat": mat(sensor_readings=numbered(500, 6), subject="99")
        for subject in (1, 11, 12, 13, 14)
        for activity in (1, 12)
    }


def mhealth():
    return {f"MHEALTHDATASET/mHealth_subject{s}.log": text(24, 23, [0, 4, 12], 200, "\t") for s in (1, 2, 3)}


def pamap2():
    contents = {f"Protocol/subject{s}.dat": text(54, 1, [0, 7, 24], 500, rate=100) for s in (101, 104, 105)}
    return contents | {"Optional/subject101.dat": text(54, 1, [9], 5)}


def opportunity(column, codes, rows):
    return {
        f"dataset/{run}.dat": text(250, column, codes, rows) for run in ("S1-ADL1", "S1-ADL2", "S2-ADL4", "S4-ADL5")
    }


def skoda():
    matrix = numbered(1500, 71)
    matrix[:, 0] = np.repeat([48, 32, 57], 500)
    return {"SkodaMiniCP_2015_08/right_classall_clean.mat": mat(right_classall_clean=matrix)}


def hhar():
    def sensor(first, late_ms):
        rows = np.tile(np.arange(1500), 3)
        columns = rows, 1424700000000 + rows * 10 + late_ms, rows * 10**7, numbered(4500, 6)[:, first : first + 3]
        people, labels = np.repeat(list("abc"), 1500), np.tile(np.repeat(["bike", "null", "stairsup"], 500), 3)
        header = "Index,Arrival_Time,Creation_Time,x,y,z,User,Model,Device,gt"
        return as_csv(header, *columns, people, "gear", "gear_1", labels)

    contents = {"Watch_accelerometer.csv": sensor(0, 0), "Watch_gyroscope.csv": sensor(3, 4)}
    return contents | {"Phones_gyroscope.csv": sensor(0, 0)}


def gotov():
    times, labels = 1.45e12 + np.arange(300) * 12, np.repeat(['"walkingSlow"', "NA", '"stakingShelves"'], 100)
    return {
        f"GOTOV0{person}/GOTOV0{person}-GENEActiv-{place}.csv": as_csv(
            '"","time","x","y","z","labels"', np.arange(300), times, numbered(300, 9)[:, 3 * n : 3 * n + 3], labels
        )
        for person in (2, 3, 4, 5)
        for n, place in enumerate(("ankle", "chest", "wrist")[: 3 if person < 5 else 2])
    }


def ego4d():
    header = "component_idx,component_timestamp_ms,canonical_timestamp_ms,gyro_x,gyro_y,gyro_z,accl_x,accl_y,accl_z"
    times = (np.arange(1200) * 4.975).astype(str)
    times[[5, 6, 7, 8]] = "", "9e15", times[8], times[7]
    contents = {}
    for part in ("train", "val", "test"):
        contents[f"imu/v{part}.csv"] = as_csv(header, "0", np.arange(1200), times, numbered(1200, 6))
        rows = f'v{part},1.5,"walks, slowly",Locomotion\nv{part},4.5,cuts,Essential Operation\n'
        contents[f"{part}.csv"] = "video_uid,timestamp_sec,narration_text,action\n" + rows
    return contents


def blocks(firsts, size):
    return [first + offset for first in firsts for offset in range(size)]


BODY = blocks((37, 50, 63, 76, 89), 9)
# profile: files, the columns that become channels, samples in a window, labels, test subjects
LAYOUTS = {
    "usc-had": (usc_had, list(range(6)), 100, "elevator down, walking forward", "13 14"),
    "usc-had-5s": (usc_had, list(range(6)), 500, "elevator down, walking forward", "13 14"),
    "mhealth": (mhealth, [0, 1, 2, *range(5, 23)], 200, "jumping, walking", "1"),
    "pamap2": (pamap2, blocks((4, 10, 13, 21, 27, 30, 38, 44, 47), 3), 500, "nordic walking, rope jumping", "104"),
    "hhar": (hhar, list(range(6)), 100, "biking, walking upstairs", "a"),
    "gotov": (gotov, list(range(9)), 24, "stacking shelves, walking slow", "GOTOV04"),
    "skoda": (skoda, blocks(range(2, 71, 7), 6), 24, "check steering wheel, write on notepad", "1"),
    "opportunity-locomotion": (lambda: opportunity(243, [0, 5], 150), BODY, 150, "lying, random movement", "2"),
    "opportunity-gestures": (
        lambda: opportunity(249, [407521, 0, 0, 405506], 100),
        *(BODY, 256, "drink from cup, toggle switch", "2"),
    ),
    "ego4d": (ego4d, [3, 4, 5, 0, 1, 2], 50, "Locomotion, Task Operation", "vtest"),
}


@pytest.mark.parametrize("profile", LAYOUTS)
def test_documented_layouts(files, workspace, profile):
    contents, columns, samples, labels, tested = LAYOUTS[profile]
    data = prepare(load_profile(profile, files(contents())), workspace)
    assert np.floor(data.signature.channel_mean).tolist() == columns
    assert (data.signature.window_samples, ", ".join(data.signature.labels)) == (samples, labels)
    assert " ".join(sorted(set(data.test.subjects))) == tested


@pytest.mark.parametrize("contents", [hhar, gotov, ego4d])
def test_tables_that_were_saved_again_are_still_recognised(read, files, contents):
    def saved_again(text):
        if "video_uid" in text:
            return text
        header, *rows = (";".join(line.split(",")[::-1]) for line in text.splitlines())
        return "\r\n".join([header.upper().replace("_", " "), *rows])

    clean = read(files(texts := contents()))
    other = read(files({name: saved_again(text) for name, text in texts.items()}, "other"))
    assert (other.reader, other.labels) == (clean.reader, clean.labels)
    np.testing.assert_array_equal(other.recordings[0].values, clean.recordings[0].values)


@pytest.mark.parametrize(
    ("name", "content"),
    [("Subject1/a1t1.mat", b"MATLAB"), ("Subject1/a1t1.mat", mat(other=1)), ("mHealth_subject1.log", "1\t2\t3\n")],
    ids=["truncated", "other variable", "too narrow"],
)
def test_damaged_files(read, files, name, content):
    with pytest.raises(InputError, match="Download the data set again"):
        read(files({name: content}))


def test_every_reader_has_its_entry_and_profile():
    for name, reader in native.READERS.items():
        assert load_profile(name).data.reader == name
        assert catalog()[reader.dataset].citation


@pytest.fixture
def server(files, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = files({"page.zip": "<html>Sign in</html>"}, "served")
    shutil.make_archive(str(folder / "usc"), "zip", files(usc_had()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", folder
        running.shutdown()


def test_a_fetched_data_set_is_found_by_its_profiles(stella, workspace, server, monkeypatch):
    address, folder = server
    with pytest.raises(InputError, match="stella data fetch usc-had"):
        prepare(load_profile("usc-had-5s"), workspace)
    known = {"url": f"{address}/usc.zip", "sha256": file_sha256(folder / "usc.zip")}
    monkeypatch.setitem(catalog(), "usc-had", catalog()["usc-had"].changed(known))
    first = stella("data", "fetch", "usc-had")
    assert all(word in first.out for word in ("verified", "Zhang", "licence"))
    (workspace.root / "downloads/usc-had/usc-had.zip").write_bytes(b"PK")
    assert "made again" in stella("data", "fetch", "usc-had").err
    (folder / "usc.zip").unlink()
    assert stella("data", "fetch", "usc-had", "--json").json["profiles"] == ["usc-had"]
    assert len(prepare(load_profile("usc-had-5s"), workspace).test) == 4


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("mhealth", "usc.zip", "checksum"),
        ("pamap2", "usc.zip", "checksum"),
        ("skoda", "usc.zip", "is not SKODA"),
        ("usc-had", "page.zip", "unzipped"),
        ("usc-had", "missing.zip", "could not be downloaded"),
        ("unheard-of", "usc.zip", "Choose one of"),
    ],
)
def test_a_bad_download_leaves_nothing(stella, workspace, server, name, file, message):
    outcome = stella("data", "fetch", name, "--url", f"{server[0]}/{file}")
    assert (outcome.code, message in outcome.err) == (2, True)
    assert not list(workspace.root.rglob("*.zip"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("USC-HAD.zip", (840, 2_811_490, 100, 6, 14, 12)),
        ("mhealth-6ch.zip", (10, 336_888, 50, 6, 10, 12)),
        ("tug-watch.zip", (223, 262_553, 104, 6, 23, 5)),
        ("classyglass-1A.zip", (129, 2_968_990, 100, 6, 12, 11)),
        ("exports/actigraph.csv", (1, 4989, 40, 3, 0, 0)),
        ("exports/arduino-serial.zip", (20, 2380, 119, 6, 0, 2)),
        ("exports/edge-impulse.zip", (84, 52_500, 62.5, 3, 0, 5)),
        ("exports/phyphox.zip", (1, 62_486, 103, 6, 0, 0)),
        ("exports/sensor-logger-earbud.zip", (1, 2844, 50, 9, 0, 0)),
        ("exports/sensor-logger-phone.zip", (1, 48_105, 99.8, 9, 0, 0)),
        ("exports/uea-basicmotions.zip", (80, 8000, 119, 6, 0, 4)),
        ("formats/mhealth", (2, 72, 50, 21, 2, 12)),
        ("formats/hhar", (1, 2000, 101, 3, 0, 0)),
        ("formats/ego4d", (1, 3, 201, 6, 1, 0)),
    ],
)
def test_real_files(stella, shared_data, name, expected):
    found = stella("data", "inspect", shared_data / name, "--rate", "119Hz", "--json").json
    counts = (len(found[key]) for key in ("channels", "subjects", "labels"))
    assert (found["recordings"], found["samples"], found["rate_hz"], *counts) == expected


def test_a_real_pamap2_row(read, files, shared_data):
    (recording,) = read(files({"subject101.dat": (shared_data / "formats/pamap2/one_row.dat").read_text()})).recordings
    gravity = np.linalg.norm(recording.values.reshape(3, 3, 3)[:, 0], axis=1)
    np.testing.assert_allclose(gravity, 9.8, atol=0.3)
