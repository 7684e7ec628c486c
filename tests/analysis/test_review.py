import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import cohen_kappa_score

from stella_cli.analysis.labels.narrations import read_narrations
from stella_cli.analysis.labels.quality import agreement
from stella_cli.analysis.labels.review import square_root_quotas
from stella_cli.analysis.labels.similarity import most_alike, trigram_vectors
from stella_cli.config.profile import load_profile
from stella_cli.data.prepare import prepare
from stella_cli.data.sheets import read_sheet, tidy, write_sheet
from stella_cli.workspace import Workspace
from tests.analysis.narrated import CLASS_OF, read_table, write_narrations, write_table
from tests.recordings import motion

MOVE, TASK, STILL, WALK, SEARCH = "Object Transfer", "Task Operation", "Stationary", "Locomotion", "Search"
# narration: the proposal; the verdict, correction and second choice; the label, tier and weight that follow
CASES = {
    "sands a plank": (TASK, ("gold", "", ""), (TASK, "1", "1.0")),
    "picks up the green coffee mug": (MOVE, ("Gold", "", "task operation"), (MOVE, "2", "0.8")),
    "looks for a pencil": (SEARCH, ("YES", "", ""), (SEARCH, "2", "0.8")),
    "peels a potato": (MOVE, ("bad", "essential operation", ""), (TASK, "3", "0.5")),
    "crosses the street": (STILL, ("", "LOCOMOTION", ""), (WALK, "3", "0.7")),
    "climbs a ladder": (SEARCH, ("locomotion", "", ""), (WALK, "3", "0.7")),
    "does something": (STILL, ("skip", "", ""), None),
    "waves": (WALK, ("bad", "", ""), None),
    "sits on a stool": (STILL, ("", "", ""), None),
}
RELATIVES = {
    "#C C Sands the plank.": (TASK, (TASK, "1", "1.0")),
    "picks up green coffee mugs": (MOVE, (MOVE, "2", "0.8")),
    "Sands a plank": (MOVE, None),  # another proposal, so another question
    "puts down the green coffee mug": (MOVE, None),
    "looks at a pencil": (SEARCH, None),
    "Does something.": (STILL, None),
}


@pytest.fixture
def reviewed(stella, tmp_path, monkeypatch):
    """The rows of a filled-in sheet, drawn from proposals.csv in the current folder."""
    monkeypatch.chdir(tmp_path)
    both = CASES | RELATIVES
    write_narrations(tmp_path / "proposals.csv", both, [case[0] for case in both.values()])
    assert stella("labels", "sample", "--json").json["distinct"] == len(both) - 2
    columns = ("verdict", "corrected_action", "secondary_action")
    return [
        row | dict(zip(columns, CASES[row["narration_text"]][1], strict=True))
        for row in read_table(tmp_path / "review.csv")
        if row["narration_text"] in CASES
    ]


def merged(stella, folder, *arguments):
    result = stella("labels", "merge", "proposals.csv", *arguments, "--out", folder, "--json").json
    rows = [row for path in sorted((folder / "processed_clean").iterdir()) for row in read_table(path)]
    return result, {row["narration_text"]: row for row in rows}


def test_verdicts_become_tiers_and_reach_only_near_duplicates(stella, reviewed, tmp_path):
    result, rows = merged(stella, tmp_path, write_table(tmp_path / "review.csv", reviewed))
    expected = {text: case[-1] for text, case in (CASES | RELATIVES).items() if case[-1]}
    assert {text: (row["action"], row["tier"], row["confidence"]) for text, row in rows.items()} == expected
    assert {text for text, row in rows.items() if row["source"] == "propagated"} == expected.keys() & RELATIVES.keys()
    assert rows["crosses the street"]["action_id"] == "3"
    assert result["tiers"] == {"1": 1, "2": 2, "3": 3, "4": 2}
    assert result["agreement"]["model"]["share"] == 3 / 7
    coverage = result["coverage"]["propagated"]
    assert (coverage["narrations"], coverage["time"]) == (8 / 15, 8 / 37)


def test_unreviewed_proposals_are_kept_only_on_request_and_marked(stella, reviewed, tmp_path):
    _, rows = merged(stella, tmp_path, write_table(tmp_path / "review.csv", reviewed), "--unreviewed", "0.3")
    marked = {text: row["confidence"] for text, row in rows.items() if row["source"] == "model-labelled"}
    kept = ("sits on a stool", "Sands a plank", "puts down the green coffee mug", "looks at a pencil")
    assert marked == dict.fromkeys(kept, "0.3")


def test_reviewers_who_disagree_are_outvoted_or_leave_a_conflict(stella, reviewed, tmp_path):
    (plank,) = (row for row in reviewed if row["narration_text"] == "sands a plank")
    first = write_table(tmp_path / "a.csv", reviewed)
    dissent = write_table(tmp_path / "b.csv", [plank | {"verdict": "bad", "corrected_action": STILL}])
    result, rows = merged(stella, tmp_path, first, dissent, first)
    assert "sands a plank" not in rows
    assert result["conflicts"]["narrations"] == {"sands plank": [STILL, TASK]}
    result, rows = merged(stella, tmp_path, first, dissent, write_table(tmp_path / "c.csv", [plank]))
    assert (rows["sands a plank"]["action"], rows["sands a plank"]["tier"]) == (TASK, "2")
    assert result["agreement"]["reviewers"]["share"] == 1 / 3


def as_excel_in_germany(path, rows):
    text = write_table(path, rows, delimiter=";").read_text().replace(".5", ",5")
    path.write_bytes(f"Prüfung, Runde 1;;\n;;\n{text};;;\n".replace("\n", "\r\n").encode("cp1252"))


def as_sorted_and_annotated(path, rows):
    notes = {"notes": 'two lines,\nwith "quotes"'}
    rows = [notes | {name.upper().replace("_", " "): f" {row[name]} " for name in reversed(row)} for row in rows[::-1]]
    write_table(path, rows, delimiter="\t", quoting=csv.QUOTE_ALL)


@pytest.mark.parametrize("save", [as_excel_in_germany, as_sorted_and_annotated])
def test_a_sheet_reads_the_same_however_it_was_saved(stella, reviewed, tmp_path, save):
    save(tmp_path / "saved.csv", reviewed)
    clean = merged(stella, tmp_path, write_table(tmp_path / "clean.csv", reviewed))
    assert merged(stella, tmp_path, "saved.csv") == clean


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"verdict": "x"}, "has the verdict 'x'"),
        ({"verdict": "bad", "corrected_action": "Serch"}, "'Serch' is not a class"),
        ({"verdict": "gold", "corrected_action": SEARCH}, "contradicts itself"),
        ({"verdict": "bad", "corrected_action": TASK}, "contradicts itself"),
        ({"item": "n0"}, "not among these proposals"),
    ],
)
def test_a_row_in_doubt_is_named_and_nothing_is_written(stella, reviewed, tmp_path, cells, cause):
    rows = [row | cells for row in reviewed if row["narration_text"] == "sands a plank"]
    outcome = stella("labels", "merge", "proposals.csv", write_table(tmp_path / "sheet.csv", rows))
    assert outcome.code == 2
    assert "Line 2 of" in outcome.err and cause in outcome.err
    assert not (tmp_path / "processed_clean").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('v,1,"cuts a rope,Search\nv,2,waits,Search\n', "a quote is never closed"),
        ("v,1,cuts, then waits,Search\n", "more cells than its header"),
        ("v,soon,waits,Search\n", "'soon' is not a time"),
        ('v,999,waits,Search\nv,"1,204",waits,Search\n', "decimals or thousands"),
        ("", "holds no narrations"),
    ],
)
def test_a_broken_table_is_refused(stella, tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(f"video,time,narration,proposed_action\n{text}")
    outcome = stella("labels", "sample", tmp_path / "p.csv", "--out", tmp_path / "out.csv")
    assert (outcome.code, cause in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "times", [("7.5", "1,204"), ("7,5", "1.204"), ("7,50", "1 204,00"), ("0:07.5", "0:20:04"), ("7.500", "1204")]
)
def test_times_are_read_as_people_write_them(tmp_path, times):
    path = write_table(tmp_path / "n.csv", [{"Video": "v", "Time (s)": time, "Narration": "waits"} for time in times])
    assert [narration.time_s for narration in read_narrations(path)] == [7.5, 1204]


def test_peoples_work_is_not_overwritten(stella, reviewed, tmp_path):
    assert stella("labels", "sample", "--seed", 1).code == 0  # nobody has touched the sheet yet
    filled = write_table(tmp_path / "review.csv", reviewed).read_bytes()
    assert "--overwrite" in stella("labels", "sample").err
    assert "both read and written" in stella("labels", "sample", "--reviewed", "review.csv", "--overwrite").err
    assert (tmp_path / "review.csv").read_bytes() == filled
    (tmp_path / "processed_clean").mkdir()
    (tmp_path / "processed_clean" / "test.csv").write_text("the published labels")
    assert stella("labels", "merge", "proposals.csv", "review.csv").code == 2
    assert [path.read_text() for path in (tmp_path / "processed_clean").iterdir()] == ["the published labels"]


def test_a_second_round_draws_what_the_first_left(stella, reviewed, tmp_path):
    write_table(tmp_path / "review.csv", reviewed)
    stella("labels", "sample", "--reviewed", "review.csv", "--out", "second.csv")
    assert {row["narration_text"] for row in read_table(tmp_path / "second.csv")} & CASES.keys() == {"sits on a stool"}


def test_quotas_follow_the_square_root_of_frequency():
    assert square_root_quotas([6400, 900, 100, 0], 120) == [80, 30, 10, 0]
    assert square_root_quotas([100, 4], 60) == [56, 4]


@given(st.lists(st.integers(0, 500), min_size=1, max_size=8), st.integers(8, 3000))
def test_quotas_fill_the_sheet_and_miss_no_class(sizes, total):
    quotas = square_root_quotas(sizes, total)
    assert sum(quotas) == min(total, sum(sizes))
    assert all(min(1, size) <= quota <= size for quota, size in zip(quotas, sizes, strict=True))


@given(st.text(st.characters(codec="utf-8")) | st.text('=+-@",; a'), st.sampled_from(",;"))
def test_any_text_comes_back_from_a_sheet(tmp_path_factory, text, separator):
    path, text = tmp_path_factory.getbasetemp() / "sheet.csv", tidy(text).lstrip("'")
    write_sheet(path, ("item", "text"), [("n1", text)], separator)
    assert [cells["text"] for _, cells in read_sheet(path, {"item": (), "text": ()}, ["item"])] == [text]


@pytest.mark.parametrize("least", [0.5, 0.8, 0.95])
def test_near_duplicates_are_those_of_a_full_search_with_scikit_learn(least):
    words = [*" ".join(CLASS_OF).split(), "x", "\u00e9t\u00e9", "aaaaa"]
    draws = np.random.default_rng(0).zipf(1.4, (900, 4)) % len(words)
    wordings = sorted({" ".join(words[word] for word in row[: 1 + number % 4]) for number, row in enumerate(draws)})
    members, sources = list(range(len(wordings))), list(range(0, len(wordings), 3))
    theirs = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(wordings)
    cosines = (theirs @ theirs.T).toarray() - np.eye(len(wordings))
    best = cosines[:, sources].max(axis=1)
    found = dict(most_alike(trigram_vectors(wordings), members, sources, least))
    assert len(found) > 50 and list(found) == np.flatnonzero(best >= least).tolist()
    np.testing.assert_allclose(cosines[list(found), list(found.values())], best[list(found)], atol=1e-5)


def test_kappa_is_cohens():
    a, b = np.random.default_rng(0).integers(0, 3, (2, 200))
    b[:90] = a[:90]
    assert agreement(zip(a, b, strict=True))["kappa"] == pytest.approx(cohen_kappa_score(a, b))


def test_merged_labels_train_a_model_on_ego4ds_files(stella, tmp_path, tiny_profile, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts, videos = ["sits on a stool", "crosses the street"], tmp_path / "videos"
    videos.mkdir()
    header = "component_idx,component_timestamp_ms,canonical_timestamp_ms,gyro_x,gyro_y,gyro_z,accl_x,accl_y,accl_z"
    for video in range(4):
        samples = np.vstack([motion(2 * (n % 2), 3, seed=10 * video + n) for n in range(10)])
        clock = 20.0 * np.arange(len(samples))
        columns = np.column_stack([0 * clock, clock, clock, samples[:, 3:], 9.81 * samples[:, :3]])
        np.savetxt(videos / f"v{video}.csv", columns, "%.4f", ",", header=header, comments="")
    narrated = [texts[number // 4 % 2] for number in range(40)]
    write_narrations(videos / "proposals.csv", narrated, [STILL] * 40)
    stella("labels", "sample", videos / "proposals.csv", "--out", videos / "review.csv")
    sheet = [row | {"verdict": CLASS_OF[row["narration_text"]]} for row in read_table(videos / "review.csv")]
    stella("labels", "merge", videos / "proposals.csv", write_table(videos / "review.csv", sheet), "--out", videos)

    tiny_model = tiny_profile.read_text().partition("[model]")[2]
    (tmp_path / "quick.toml").write_text(f"extends = 'ego4d'\n[model]{tiny_model}")
    windows = prepare(load_profile("quick.toml", videos), Workspace.open()).train
    assert {*zip(windows.labels.tolist(), windows.context.confidence.round(2).tolist(), strict=True)} == {
        (0, 0.7),
        (1, 1),
    }
    result = stella("train", "quick.toml", "--data", videos, "--model", "linear", "--json").json
    assert result["labels"] == [WALK, STILL]
    assert list(result["test"]["per_subject"]) == [read_table(videos / "processed_clean" / "test.csv")[0]["video_uid"]]
    assert result["test"]["macro_f1"] > 0.9
