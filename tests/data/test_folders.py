"""Recordings spread over several files: apps' exports, paths, index files, arrays and archives."""

import io
import json
import pickle
import zipfile

import cbor2
import numpy as np
import pytest

from stella_cli.data import source
from stella_cli.data.source import stamp, stamped_once
from stella_cli.runtime.errors import InputError
from tests.recordings import CHANNELS, as_csv, motion

TIMES = np.arange(200) / 50
VALUES = motion(1, seconds=4)
TAKE = as_csv("time,ax,ay,az", TIMES, VALUES[:, :3])


def described(data):
    return [(r.subject, data.labels[r.labels[0]] if r.labels[0] >= 0 else None, r.part) for r in data.recordings]


def zipped(contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_sensor_files_are_joined_on_time(read, files):
    slow = np.r_[10:40, 60:100] / 25 + 0.003
    folder = files(
        {
            "Accelerometer.csv": as_csv('"Time (s)","X (m/s^2)","Y (m/s^2)","Z (m/s^2)"', TIMES, VALUES[:, :3]),
            "Gyroscope.csv": as_csv('"Time (s)","Z (rad/s)","Y (rad/s)","X (rad/s)"', slow, 3 * slow, 2 * slow, slow),
            "Location.csv": as_csv("Time (s),Height (m),Velocity (m/s)", TIMES, TIMES, TIMES),
            "meta/device.csv": "property,value\nbuild,9806\n",
        }
    )
    data = read(folder)
    (recording,) = data.recordings
    assert (data.channels, data.units[::3], recording.rows_read) == (list(CHANNELS), ["m/s^2", "rad/s"], 270)
    in_gap = (recording.times > slow[29]) & (recording.times < slow[30])
    assert np.isnan(recording.values[in_gap, 3:]).all()
    np.testing.assert_allclose(recording.values[~in_gap, 3:], np.outer(recording.times[~in_gap], [1, 2, 3]), rtol=1e-6)


def test_sensors_on_different_clocks_are_refused(read, files):
    late = as_csv("time,x,y,z", TIMES + 100, VALUES[:, 3:])
    with pytest.raises(InputError, match="same clock"):
        read(files({"acc.csv": TAKE, "gyro.csv": late}))


def test_devices_worn_together_are_joined(read, files):
    text = as_csv("time,ax,ay,az", TIMES + 1.7e9, VALUES[:, :3])
    data = read(files({"s1_wrist.csv": text, "s1_ankle.csv": text}))
    assert data.channels == [f"{place}_a{axis}" for place in ("ankle", "wrist") for axis in "xyz"]


@pytest.mark.parametrize(("standardised", "unit"), [("false", "g"), ("true", "m/s^2")])
def test_sensor_logger_earbud_units_follow_its_setting(read, files, standardised, unit):
    header = "time,seconds_elapsed,yaw," + ",".join(f"{s}{a}" for s in ("rotationRate", "acceleration") for a in "ZYX")
    contents = {
        "Headphone.csv": as_csv(header, 1.7e18 + TIMES * 1e9, TIMES, "1", VALUES[:, ::-1]),
        "Annotation.csv": "",
    }
    data = read(files(contents | {"Metadata.csv": f"version,standardisation\n3,{standardised}\n"}))
    assert (data.channels[0], data.units) == ("linear_acc_x", [unit] * 3 + ["rad/s"] * 3)
    np.testing.assert_array_equal(data.recordings[0].values, VALUES)


def test_units_are_converted_between_files_and_unstated_ones_are_caught(read, files):
    metric = VALUES[:, :3] * 9.80665
    stated = {"a.csv": TAKE.replace("ax,ay,az", "ax (g),ay (g),az (g)")}
    stated["b.csv"] = as_csv("time,Acc Z (m/s2),Acc Y (m/s2),Acc X (m/s2)", TIMES, metric[:, ::-1])
    np.testing.assert_allclose(read(files(stated)).recordings[1].values, VALUES[:, :3], atol=1e-6)
    with pytest.raises(InputError, match="units differ"):
        read(files({"a.csv": TAKE, "b.csv": as_csv("time,ax,ay,az", TIMES, metric)}, "mixed"))


@pytest.mark.parametrize(
    ("form", "people"),
    [
        ("{who}/{what}.csv", ("ann", "bo")),
        ("{what}/{who}.csv", ("ann", "bo")),
        ("export/{who}_{what}_trial1.csv", ("ann", "bo")),
        ("{what}_{who}_2024-01-05.csv", ("s01", "s02")),
        ("Subject{who}/{what}/acc.csv", ("1", "2")),
    ],
)
def test_subjects_and_labels_from_paths(read, files, form, people):
    pairs = [(who, what) for who in people for what in ("squats", "walking")]
    data = read(files({form.format(who=who, what=what): TAKE for who, what in pairs}))
    assert sorted(described(data)) == [(who, what, "") for who, what in pairs]


def test_sessions_are_not_taken_for_people(read, files):
    names = [f"{who}/s{take}/{label}.csv" for who in ("ann", "bo", "cy") for take in (1, 2) for label in ("sit", "run")]
    folder = files(dict.fromkeys(names, TAKE))
    with pytest.raises(InputError, match="may be the subject: s1, s2; or ann, bo, cy"):
        read(folder)
    assert {r.subject for r in read(folder, path_pattern="{subject}/*/{label}").recordings} == {"ann", "bo", "cy"}
    names = [f"{where}/s{who}/sit.csv" for where in ("indoors", "outdoors") for who in (1, 2, 3)]
    labelled = as_csv("time,ax,ay,az,label", TIMES, VALUES[:, :3], "sit")
    assert {r.subject for r in read(files(dict.fromkeys(names, labelled), "more")).recordings} == {"s1", "s2", "s3"}


def test_given_units_are_those_of_the_files_that_state_none(read, files):
    bare, stated = as_csv("time,gx,gy,gz", TIMES, VALUES[:, 3:]), "time,gx (dps),gy (dps),gz (dps)"
    folder = files({"1.csv": bare, "2.csv": as_csv(stated, TIMES, np.degrees(VALUES[:, 3:]))})
    for recording in read(folder, units={"gyro": "rad/s"}).recordings:
        np.testing.assert_allclose(recording.values, VALUES[:, 3:], atol=1e-6)


def test_two_word_labels_stay_whole(read, files):
    names = ["run fast", "run slow", "walk fast", "walk slow"]
    assert read(files({f"{name.replace(' ', '_')}_1.csv": TAKE for name in names})).labels == names


def test_ambiguous_paths_ask_for_a_pattern(read, files):
    folder = files({f"{a}/{b}.csv": TAKE for a in ("ann", "bo") for b in ("lob", "serve")})
    with pytest.raises(InputError, match="--path-pattern"):
        read(folder)
    assert described(read(folder, path_pattern="{subject}/{label}"))[1] == ("ann", "serve", "")


def test_small_files_that_share_a_query_stay_apart(read, files):
    labels = ["sit", "sit", "walk", "walk", "sit"]
    takes = [motion(1, seconds=1 + n, seed=n).round(3) for n in range(5)]
    header = f"time,label,{','.join(CHANNELS)}"
    texts = [as_csv(header, np.arange(len(take)) / 50, label, take) for take, label in zip(takes, labels, strict=True)]
    texts[1], texts[3] = texts[1] + "\n\n9,si", texts[3].replace(",", ";")
    data = read(files({f"{number}.csv": text for number, text in enumerate(texts)}))
    assert [{data.labels[code] for code in r.labels} for r in data.recordings] == [{label} for label in labels]
    for recording, take in zip(data.recordings, takes, strict=True):
        np.testing.assert_array_equal(recording.values, take)


def test_an_index_by_subject_and_take(read, files):
    take = as_csv("time,x,y,z", np.arange(200) / 50, VALUES[:, :3])
    index = "subject,trial,start,end,label\n1,a,0,4,sit\n1,b,0,4,run\n2,A,0,4,hop\n"
    data = read(files({"s1/a.csv": take, "s1/b.csv": take, "s2/a.csv": take, "notes.csv": index}))
    assert [label for _, label, _ in described(data)] == ["sit", "run", "hop"]


def test_an_index_file(read, files):
    index = "My index\nFile;Participant;Activity;Split\nC:\\logs\\raw\\1.csv;ann;sit;train\n2;bo;walk;test\n"
    data = read(files({"raw/1.csv": TAKE, "raw/2.csv": TAKE, "raw/3.csv": TAKE, "index.csv": index}))
    assert described(data) == [("ann", "sit", "train"), ("bo", "walk", "test"), ("", None, "")]


@pytest.mark.parametrize(
    ("origin", "intervals"),
    [
        (0, "start,end,label\n0,1,sit\n2,4,walk\n"),
        (500, "start,end,label\n500,501,sit\n502,504,walk\n"),
        (500, "onset;duration;activity\n0;1;sit\n2,0;2;walk\n"),
        (0, "start_ms,end_ms,label\n0,1000,sit\n2000,4000,walk\n"),
        (0, "start_s,duration_ms,label\n0,1000,sit\n2,2000,walk\n"),
        (0, "start_ms,duration,label\n0,0:01,sit\n2000,0:02,walk\n"),
        (1.7e9, "start,duration (s),label\n1700000000000,1,sit\n1700000002000,2,walk\n"),
        (1.7e9, "start,duration_ms,label\n2023-11-14 22:13:20,1000,sit\n2023-11-14 22:13:22,2000,walk\n"),
        (0, "start_row,end_row,label\n0,50,sit\n100,200,walk\n"),
        (1.7e9, "from,to,label\n0:00,0:01,sit\n0:02,0:04,walk\n"),
        (1.7e9, "start,end,label\n1700000000000,1700000001000,sit\n1700000002000,1700000004000,walk\n"),
        (1.7e9, "start,end,label\n22:13:20,22:13:21,sit\n22:13:22,22:13:24,walk\n"),
        (1.7e9, "start,duration,label\n2023-11-14 22:13:20,1,sit\n2023-11-14T23:13:22+01:00,2,walk\n"),
    ],
)
def test_labelled_intervals(read, files, origin, intervals):
    data = read(files({"a.csv": as_csv("time,x,y,z", TIMES + origin, VALUES[:, :3]), "labels.csv": intervals}))
    assert data.recordings[0].labels.tolist() == [0] * 50 + [-1] * 50 + [1] * 100


@pytest.mark.parametrize("intervals", ["0,30,sit\n30,60,walk", "5,35,sit\n35,65,walk"])
def test_intervals_fit_a_clock_that_starts_a_little_late(read, files, intervals):
    log = as_csv("time,x,y,z", 5 + np.arange(3000) / 50, motion(1, seconds=60)[:, :3])
    data = read(files({"a.csv": log, "labels.csv": f"start,end,label\n{intervals}\n"}))
    assert data.recordings[0].labels.tolist() == [0] * 1500 + [1] * 1500


def test_a_train_beside_a_bus_is_not_silently_unlabelled(read, files):
    folder = files({f"{mode}/1.csv": TAKE for mode in ("bus", "car", "train")})
    with pytest.raises(InputError, match="a label or the training set"):
        read(folder)
    assert read(folder, path_pattern="{label}/*").labels == ["bus", "car", "train"]


def test_recordings_in_an_unread_format_are_named(stella, files):
    outcome = stella("data", "inspect", files({"sit.csv": TAKE, "walk.csv": TAKE, "run.xlsx": b"PK"}))
    assert (outcome.code, "cannot be read: run.xlsx" in outcome.err) == (0, True)


@pytest.mark.parametrize(("origin", "moment"), [(0, 1), (500, 1), (500, 501), (1.7e9, 1), (1.7e9, 1.7e9 + 1)])
def test_labelled_moments(read, files, origin, moment):
    moments = f'video_uid,timestamp_sec,narration_text,action,action_id\n\'-a,{moment},"sits,\nslowly",sit,0\n'
    take = as_csv("time,ax,ay,az", origin + TIMES, VALUES[:, :3])
    (recording,) = read(files({"-a.csv": take, "labels/val.csv": moments})).recordings
    assert (recording.part, recording.labels.tolist()) == ("validation", [-1] * 25 + [0] * 50 + [-1] * 125)


def test_an_index_may_give_only_the_split(read, files):
    data = read(files({"sit_1.csv": TAKE, "walk_1.csv": TAKE, "parts.csv": "file,split\nsit_1,train\nwalk_1,test\n"}))
    assert described(data) == [("", "sit", "train"), ("", "walk", "test")]


@pytest.mark.parametrize(
    ("names", "parts"),
    [
        (["X_test", "X_train", "X_val"], ["test", "train", "validation"]),
        (["test-data/a", "training-data/a"], ["test", "train"]),
        (["harTest", "harTrain"], ["test", "train"]),
        (["walk", "walk_test"], ["", ""]),
    ],
)
def test_a_word_in_a_name_marks_the_split_where_both_sides_are_named(read, files, names, parts):
    take = as_csv("time,ax,ay,az,label", TIMES, VALUES[:, :3], "walk")
    assert [r.part for r in read(files({f"{name}.csv": take for name in names})).recordings] == parts


def test_files_share_a_layout_only_if_they_begin_alike(read, files):
    clocks = [TIMES, TIMES + 1, [f"12:00:{time:06.3f}" for time in TIMES], TIMES, TIMES]
    takes = [as_csv("time,ax,ay,az", clock, VALUES[:, :3]) for clock in clocks]
    takes[3:] = as_csv("time,az,ay,ax", TIMES, VALUES[:, 2::-1]), TAKE.replace("\n", "\n,g,g,g\n", 1)
    for recording in read(files({f"{number}.csv": take for number, take in enumerate(takes)})).recordings:
        np.testing.assert_array_equal(recording.values, VALUES[:, :3])
        np.testing.assert_allclose(recording.times - recording.times[0], TIMES, atol=1e-9)


def test_doubtful_intervals_are_refused(read, files):
    with pytest.raises(InputError, match="start_row"):
        read(files({"a.csv": TAKE, "labels.csv": "start,end,label\n0,50,sit\n100,200,walk\n"}))
    with pytest.raises(InputError, match="Name both units"):
        read(files({"a.csv": TAKE, "labels.csv": "start,duration_ms,label\n0,1000,sit\n2,2000,walk\n"}, "units"))
    with pytest.raises(InputError, match="which of"):
        read(files({"a.csv": TAKE, "b.csv": TAKE, "labels.csv": "start,end,label\n0,1,sit\n"}, "two"))


def test_edge_impulse(read, files):
    sensors = [{"name": f"acc{axis}", "units": "m/s2"} for axis in "XYZ"]
    sample = {"payload": {"interval_ms": 16, "sensors": sensors, "values": VALUES[:, :3].tolist()}}
    spans = [{"label": "sit", "startIndex": 0, "endIndex": 49}, {"label": "walk", "startIndex": 50, "endIndex": 199}]
    entries = [
        {"path": "testing/x.1.json", "category": "testing", "label": {"type": "label", "label": "wave"}},
        {"path": "training/x.2.cbor", "category": "training", "label": {"type": "multi-label", "labels": spans}},
    ]
    contents = {"testing/x.1.json": json.dumps(sample), "training/x.2.cbor": cbor2.dumps(sample)}
    data = read(files(contents | {"info.labels": json.dumps({"files": entries})}))
    assert (described(data), data.rate_hz) == ([("", "wave", "test"), ("", "sit", "train")], 62.5)
    assert data.recordings[1].labels.tolist() == [0] * 50 + [1] * 150


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize("alone", ["", "X.npy"])
def test_numpy_windows(read, files, axes, alone):
    x = VALUES.reshape(2, 100, 6)
    contents = {"X.npy": npy(x.transpose(axes)), "Y.npy": npy(["sit", "walk"]), "pid.npy": npy([7, 8])}
    data = read(files(contents) / alone, rate=30)
    assert described(data) == [("7", "sit", ""), ("8", "walk", "")]
    np.testing.assert_array_equal(data.recordings[1].values, x[1])


def test_numpy_is_never_unpickled(read, files, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    for number, labels in enumerate((npy(np.array([Trap(), Trap()])), pickle.dumps(Trap()))):
        with pytest.raises(InputError, match="never loaded"):
            read(files({"X.npy": npy(VALUES.reshape(2, 100, 6)), "Y.npy": labels}, str(number)), rate=30)
    assert not (tmp_path / "ran").exists()


def test_uea(read, files):
    text = "# two cases\n@dimensions 2\n@classLabel true a b\n@data\n1,3,2,?:4,6,5,7:a\n3,1,2:9,5,8:b\n"
    data = read(files({"Toy_TEST.ts": text}), rate=10)
    assert described(data) == [("", "a", "test"), ("", "b", "test")]
    assert data.recordings[1].values.tolist() == [[3, 9], [1, 5], [2, 8]]
    with pytest.raises(InputError, match="Line 7"):
        read(files({"Toy_TEST.ts": text + "1,2:3"}), rate=10)


def test_archives_nest_and_write_nothing_outside(read, files, tmp_path):
    inner = zipped({"../../walk.csv": TAKE, f"{tmp_path}/sit.csv": TAKE, "__MACOSX/._walk.csv": "junk"})
    data = read(files({"all.zip": zipped({"inner.zip": inner, "README.txt": "1 2 3"})}) / "all.zip")
    assert data.labels == ["sit", "walk"]
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["all.zip"]


def test_archive_limits_and_damage(read, files, monkeypatch):
    monkeypatch.setattr(source, "_FREELY_EXPANDED_BYTES", 1000)
    whole = zipped({"a.csv": TAKE})
    cases = {"limit": zipped({"a.csv": "0" * 2_000_000}), "unzipped": whole[:-30]}
    cases["cannot be unzipped"] = whole[:500] + bytes(50) + whole[550:]
    for message, content in cases.items():
        with pytest.raises(InputError, match=message):
            read(files({"a.zip": content}) / "a.zip")


def test_a_stamp_follows_the_files_except_while_it_is_held(tmp_path):
    with stamped_once():
        before = stamp(tmp_path)
        (tmp_path / "new.csv").touch()
        assert stamp(tmp_path) == before
    after = stamp(tmp_path)
    (tmp_path / "new.csv").write_text("1")
    assert len({before, after, stamp(tmp_path)}) == 3
