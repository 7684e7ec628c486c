"""What `train`, `evaluate`, `export` and `quantize` make of flags and rates."""

import csv
import io

import pytest

from stella_cli.compiling.schemes import Request
from stella_cli.config.target import load_target
from tests.devices.parts import refused
from tests.recordings import CHANNELS, as_csv, motion, write_plain_csv


def test_a_model_of_resampled_recordings_never_guesses_the_rate_of_others(stella, tiny_profile, tmp_path):
    assert stella("train", tiny_profile, "--model", "linear", "--rate", "25Hz").code == 0
    assert stella("export", "--json").json["model"]["recorded_hz"] == 50
    (walk := tmp_path / "walk.csv").write_text(as_csv(",".join(("label", *CHANNELS)), "walking", motion(1, seconds=10)))
    for command in ("predict", "evaluate --data", "evaluate --stream --data", "personalize --data"):
        refused(stella(*command.split(), walk), "--rate")
    rows = list(csv.DictReader(io.StringIO(stella("predict", walk, "--rate", "50Hz", "--segments").out)))
    assert [(row["label"], float(row["end_s"])) for row in rows] == [("walking", 10)]
    scored = stella("evaluate", "--data", walk, "--rate", "50Hz", "--json").json["test"]
    assert (scored["windows"], scored["accuracy"]) == (19, 1)


def test_a_rate_that_the_training_files_needed_holds_for_later_ones(stella, tiny_profile, tmp_path):
    rows = [line.split(",") for line in write_plain_csv(tmp_path / "timed.csv").read_text().splitlines()]
    (bare := tmp_path / "bare.csv").write_text("\n".join(",".join(row[:3] + row[4:]) for row in rows))
    assert stella("train", tiny_profile, "--data", bare, "--model", "linear", "--rate", "50Hz").code == 0
    assert stella("evaluate", "--data", bare, "--json").json["test"]["windows"] == 5 * 3 * 19


def test_a_warning_about_the_data_is_given_once(stella, tiny_profile, tmp_path):
    data = write_plain_csv(tmp_path / "mine.csv")
    data.write_text(data.read_text() + "".join(f"1,sitting,brief,{row / 50},0,0,1,0,0,{row}\n" for row in range(20)))
    for command in (("train", tiny_profile, "--data", data, "--model", "linear"), ("export",)):
        assert stella(*command).err.count("Left out 1 of 16 recordings") == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate --units acc=g", "--data, which is not given"),
        ("export --front-end --stride 2s", "no stride"),
        ("quantize --scheme all --max-size 9MB", "--scheme auto"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(stella, command, cause):
    refused(stella(*command.split()), cause)


def test_an_llm_flag_on_a_model_without_one_is_named_and_changes_nothing(stella, tiny_profile):
    plain = stella("train", tiny_profile, "--model", "linear", "--json")
    flagged = stella("train", tiny_profile, "--model", "linear", "--tokens", "4", "--layout", "paper", "--json")
    assert flagged.json["run"] == plain.json["run"]
    assert "--tokens does nothing with --model linear" in flagged.err
    assert "does nothing" not in plain.err


@pytest.mark.parametrize("command", ["train", "sweep", "evaluate"])
def test_recordings_in_place_of_a_profile_or_a_run_lead_to_the_flag(stella, tiny_profile, command):
    for recordings in (tiny_profile.parent, tiny_profile.with_name("recordings.csv")):
        refused(stella(command, recordings), f"--data {recordings}")


def test_a_bundle_in_place_of_a_run_is_called_one(stella, compilers):
    compiler = compilers("linear")
    folder = compiler.bundle(Request(), load_target()).folder
    for reference in (folder, folder.name):
        refused(stella("quantize", reference, "--workspace", compiler.workspace.root), "is a bundle")
    refused(stella("export", folder.parent), "is not a run")
