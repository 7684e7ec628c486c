import tomllib

import numpy as np
import pytest

from stella_cli.compiling.schemes import Request
from stella_cli.config.target import load_target
from stella_cli.training.analyses import analyze_model
from tests.recordings import CHANNELS, motion

MOTIONS = {"lift up": 0, "lift down": 0, "walking": 1, "running": 2}


def write_recordings(path, subjects=7, seconds=4, last_subject_scale=1):
    """Two recordings of each label per subject. The two lifts move alike."""
    lines = [",".join(("subject", "label", "recording", "time", *CHANNELS))]
    for take, (subject, label, _) in enumerate((s, m, r) for s in range(subjects) for m in MOTIONS for r in "ab"):
        scale = last_subject_scale if subject == subjects - 1 else 1
        for row, values in enumerate(scale * motion(MOTIONS[label], seconds, 20, seed=take)):
            lines.append(f"{subject + 1},{label},r{take},{row / 20}," + ",".join(f"{value:.4f}" for value in values))
    path.write_text("\n".join(lines))
    return path


def test_it_finds_the_classes_that_move_alike_and_its_advice_can_be_followed(stella, tmp_path):
    data = write_recordings(tmp_path / "data.csv")
    result = stella("analyze", "--data", data, "--window", "1s", "--test-subjects", "7", "--json").json
    assert (result["windows"], result["subjects"]) == (6 * 8 * 4, list("123456"))
    for pair in result["pairs"]:
        alike = pair["labels"] == ["lift down", "lift up"]
        assert (pair["confused"], pair["significant"], pair["bhattacharyya"] < 0.5) == (alike, not alike, alike)
    before, after = result["merges"]
    assert before["macro_f1"]["knn"] < 0.85 < 0.98 < after["macro_f1"]["knn"]
    assert "cannot tell apart lift down and lift up" in result["advice"][0]
    assert len(result["tsne"]["points"]) == result["windows"]

    printed = stella("analyze", "--data", data, "--window", "1s", "--test-subjects", "7").out
    settings = printed[printed.index("[data.labels]") : printed.index("\nAdvice")]
    assert tomllib.loads(settings)["data"]["labels"] == result["merged_labels"]
    (tmp_path / "merged.toml").write_text(f"[data]\npath = 'data.csv'\n{settings}")
    merged = stella("analyze", tmp_path / "merged.toml", "--window", "1s", "--test-subjects", "7", "--json").json
    assert "lift down or lift up" in merged["labels"]
    assert merged["ceiling"]["macro_f1"] == pytest.approx(after["macro_f1"]["knn"], abs=0.02)
    assert "nothing to merge" in merged["advice"][0]


def test_test_subjects_change_nothing(stella, tmp_path):
    results = []
    for scale in (1, -1.3):
        data = write_recordings(tmp_path / f"{scale}.csv", subjects=4, last_subject_scale=scale)
        results.append(stella("analyze", "--data", data, "--test-subjects", "4", "--json").json)
    assert {key for key in results[0] if results[0][key] != results[1][key]} == {"analysis", "data"}


def write_videos(folder):
    """Six videos whose labels are moments. Cooks alternate between two actions; at a desk, each comes twice."""
    folder.mkdir()
    moments, scenarios = ["video_uid,timestamp_sec,action"], ["video_uid,scenario"]
    for video in range(6):
        samples = np.column_stack([np.arange(800) / 20, motion(video % 2, 40, 20, seed=video)])
        np.savetxt(folder / f"v{video}.csv", samples, "%.4f", ",", header=",".join(("time", *CHANNELS)), comments="")
        scenarios.append(f"v{video},{('Cooking', 'Desk Work')[video % 2]}")
        moments += [f"v{video},{2.3 + 4 * n},{('fetch', '<b>use $x^$')[n // (1 + video % 2) % 2]}" for n in range(9)]
    (folder / "moments.csv").write_text("\n".join(moments))
    (folder / "scenario_labels.csv").write_text("\n".join(scenarios))
    profile = folder.with_suffix(".toml")
    profile.write_text(
        f"[data]\npath = '{folder.name}'\n[window]\nlength = '1s'\nlabelled_share = 0.25\n"
        "[split]\ntest_recordings = ['v4*', 'v5*']\nvalidation_recordings = ['v3*']"
    )
    return profile


def test_transitions_count_each_labelled_moment_once_and_per_scenario(stella, tmp_path):
    result = stella("analyze", write_videos(tmp_path / "videos"), "--html", tmp_path / "page.html", "--json").json
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == 3 + 2 + 3  # distances and confusion; maps; transitions
    assert "What follows what, in Desk Work" in page and "&lt;b&gt;use" in page and "<b>use" not in page
    assert result["windows"] == 4 * 9
    found = result["transitions"]
    assert found["per_scenario"]["Cooking"]["counts"] == [[0, 8], [8, 0]]
    assert found["per_scenario"]["Desk Work"]["counts"] == [[4, 4], [4, 4]]
    assert found["overall"]["probabilities"] == [[0.25, 0.75], [0.75, 0.25]]
    assert result["pairs"][0]["significant"] is None  # four recordings cannot reach 0.05
    assert "not people" in " ".join(result["advice"])


def test_a_run_and_its_bundle_add_their_embeddings_and_scores(compilers):
    compiler = compilers("linear")
    run = compiler.run
    result = analyze_model(compiler.workspace, run.id, None, 0)
    assert result["model"]["macro_f1"] == pytest.approx(run.record["validation"]["macro_f1"])
    assert result["tsne"]["of"] == "embeddings"
    points, labels = np.array(result["tsne"]["points"]), np.array(result["tsne"]["labels"])
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1]
    assert (labels[nearest] == labels).mean() > 0.95

    bundle = compiler.candidate(Request(), load_target("local"))
    exported = analyze_model(compiler.workspace, str(bundle.folder), None, 0)
    assert (exported["model"]["bundle"], exported["model"]["confusion"]) == (
        bundle.folder.name,
        result["model"]["confusion"],
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["nonsense"], "neither one of the built-in"), ([__file__], "For recordings: --data")],
)
def test_a_wrong_argument_is_explained(stella, arguments, cause):
    outcome = stella("analyze", *arguments)
    assert outcome.code == 2
    assert cause in outcome.err
