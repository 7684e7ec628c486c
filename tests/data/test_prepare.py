import io
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from stella_cli.config.data import SplitSpec
from stella_cli.config.profile import load_profile
from stella_cli.data.corpus import Bouts, Corpus, Origin
from stella_cli.data.cutting import cut
from stella_cli.data.prepare import corpus_of, folds, prepare, windows_for, with_data_options
from stella_cli.data.split import split
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from tests.recordings import CHANNELS, LABELS, as_csv, motion, write_plain_csv

HEADER = "subject,label,time," + ",".join(CHANNELS)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_plain_csv(tmp_path_factory.mktemp("plain") / "plain.csv")


@pytest.fixture
def prepared(workspace):
    def run(path, profile=None, changes=None, **flags):
        return prepare(with_data_options(load_profile(profile, path), **flags).changed(changes or {}), workspace)

    return run


def people(data):
    return [sorted(set(windows.subjects.tolist())) for windows in (data.train, data.validation, data.test)]


def take(subject, label, values, rate=50):
    return as_csv(HEADER, subject, label, np.arange(len(values)) / rate, values)


def test_the_built_in_recordings(prepared):
    data = prepared(None)
    assert people(data)[1:] == [["7", "8"], ["10", "9"]]
    assert data.test.take(slice(2)).shape == (2, 6, 200)
    assert "forward elevation" in data.signature.labels
    assert data.signature.devices == (((0, 1, 2), (3, 4, 5)),)
    assert people(prepared(None, test_subjects=["7", "8"]))[1:] == [["10", "9"], ["7", "8"]]


def test_windows_hold_the_files_values_and_labels(prepared, plain):
    data = prepared(plain)
    assert people(data) == [["1", "2", "3"], ["4"], ["5"]]
    assert (data.signature.labels, data.signature.units[0]) == (LABELS, "g")
    second_of_walking = data.test.take(np.flatnonzero(data.test.labels == 1)[1:2])[0]
    np.testing.assert_allclose(second_of_walking.T, motion(1, seed=5)[50:150], atol=1e-5)


def test_fingerprint_follows_content_not_stride_or_place(prepared, plain, tmp_path):
    copy = write_plain_csv(tmp_path / "copy.csv")
    assert prepared(copy, stride=0.25).fingerprint == prepared(plain).fingerprint
    assert prepared(write_plain_csv(copy, seed=1)).fingerprint != prepared(plain).fingerprint
    assert prepared(plain, test_subjects=["1"]).fingerprint != prepared(plain).fingerprint


@pytest.mark.parametrize("name", ["samples.f32", "bouts.npy", "doubts.npy", "corpus.json"])
def test_a_damaged_cache_is_rebuilt(prepared, plain, workspace, name):
    expected = prepared(plain).train.take(slice(None))
    (cached,) = workspace.root.glob(f"data/*/{name}")
    with cached.open("r+b") as file:
        file.seek(140)
        file.write(b"\xff" * 8)
    np.testing.assert_array_equal(prepared(plain).train.take(slice(None)), expected)


def test_statistics_ignore_held_out_subjects(prepared, files):
    def mean(offset):
        takes = {
            f"{s}{n}.csv": take(s, LABELS[n], motion(n, seed=int(s)) + offset * (s > "2"))
            for s in "1234"
            for n in (0, 1)
        }
        return prepared(files(takes, str(offset))).signature.channel_mean

    assert mean(0) == mean(0.5)


def test_a_test_subject_sets_neither_rate_nor_window_nor_what_is_wild(workspace, files):
    def trained_on(name, rate, seconds, gyro_gain):
        short = [motion(n, 1.5, seed=seed) for seed in range(3) for n in (0, 1)]
        short[0][40, 3] = 9999
        contents = {f"{n}.csv": take(str(n // 2), LABELS[n % 2], values) for n, values in enumerate(short)}
        gains = np.repeat([1, gyro_gain], 3)
        contents |= {f"t{n}.csv": take("9", LABELS[n], motion(n, seconds, rate, 9) * gains, rate) for n in (0, 1)}
        profile = with_data_options(load_profile(None, files(contents, name)), test_subjects=["9"])
        data = prepare(profile, workspace)
        np.testing.assert_array_equal(corpus_of(profile, workspace).samples, data.train.samples)
        return data.signature, data.train.take(slice(None)).tolist()

    signature, windows = trained_on("alike", 50, 1.5, 1)
    assert (signature.rate_hz, signature.window_samples) == (50, 75)
    assert trained_on("faster, longer and larger", 100, 10, 1000) == (signature, windows)


def test_rate_and_channel_subsets(prepared, plain):
    assert prepared(plain, rate=25).recorded_hz == 50
    data = prepared(plain, changes={"data.channels": ["gyro", "AccZ"]}, rate=25)
    assert data.signature.channels == ("gyro_x", "gyro_y", "gyro_z", "acc_z")
    assert data.train.take(slice(1)).shape == (1, 4, 50)


def test_a_built_in_split_does_not_bind_other_data(prepared, plain):
    assert people(prepared(plain, "watch"))[2] == ["5"]
    with pytest.raises(InputError, match="no subject '77'"):
        prepared(plain, "watch", test_subjects=["77"])


@pytest.mark.parametrize("count", ["each", 2])
def test_folds_test_everyone_once(workspace, plain, count):
    tested = [people(prepare(fold, workspace))[2] for fold in folds(load_profile(None, plain), workspace, count)]
    assert sorted(subject for fold in tested for subject in fold) == list("12345")
    assert len(tested) == (5 if count == "each" else 2)


@pytest.mark.parametrize(("takes", "way"), [(1, "activity's time"), (4, "recordings")])
def test_one_subject_falls_back_and_says_so(prepared, files, takes, way):
    contents = {f"{n}-{k}.csv": take("me", LABELS[n], motion(n, 20, seed=k)) for n in (0, 1) for k in range(takes)}
    data = prepared(files(contents))
    assert way in data.held_out
    assert "does not speak for other people" in data.held_out
    assert all(set(windows.labels) == {0, 1} for windows in (data.train, data.validation, data.test))


def test_a_trimmed_copy_of_a_test_recording_is_not_trained_on(prepared, files):
    contents = {f"{s}{n}.csv": take(s, LABELS[n], motion(n, seed=int(s))) for s in "1234" for n in (0, 1)}
    honest = prepared(files(contents))
    data = prepared(files(contents | {"1x.csv": take("1", LABELS[1], motion(1, seed=4)[37:-20])}))
    assert (len(data.train), len(data.test)) == (len(honest.train), len(honest.test))


def test_overlapping_arrays_are_thinned_without_losing_their_samples(prepared, tmp_path):
    takes = [motion(label, seconds=60, seed=subject) for subject in range(3) for label in range(2)]
    windows = np.concatenate([sliding_window_view(take, 500, axis=0)[::50] for take in takes])
    for name, entries in {
        "X": windows,
        "Y": np.tile(np.repeat([0, 1], 51), 3),
        "pid": np.repeat(range(3), 102),
    }.items():
        np.save(tmp_path / f"{name}.npy", entries)
    train = prepared(tmp_path / "X.npy", data_rate=50).train
    assert np.isin(takes[0][:, 0], train.take(slice(None))[:, 0]).mean() > 0.8


def test_recordings_that_give_no_window_are_named(prepared, files, monkeypatch):
    takes = {
        f"{n}{label}.csv": take(str(n), LABELS[label], motion(label, 4, seed=n)) for n in range(3) for label in (0, 1)
    }
    folder = files(takes | {"brief.csv": take("1", LABELS[0], motion(0, 1)), "bare.csv": take("1", "", motion(0, 4))})
    monkeypatch.setattr(log, "handlers", [logging.StreamHandler(said := io.StringIO())])
    prepared(folder)
    warned = said.getvalue()
    assert "Left out 2 of 8 recordings" in warned and "bare.csv" in warned and "brief.csv" in warned


def test_windows_avoid_gaps_and_unlabelled_rows(prepared, files):
    labels = np.repeat(["sit", "null", "walk", "", "sit", "walk"], 150)
    times = np.r_[0:375, 1000:1525] / 50
    contents = {
        f"{s}.csv": as_csv("subject,label,time,acc_x", s, labels, times, np.sin(times) + times + int(s) / 9)
        for s in "123"
    }
    data = prepared(files(contents), window=1)
    assert np.abs(np.diff(data.train.take(slice(None)))).max() < 0.05
    rows = data.train.starts[:, None] + np.arange(50)
    assert data.signature.labels == ("sit", "walk")
    assert set(labels[rows].ravel()) == {"sit", "walk"}
    assert (data.train.labels == ((labels[rows] == "walk").mean(axis=1) > 0.5)).all()


def test_short_captures_shrink_only_the_default_window(prepared, tmp_path):
    short = write_plain_csv(tmp_path / "short.csv", seconds=1)
    assert prepared(short).signature.window_samples == 50
    with pytest.raises(InputError, match="longer than every recording"):
        prepared(short, window=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window.length": 60}, "longer than every recording"),
        ({"window.length": 0.01}, "Lengthen"),
        ({"window.rate": 1e6}, "too far"),
        ({"data.channels": ["mag_x"]}, "lacks 1 of the 1 channels"),
        ({"data.labels": dict.fromkeys(LABELS, "moving")}, "one label only"),
        ({"data.labels": dict.fromkeys(LABELS, "")}, "no labels"),
        ({"data.path": "/no/such/file.csv"}, "does not exist"),
        ({"data.reader": "other"}, "no reader"),
        ({"split.test_subjects": [1, 2, 3, 4, 5]}, "nothing to train on"),
        ({"split.folds": 9}, "at least 9 subjects"),
    ],
)
def test_bad_input(prepared, plain, workspace, changes, message):
    with pytest.raises(InputError, match=message):
        prepared(plain, changes=changes)
    assert not list(workspace.root.glob("partial/*/*"))


def test_other_recordings_are_brought_to_the_model(prepared, plain, files, workspace):
    signature = prepared(plain).signature
    values = motion(1, rate=100)
    names = "gz,gy,gx," + ",".join(f"a{axis} (m/s2)" for axis in "zyx")
    metric = values[:, ::-1] * [1, 1, 1, 9.80665, 9.80665, 9.80665]
    other = as_csv(f"time,activity,{names}", np.arange(1000) * 10, "WALKING", metric)
    windows = windows_for(signature, files({"a.csv": other}, "other"), workspace)
    same = windows_for(signature, files({"a.csv": take("1", "walking", values, 100)}, "same"), workspace)
    assert windows.labels.tolist() == [1] * 9
    np.testing.assert_allclose(windows.take(slice(None)), same.take(slice(None)), atol=1e-5)
    with pytest.raises(InputError, match="lacks the label dancing"):
        windows_for(
            signature, files({"a.csv": other.replace("WALKING", "dancing")}, "label"), workspace, skip_unknown=True
        )
    both = files({"b.csv": other}, "label")
    assert windows_for(signature, both, workspace, skip_unknown=True).labels.tolist() == [1] * 9
    with pytest.raises(InputError, match="lacks the label dancing"):
        windows_for(signature, both, workspace)
    with pytest.raises(InputError, match=r"probably in m/s\^2"):
        windows_for(signature, files({"a.csv": other.replace(" (m/s2)", "")}, "scale"), workspace)


@given(
    seed=st.integers(0, 10_000),
    subjects=st.integers(1, 5),
    by=st.sampled_from(["auto", "auto", "recording", "time"]),
    labelled_share=st.sampled_from([1, 0.3]),
)
def test_no_sample_reaches_two_splits(seed, subjects, by, labelled_share):
    random = np.random.default_rng(seed)
    ends = random.integers(1, 200, 80).cumsum()
    recordings = np.arange(80) // 4
    stretches = recordings + (random.random(80) < 0.2).cumsum()
    bouts = Bouts(np.r_[0, ends[:-1]], ends, random.integers(-1, 3, 80), stretches, recordings, np.zeros(80, int))
    origins = [Origin(str(number), str(number % subjects), "") for number in range(20)]
    rows = np.arange(ends[-1], dtype=np.float32)[:, None]
    corpus = Corpus(rows, bouts, origins, "files", ["row"], [""], [""], [], ["a", "b", "c"], 50)
    parts = split(corpus, bouts, SplitSpec(by=by), 20)
    windows = [cut(corpus, part, 20, 3, labelled_share) for part in (parts.train, parts.validation, parts.test)]
    covered = [part.take(slice(None))[:, 0].astype(int) for part in windows]
    assert all(map(len, covered))
    assert sum(len(np.unique(part)) for part in covered) == len(np.unique(np.concatenate(covered)))
    stretch_of = np.repeat(stretches, bouts.sizes)
    assert all((stretch_of[part[:, 0]] == stretch_of[part[:, -1]]).all() for part in covered)
    if by == "auto" and subjects > 2:
        assert sum(len(set(part.subjects)) for part in windows) == subjects
