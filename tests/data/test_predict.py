import ast
import csv
import io
import json
import select
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stella_cli import runtime
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.columns import Hints
from stella_cli.runtime.engines import open_engine
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.lines import predict_lines
from stella_cli.runtime.stream import Stream
from tests.bundles import write_bundle
from tests.recordings import CHANNELS, as_csv, motion

VALUES = np.concatenate([motion(label, seconds=4) for label in range(3)])
TIMES = np.arange(600) / 50
HEADER = "time," + ",".join(CHANNELS)
CLEAN = as_csv(HEADER, TIMES, VALUES)


def make_bundle(folder, **fields):
    statistics = {"channel_mean": VALUES.mean(axis=0).tolist(), "channel_std": VALUES.std(axis=0).tolist()}
    return write_bundle(folder, channels=CHANNELS, units=["g"] * 3 + ["rad/s"] * 3, **statistics | fields)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Takes 2 s at 25 Hz."""
    return make_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def predict(stella, bundle, tmp_path, monkeypatch):
    def run(text, *flags, piped=False, folder=bundle.folder):
        (tmp_path / "in.csv").write_text(text)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return stella("predict", folder, "-" if piped else tmp_path / "in.csv", *flags)

    return run


def rows(outcome):
    assert outcome.code == 0, outcome.err
    return list(csv.reader(outcome.out.splitlines()))


def brief(predictions):
    return [(round(each.start_s, 6), each.label, round(each.confidence, 5)) for each in predictions]


def test_it_prints_what_the_graph_gives(predict, bundle):
    table = rows(predict(as_csv(HEADER, TIMES[::2] + 100, VALUES[::2]), "--stride", "2.4s"))
    assert table[0] == ["start_s", "end_s", "label", "confidence"]
    assert [row[:2] for row in table[1:3]] == [["0.0", "2.0"], ["2.4", "4.4"]]
    scores = open_engine(bundle.model_path).run({"window": VALUES[::2][60:110].T[None].copy()})["scores"][0]
    assert table[2][2] == bundle.manifest.labels[scores.argmax()]
    assert float(table[2][3]) == pytest.approx(np.exp(scores).max() / np.exp(scores).sum(), abs=1e-4)


METRIC = VALUES * ([9.80665] * 3 + [180 / np.pi] * 3)
ALIKE = {
    "other names and order": (as_csv("gZ,gY,gX,aZ,aY,aX,timestamp", VALUES[:, ::-1], 1.7e12 + TIMES * 1000),),
    "stated units": (
        as_csv("t," + ",".join(f"{n} ({'m/s2' if 'acc' in n else 'dps'})" for n in CHANNELS), TIMES, METRIC),
    ),
    "given units": (as_csv(HEADER, TIMES, METRIC), "--units", "acc=m/s^2,gyro=deg/s"),
    "no header or time": (as_csv("", VALUES), "--columns", ",".join(CHANNELS), "--rate", "50Hz"),
    "title and decimal commas": ("My log\n\n" + CLEAN.replace(",", ";").replace(".", ","),),
    "torn lines": (CLEAN.replace("\n0.0,", "\n.3,0.1\n0.0,").replace("\n5.0,", "\nrebooting\n4.\n5.0,") + "12.0,0.",),
    "dates": (as_csv(HEADER, np.datetime64("2024-02-01T23:59:55.000") + np.arange(600) * 20, VALUES),),
    "whole seconds": (as_csv(HEADER, 1_700_000_000 + np.arange(600) // 50, VALUES),),
    "gravity apart": (
        as_csv(
            HEADER.replace("acc", "linear_acc") + ",grav_x,grav_y,grav_z",
            TIMES,
            VALUES - [0, 0, 1, 0, 0, 0],
            "0",
            "0",
            "1",
        ),
    ),
}


@pytest.mark.parametrize("piped", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize("case", ALIKE.values(), ids=ALIKE)
def test_files_and_pipes_as_they_come(predict, case, piped):
    expected = rows(predict(CLEAN))
    assert len(expected) == 12
    assert rows(predict(*case, piped=piped)) == expected


def test_gaps_keep_their_length_and_a_clock_reset_carries_on(predict):
    text = as_csv(HEADER, np.r_[0:200, 500:700, 0:200] / 50, VALUES)
    table = rows(predict(text, "--stride", "2s"))
    assert [float(row[0]) for row in table[1:]] == [0, 2, 10, 12, 14, 16]
    assert rows(predict(text, "--stride", "2s", piped=True)) == table


@pytest.mark.parametrize("piped", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (as_csv(HEADER, TIMES, VALUES * 9.81), "probably in m/s^2"),
        (as_csv(HEADER, TIMES, VALUES * ([1] * 3 + [57.3] * 3)), "probably in deg/s"),
        (as_csv(HEADER, TIMES, motion(0, 12) - [0, 0, 1, 0, 0, 0]), "gravity was removed"),
        (as_csv("time,acc_x,acc_y,acc_z", TIMES, VALUES[:, :3]), "lacks 3 of the 6 channels"),
        (as_csv(HEADER, TIMES[:30], VALUES[:30]), "as long as the model's window"),
        (as_csv("", VALUES), "--columns"),
        ("", "no rows"),
    ],
    ids=["m/s2", "deg/s", "no gravity", "channels", "short", "no header", "empty"],
)
def test_bad_input(predict, text, message, piped):
    outcome = predict(text, piped=piped)
    assert (outcome.code, outcome.out, message in outcome.err) == (2, "", True), outcome.err


@pytest.mark.parametrize("piped", [False, True])
def test_a_model_of_resampled_recordings_asks_for_the_rate(predict, tmp_path, piped):
    folder = make_bundle(tmp_path / "slower").folder
    replace(Bundle.open(folder).manifest, model={"recorded_hz": 50.0}).write(folder)
    text = as_csv(",".join(CHANNELS), VALUES)
    assert "recorded at 50.0 Hz" in predict(text, piped=piped, folder=folder).err
    assert rows(predict(text, "--rate", "50Hz", piped=piped, folder=folder)) == rows(predict(CLEAN))


@pytest.mark.parametrize("piped", [False, True])
def test_a_stated_unit_gives_way_only_to_one_that_is_insisted_on(predict, piped):
    header = "time,ax (g),ay (g),az (g),gx (deg/s),gy (deg/s),gz (deg/s)"
    text, expected = as_csv(header, TIMES, METRIC), [row[:3] for row in rows(predict(CLEAN))]
    assert "--units 'acc=m/s^2!'" in predict(text, piped=piped).err
    found = rows(predict(text, "--units", "acc=m/s^2!,gyro=rad/s", piped=piped))
    assert [row[:3] for row in found] == expected
    np.testing.assert_allclose(
        *([float(row[3]) for row in own[1:]] for own in (found, rows(predict(CLEAN)))), atol=1e-3
    )


def test_the_scale_check_can_be_waived(predict):
    assert len(rows(predict(as_csv(HEADER, TIMES, VALUES * 9.81), "--any-scale"))) == 12


def test_labels_stay_text(predict, tmp_path):
    labels = ["=1+1,\x1b[2J", "=2+2", "=3"]
    folder = make_bundle(tmp_path / "bundle", labels=labels).folder
    assert {row[2] for row in rows(predict(CLEAN, folder=folder))[1:]} <= {"'=1+1,\\x1b[2J", "'=2+2", "'=3"}
    document = predict(CLEAN, "--json", folder=folder).json
    assert {row["label"] for row in document["predictions"]} <= set(labels)
    assert predict(CLEAN, "--json", folder=folder, piped=True).json == document
    assert (
        list(map(json.loads, predict(CLEAN, "--format", "jsonl", folder=folder).out.splitlines()))
        == document["predictions"]
    )


def test_a_folder_names_its_recordings(stella, bundle, files):
    table = rows(stella("predict", bundle.folder, files({"a.csv": CLEAN, "b.csv": CLEAN})))
    assert [[row[0], row[4]] for row in table[::11]] == [["start_s", "recording"], ["10.0", "a.csv"], ["10.0", "b.csv"]]


@given(st.integers(0, 999), st.sampled_from([20, 25, 104]), st.sampled_from([0.3, 1, 3]), st.sampled_from([1, 4]))
def test_pushes_of_any_size_agree_and_come_at_once(bundle, seed, rate, stride, burst):
    random = np.random.default_rng(seed)
    steps = random.choice([1, 1.2, 0.8, 0, 200, -200], 600, p=[0.6, 0.19, 0.19, 0.016, 0.002, 0.002])
    times = (steps.cumsum() / rate)[np.arange(600) // burst * burst]
    engine = open_engine(bundle.model_path, threads=1)
    whole, single, eager = (Stream(bundle, stride_s=stride, engine=engine) for _ in range(3))
    one_by_one = [single.push(sample, time) for sample, time in zip(VALUES, times.tolist(), strict=True)]
    never_deferred = [eager._push_block(VALUES[row : row + 1], times[row : row + 1]) for row in range(600)]
    assert list(map(brief, one_by_one)) == list(map(brief, never_deferred))
    streamed = [prediction for batch in one_by_one for prediction in batch] + single.finish()
    pushed = whole.push(VALUES, times) + whole.finish()
    assert [each[:4] for each in streamed] == [each[:4] for each in pushed]


def test_a_static_graph_gets_one_window_at_a_time(bundle, tmp_path):
    fixed = make_bundle(tmp_path, batch=1)
    assert brief(Stream(fixed).push(VALUES, TIMES)) == brief(Stream(bundle).push(VALUES, TIMES))


@pytest.mark.parametrize("drift", [0, 1e-6])
def test_batches_are_used_only_where_they_change_nothing(bundle, drift):
    sizes = []

    class Engine:
        fixed_batch = None

        def run(self, inputs):
            sizes.append(len(inputs["window"]))
            return {"scores": inputs["window"][:, :3, 0] + drift * (sizes[-1] > 1)}

    stream = Stream(bundle, stride_s=0.12, engine=Engine())
    alone = [each.confidence for row in range(600) for each in stream.push(VALUES[row], TIMES[row])]
    sizes.clear()
    assert [each.confidence for each in Stream(bundle, stride_s=0.12, engine=Engine()).push(VALUES, TIMES)] == alone
    assert (32 in sizes) == (not drift)


def test_misuse_is_explained(bundle):
    with pytest.raises(InputError, match="6 values"):
        Stream(bundle).push([0, 0, 1])
    with pytest.raises(InputError, match="takes seconds"):
        Stream(bundle).push(VALUES, TIMES * 1000)
    with pytest.raises(InputError, match="stride"):
        Stream(bundle, stride_s=0.001)


def test_memory_stays_flat(bundle):
    stream = Stream(bundle, rate_hz=50)
    tracemalloc.start()
    sizes = []
    for _ in range(60):
        stream.push(VALUES)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[20] < VALUES.nbytes * 2


@given(st.lists(st.text('0123456789.,;:-e"\t nai\0', max_size=60), max_size=20), st.integers(0, 200))
def test_noise_on_the_line_is_survived_or_explained(bundle, noise, place):
    lines = CLEAN.splitlines()[:300]
    try:
        batches = predict_lines(Stream(bundle, threads=1), [lines[:place], noise, lines[place:]], Hints())
        assert sum(map(len, batches)) >= 2
    except InputError:
        assert place < 20


def test_the_runtime_folder_alone_answers_live_and_survives_a_closed_pipe(bundle, tmp_path):
    shutil.copytree(Path(runtime.__file__).parent, tmp_path / "runtime")
    command = [sys.executable, "-m", "runtime.runner", bundle.folder, "--format", "jsonl"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    lines = CLEAN.encode().splitlines(keepends=True)
    with subprocess.Popen(command, cwd=tmp_path, bufsize=0, **pipes) as process:
        process.stdin.write(b"".join(lines[:100]))
        assert select.select([process.stdout], [], [], 60)[0]
        assert json.loads(process.stdout.readline())["end_s"] == 2
        process.stdout.close()
        process.stdin.write(b"".join(lines[100:200]))
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_predict_loads_no_heavy_library(bundle, files):
    script = (
        "import sys, atexit; from stella_cli.commands.app import main; "
        "atexit.register(lambda: print([m for m in ('torch', 'scipy', 'sklearn', 'onnx') if m in sys.modules])); main()"
    )
    command = [sys.executable, "-c", script, "predict", bundle.folder, files({"a.csv": CLEAN})]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert (len(output), ast.literal_eval(output[-1])) == (13, [])
