"""What an earlier stella stored must still open, and mean the same."""

import lzma
import re
from pathlib import Path

import numpy as np
import pytest

from stella_cli.compiling import schemes
from stella_cli.config.target import load_target
from stella_cli.training.inference import load_model, predict
from stella_cli.training.runs import Run
from stella_cli.workspace import read_json
from tests.stored.fixtures import BUNDLE, WORKSPACE

RUNS = ("stella", "linear", "hit-har", "personal")


def share_right(stella, bundle):
    rows = [line.split(",") for line in stella("predict", bundle, "wearer.csv").out.splitlines()]
    said = [row[rows[0].index("label")] for row in rows[1:]]
    return np.mean(np.array(said) == np.repeat(["sitting", "walking", "walking fast"], 8))


def test_it_holds_no_path_of_the_machine_that_made_it():
    content = lzma.decompress(WORKSPACE.read_bytes()) + b"".join(path.read_bytes() for path in BUNDLE.iterdir())
    assert not re.findall(rb'(?:"|\b[A-Z]:)[/\\]+(?:tmp|home|root|work|usr|var|opt|Users)\b.{20}', content)
    assert b"site-packages" not in content


@pytest.mark.parametrize("kind", RUNS)
def test_a_stored_run_still_computes_what_it_did(stella, workspace, ids, kind):
    run = Run.verified(workspace.root / "runs" / ids[kind])
    # A setting that the file lacks would take today's default. Give a new one its old meaning in Run.open.
    assert run.profile.model_dump(mode="json") == read_json(run.folder / "profile.json")
    scores = predict(load_model(run), run.data(workspace).validation)
    assert scores == pytest.approx(run.validation_scores(), abs=1e-3)
    assert stella("evaluate", run.id, "--json").json["validation"]["macro_f1"] == run.record["validation"]["macro_f1"]


def test_the_stored_workspace_lists_reports_and_predicts(stella, workspace, ids):
    listed = stella("runs", "--json")
    assert ({row["run"] for row in listed.json["runs"]}, listed.err) == ({ids[kind] for kind in RUNS}, "")
    assert listed.json["bundles"][0]["id"] == ids["bundle"]
    assert len(listed.json["bundles"]) == len(workspace.entries("bundles")) == 3
    report = stella("report", "--json")
    assert (report.json["search"], "Warning" in report.err) == (ids["search"], False)
    assert "raspberry-pi-5" in Path(report.json["html"]).read_text(encoding="utf-8")
    [measurement] = workspace.entries("measurements")
    assert read_json(measurement / "measurement.json", newest_format=1)["back_to_back"]["samples_ms"]
    assert len(stella("enrol", ids["personal bundle"], "--list", "--json").json["enrolled"]) == 3
    assert min(share_right(stella, bundle) for bundle in (BUNDLE, ids["personal bundle"])) > 0.9
    assert stella("deploy", BUNDLE, "--folder", "deployed", "--json").json["golden"]["cases"] == 3


def test_a_stored_run_is_quantized_and_a_damaged_bundle_is_repaired_with_its_enrolments(stella, ids):
    first = stella("quantize", ids["linear"], "--scheme", "int8", "--json").json
    model = Path(first["bundle"], "model.onnx")
    whole = model.read_bytes()
    assert first["agreement"] > 0.9
    assert stella("enrol", model.parent, "wearer.csv").code == 0
    model.unlink()  # or the cache's file, which is the same one, would be traced again
    model.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
    refused = stella("predict", model.parent, "wearer.csv")
    assert (refused.code, "has changed" in refused.err) == (2, True)
    assert stella("quantize", ids["linear"], "--scheme", "int8", "--json").json == first
    assert model.read_bytes() == whole
    assert len(stella("enrol", model.parent, "--list", "--json").json["enrolled"]) == 3


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("workspace.json", "runs"),
        ("runs/{linear}/run.json", "evaluate {linear}"),
        ("runs/{linear}/run.json", "train tiny.toml --model linear"),
        ("bundles/{bundle}/manifest.json", "predict {bundle} wearer.csv"),
    ],
)
def test_a_newer_format_is_refused_and_left_alone(stella, workspace, ids, file, command):
    if "train" in command:  # today's defaults may give the run another id
        ids["linear"] = stella(*command.split(), "--json").json["run"]
    path = workspace.root / file.format_map(ids)
    path.write_text(newer := path.read_text().replace('"format": 1', '"format": 2'))
    outcome = stella(*command.format_map(ids).split())
    assert (outcome.code, "format 2" in outcome.err, "Upgrade stella" in outcome.err) == (2, True, True)
    assert path.read_text() == newer


def test_another_compiler_gives_another_key(monkeypatch):
    before = schemes.compiled_for(load_target())
    monkeypatch.setattr(schemes, "COMPILER_VERSION", schemes.COMPILER_VERSION + 1)
    assert schemes.compiled_for(load_target()) != before
