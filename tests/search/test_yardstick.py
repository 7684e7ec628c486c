import numpy as np
import pytest

from stella_cli.config.profile import load_profile
from stella_cli.data.prepare import prepare
from stella_cli.search.yardstick import Yardstick
from stella_cli.training.metrics import summary
from tests.recordings import write_plain_csv


def cuts(workspace, path, *windows, **changes):
    base = load_profile(None, path).changed(changes)
    profiles = [base.changed({"window": {"length": length, "rate": rate, "shrink": False}}) for length, rate in windows]
    return [(profile, prepare(profile, workspace)) for profile in profiles]


@pytest.mark.parametrize("seed", range(3))
def test_with_one_window_length_it_is_the_ordinary_score(workspace, tmp_path, seed):
    [(profile, data)] = cuts(workspace, write_plain_csv(tmp_path / "r.csv"), (1, None))
    scores = np.eye(3)[data.validation.labels] + np.random.default_rng(seed).normal(0, 0.6, (len(data.validation), 3))
    yardstick = Yardstick(workspace, [(profile, data)])
    score, expected = yardstick.score(data, scores.argmax(1)), summary(data.validation, scores)
    assert (score.macro_f1, score.accuracy) == pytest.approx((expected["macro_f1"], expected["accuracy"]))
    assert score.interval[0] < score.macro_f1 < score.interval[1] < 1
    [subject] = yardstick.per_subject(score).values()
    assert subject == pytest.approx(expected)


def test_perfect_models_tie_whatever_their_window_and_rate(workspace, tmp_path):
    every = cuts(workspace, write_plain_csv(tmp_path / "r.csv"), (1, None), (3, None), (2, 12.5), (4.4, 25))
    yardstick = Yardstick(workspace, every)
    scores = [yardstick.score(data, data.validation.labels) for _, data in every]
    assert [(score.macro_f1, score.covered) for score in scores] == [(1, 1)] * 4
    assert scores[0].lead_over(scores[1]) == [0, 0]


def test_a_long_window_pays_for_the_short_recordings_that_it_drops(workspace, tmp_path):
    path = write_plain_csv(tmp_path / "r.csv")
    rows = [row.split(",") for row in path.read_text().splitlines()]
    path.write_text("\n".join(",".join(row) for row in rows if row[2] != "r4-0" or float(row[3]) < 3))
    short, long = cuts(workspace, path, (1, None), (4, None), split={"validation_subjects": [4], "test_subjects": [5]})
    yardstick = Yardstick(workspace, [short, long])
    assert summary(long[1].validation, np.eye(3)[long[1].validation.labels])["macro_f1"] == 1
    score = yardstick.score(long[1], long[1].validation.labels)
    assert score.macro_f1 == pytest.approx(2 / 3)
    assert score.covered == pytest.approx(38 / 43)
    assert [row[-1] for row in yardstick.confusion(score)] == [5, 0, 0]


def test_time_that_any_window_length_tests_on_is_left_out(workspace, tmp_path):
    path = write_plain_csv(tmp_path / "r.csv", subjects=1, seconds=60)
    short, long = cuts(workspace, path, (1, None), (15, None))
    yardstick, test = Yardstick(workspace, [short, long]), long[1].test
    middles = yardstick.windows.starts[:, None] + yardstick.windows.length / 2
    assert 0 < len(yardstick.windows) < len(short[1].validation)
    assert not ((test.starts <= middles) & (middles < test.starts + test.length)).any()
