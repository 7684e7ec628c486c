import json
import stat
import subprocess
import sys

import numpy as np
import pytest

from stella_cli.runtime.decisions import Rules
from stella_cli.runtime.enrolment import Enrolment
from stella_cli.runtime.stream import Stream
from tests.devices.parts import PYTHON_38
from tests.live.poses import HEADER, LEANING, X, Y, Z, csv_of, held, labels
from tests.recordings import as_csv

PROBE = held((X, 1), (LEANING, 1), (Y, 1), (Z, 1))


def enrol(bundle, label, samples):
    with Enrolment(bundle) as enrolment:
        enrolment.push(samples)
        return enrolment.save(label)


@pytest.mark.parametrize("label", ["leaning", "y"])
def test_a_running_stream_uses_an_enrolment_at_once_and_keeps_the_other_activities(compass, label):
    stream = Stream(bundle := compass(), rules=Rules(smooth_s=0.5))
    assert labels(stream.push(PROBE)) == list("xxyz")
    assert enrol(bundle, label, held((LEANING, 3)))["new_activity"] == (label == "leaning")
    predictions = stream.push(PROBE)
    assert labels(predictions) == ["x", label, "y", "z"]
    assert [each.probabilities.sum() for each in predictions] == pytest.approx([1] * 4)
    assert len(predictions[0].probabilities) == len(stream.labels)
    assert Stream(bundle, rules=Rules(reject_unfamiliar=True)).push(PROBE)[1].label == label
    stream.knowledge.erase()
    assert labels(stream.push(PROBE)) == list("xxyz")


def test_files_are_enrolled_privately_listed_and_erased(stella, compass, tmp_path):
    bundle = compass().folder
    names = np.repeat(["Leaning", "Z", "blink", "leaning"], [50, 50, 5, 50])
    (file := tmp_path / "me.csv").write_text(csv_of(held((LEANING, 2), (Z, 2), (X, 0.2), (LEANING, 2)), names))
    outcome = stella("enrol", bundle, file, "--json")
    added = {entry["label"].lower(): (entry["seconds"], entry["new_activity"]) for entry in outcome.json["added"]}
    assert added == {"leaning": (4, True), "z": (2, False)} and "Left out blink" in outcome.err
    stored = [bundle / "knowledge", *(bundle / "knowledge").iterdir()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in stored] == [0o700, 0o600, 0o600]
    assert "leaning" in stella("enrol", bundle, "--list").out.lower()
    assert [e["label"] for e in stella("enrol", bundle, "--erase", "LEANING", "--json").json["enrolled"]] == ["z"]
    assert stella("enrol", bundle, "--erase-all", "--json").json["erased"] == 1
    assert not list((bundle / "knowledge").iterdir())


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (csv_of(held((X, 0.5))), ["--label", "x"], "for longer"),
        (csv_of(held((X, 2))), [], "has no labels"),
        (csv_of(held((X, 2))), ["--label", " Unknown"], "cannot name an activity"),
        (csv_of(held((X * 100, 2))), ["--label", "x"], "the size that the model was trained on"),
        (csv_of(held((X, 2))), ["--list"], "give one of"),
        (
            as_csv(f"subject,{HEADER}", np.repeat(["a", "b"], 50), np.arange(100) / 25, held((X, 4))),
            ["--label", "x"],
            "2 people",
        ),
    ],
    ids=range(6),
)
def test_bad_enrolments_store_nothing(stella, compass, tmp_path, text, flags, message):
    (tmp_path / "me.csv").write_text(text)
    outcome = stella("enrol", (bundle := compass().folder), tmp_path / "me.csv", *flags)
    assert outcome.code == 2 and message in outcome.err
    assert not (bundle / "knowledge").exists()


def test_a_long_recording_is_thinned_and_a_damaged_file_is_passed_over(stella, compass, tmp_path):
    added = enrol(bundle := compass(), "leaning", held((LEANING, 300)))
    assert added["seconds"] == 300 and 64 <= added["windows"] <= 128
    (whole,) = (bundle.folder / "knowledge").iterdir()
    whole.with_name("torn.npz").write_bytes(whole.read_bytes()[:200])
    (tmp_path / "in.csv").write_text(csv_of(PROBE))
    outcome = stella("predict", bundle.folder, tmp_path / "in.csv")
    assert "leaning" in outcome.out and "torn.npz is damaged" in outcome.err


def test_windows_that_two_commands_stored_at_once_count_once_and_are_erased_together(stella, compass):
    enrol(bundle := compass(), "leaning", held((LEANING, 2)))
    (first,) = (bundle.folder / "knowledge").iterdir()
    moment, content = first.name.split("-")
    first.with_name(f"{int(moment) + 1}-{content}").write_bytes(first.read_bytes())
    assert len(stella("enrol", bundle.folder, "--list", "--json").json["enrolled"]) == 1
    assert stella("enrol", bundle.folder, "--erase", "leaning", "--json").json["erased"] == 1
    assert not list(first.parent.iterdir())


def test_a_device_enrols_from_a_pipe_and_keeps_it_across_releases(stella, compass, tmp_path):
    home, python = tmp_path / "device", PYTHON_38 if PYTHON_38.exists() else sys.executable
    enrol(first := compass(), "stays here", held((LEANING, 2)))

    def on_device(*flags, samples=PROBE):
        command = [python, home / "current/run.py", *flags]
        return subprocess.run(command, input=csv_of(samples), text=True, capture_output=True, check=True).stdout

    assert stella("deploy", first.folder, "--folder", home).code == 0
    added = json.loads(on_device("--enrol", "leaning", "--seconds", "2", samples=held((LEANING, 2), (Y, 5))))
    assert added["seconds"] == 2
    assert stella("deploy", compass("next", swap=True).folder, "--folder", home).code == 0
    assert [row.split(",")[2] for row in on_device().split()[1:]] == ["x", "leaning", "y", "z"]
    assert [entry["label"] for entry in json.loads(on_device("--list"))["enrolled"]] == ["leaning"]


def test_enrolling_loads_no_heavy_library(compass, tmp_path):
    (tmp_path / "me.csv").write_text(csv_of(held((LEANING, 2))))
    command = ["-X", "importtime", "-m", "stella_cli", "enrol", compass().folder, tmp_path / "me.csv", "--label", "a"]
    imports = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stderr
    assert "onnxruntime" in imports and not any(f" {name}\n" in imports for name in ("torch", "scipy", "sklearn"))
