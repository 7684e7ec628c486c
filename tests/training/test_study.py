import dataclasses
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from stella_cli.config.profile import load_profile
from stella_cli.config.strict import shipped
from stella_cli.config.study import Variant, load_study
from stella_cli.data.prepare import prepare
from stella_cli.reports.study_page import front, write_study_page
from stella_cli.search.study import Design, _follows_protocol, paired_difference
from stella_cli.training.references import reference_scores

STUDY = """
seeds = [0, 1]
[variants.stella]
title = "STELLA"
published = { tiny = 0.5 }
[variants.linear]
title = "[bold]Linear"
changes.model.family = "linear"
[variants.trees]
title = "Trees"
reference = "trees"
[variants.broken]
title = "No such folder"
changes.model.backbone = "./nowhere"
[variants.huge]
title = "Left out"
on_request = true
"""


@pytest.mark.parametrize("name", shipped("studies"))
def test_every_shipped_variant_is_a_valid_profile(name):
    study = load_study(name)
    profiles = [
        load_profile().changed(study.changes).changed(v.changes) for v in study.variants.values() if not v.reference
    ]
    assert len({profile.model_dump_json() for profile in profiles}) == len(profiles)
    named = {profile for variant in study.variants.values() for profile in variant.published} | set(study.folds)
    assert named <= set(shipped("profiles"))


def test_a_study_runs_over_folds_and_seeds_and_survives_a_broken_variant(stella, workspace, tiny_profile, tmp_path):
    (tmp_path / "mine.toml").write_text(STUDY)
    arguments = ("study", tmp_path / "mine.toml", tiny_profile, "--folds", 2)
    rows = {row["variant"]: row for row in stella(*arguments, "--json").json["variants"]}
    assert list(rows) == ["stella", "linear", "trees", "broken"]
    assert "does not exist" in rows["broken"]["error"]
    assert len({run["run"] for run in rows["stella"]["runs"]}) == 4
    assert len(workspace.entries("runs")) == 8  # the linear runs are STELLA's first stages
    tests = {name: [run["test"] for run in rows[name]["runs"]] for name in ("stella", "trees")}
    assert rows["trees"]["test"]["difference"] == pytest.approx(np.mean(tests["trees"]) - np.mean(tests["stella"]))
    assert min(tests["trees"]) > 0.9
    assert rows["stella"]["published"] is None  # these are not the data that it was published for
    assert "[bold]Linear" in stella(*arguments).out
    assert stella(*arguments, "--only", "nope").code == 2


def test_the_benchmark_scores_the_quantized_file(stella, tiny_profile):
    (row,) = stella("study", "benchmark", tiny_profile, "--seeds", 0, "--only", "stella", "--json").json["variants"]
    (run,) = row["runs"]
    assert run["scheme"].startswith("int4")
    assert stella("evaluate", run["bundle"], "--json").json["test"]["macro_f1"] == row["test"]["macro_f1"]


def test_published_figures_need_the_published_protocol():
    study, profile = load_study("ablation"), load_profile("usc-had-5s")
    assert _follows_protocol(Design(study, profile.changed({"recipe.budget": "1m"})), study)
    assert not _follows_protocol(Design(study.changed({"folds.usc-had-5s": "none"}), profile), study)
    assert not _follows_protocol(Design(study, profile.changed({"window.length": "2s"})), study)


def test_the_interval_is_students():
    differences = np.random.default_rng(0).normal(0.01, 0.02, 7)
    ours, interval = paired_difference(differences), ttest_1samp(differences, 0).confidence_interval()
    assert ours["difference"] + ours["margin"] == pytest.approx(interval.high)
    assert paired_difference(differences[:1])["margin"] is None


def test_minirocket_learns(workspace, tiny_profile):
    pytest.importorskip("sktime")
    data = prepare(load_profile(str(tiny_profile)), workspace)
    assert reference_scores(Variant(title="", reference="minirocket"), data, 0)["test"]["macro_f1"] > 0.9


@pytest.mark.parametrize("reference", ["mantis-frozen", "mantis-tuned"])
def test_mantis_from_a_folder(workspace, tiny_profile, tmp_path, monkeypatch, capsys, reference):
    monkeypatch.setattr("stella_cli.training.references._MANTIS_EPOCHS", 80)  # these weights start random
    architecture = pytest.importorskip("mantis.architecture")
    sizes = {"hidden_dim": 16, "transf_depth": 1, "transf_num_heads": 2, "transf_mlp_dim": 16, "transf_dim_head": 8}
    architecture.Mantis8M(**sizes, device="cpu").save_pretrained(tmp_path / "mantis")
    data = prepare(load_profile(str(tiny_profile)), workspace)
    data = dataclasses.replace(data, train=data.train.subset(slice(None, None, 9)))
    variant = Variant(title="", reference=reference, weights=str(tmp_path / "mantis"))
    assert reference_scores(variant, data, 0)["test"]["accuracy"] > 0.6
    assert capsys.readouterr().out == ""


def test_a_plot_marks_the_variants_that_nothing_beats_on_both_axes(workspace):
    points = {"a": (0.5, 0.1), "<b>": (0.45, 0.6), "beaten": (0.4, 0.5)}
    rows = [{"title": n, "test": {"macro_f1": a}, "scenario": {"macro_f1": s}} for n, (a, s) in points.items()]
    assert front([(scenario, action) for action, scenario in points.values()]) == [(0.1, 0.5), (0.6, 0.45)]
    result = {"study": "beta", "profile": "mine", "variants": [*rows, {"title": "broken", "error": "x"}]}
    assert "<img" in Path(write_study_page(workspace, result, "scenario")["page"]).read_text()
    assert write_study_page(workspace, result, "size") == {}
