"""Families with memory in a search, a sweep and an analysis."""

import shlex

import pytest

from stella_cli.runtime.bundle import Bundle
from tests.recordings import write_plain_csv

PROFILE = """
[data]
path = "recordings.csv"
[window]
length = "1s"
[model]
context = {{ windows = {windows} }}
[recipe.encoder]
min_steps = {steps}
max_steps = {steps}
batch_size = 4
[recipe.sequence]
min_steps = {steps}
max_steps = {steps}
batch_size = 4
"""


@pytest.fixture
def profile(tmp_path):
    def write(windows=3, steps=3):
        (tmp_path / "short.toml").write_text(PROFILE.format(windows=windows, steps=steps))
        return tmp_path / "short.toml"

    write_plain_csv(tmp_path / "recordings.csv", seconds=8)
    return write


def test_hit_har_is_recommended_swept_and_analyzed(stella, profile):
    point = (profile(), "--model", "hit-har", "--channels", "all", "--rate", "50Hz", "--scheme", "fp32", "--threads", 1)
    point += ("--target", "raspberry-pi-5", "--allow-fallback", "--timeout", "60s", "--json")
    answer = stella("recommend", *point, "--stride", "3s", "--max-window", "1s").json
    assert (answer["model"]["family"], answer["knobs"]["window"], answer["stride_s"]) == ("hit-har", 1, 1)
    assert Bundle.open(answer["bundle"]).manifest.stride_s == 1
    assert "--allow-fallback" in shlex.split(answer["deploy"])

    sweep = stella("sweep", *point, "--tower", "small,large").json
    assert (sweep["points"], sweep["new_trials"]) == (1, 0)
    for reference in (answer["run"], answer["bundle"]):
        model = stella("analyze", reference, "--permutations", 100, "--json").json["model"]
        assert model["macro_f1"] == pytest.approx(answer["validation"]["macro_f1"])


def test_the_expected_time_follows_the_sequence_recipe(stella, profile):
    def training_s(**recipe):
        plan = stella("sweep", profile(**recipe), "--model", "hit-har", "--dry-run", "--json").json
        return plan["steps"]["training"]["seconds"]

    assert training_s(windows=30, steps=600) > 1.4 * training_s(windows=3, steps=600) > 10 * training_s()
