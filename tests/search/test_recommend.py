import json
import shlex
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from stella_cli.config.target import load_target
from stella_cli.profiling.hosts import parse_host
from stella_cli.profiling.plan import Plan
from stella_cli.reports.wording import llm_verdict
from stella_cli.runtime.bundle import Bundle
from stella_cli.search import trials
from stella_cli.search.answer import _deploy_command
from stella_cli.search.bench import Setting
from stella_cli.search.space import Point
from tests.devices.conftest import board  # noqa: F401
from tests.recordings import write_plain_csv
from tests.search.conftest import SPACE


def test_the_answer_is_a_stella_bundle_with_the_linear_head_beside_it(searched):
    answer = searched.answer
    manifest = Bundle.open(answer["bundle"]).manifest
    assert (manifest.model["family"], manifest.target, manifest.stride_s) == ("stella", "raspberry-pi-5", 1)
    assert {"scheme", "size_bytes", "quantized_share", "agreement", "peak_rss_bytes", "gflops"} <= answer.keys()
    assert answer["test"]["macro_f1"] > 0.9
    assert (answer["source"], answer["real_time"]) == ("estimated", True)
    assert answer["without_llm"]["knobs"]["model"] == "linear"
    assert [row["reason"] for row in answer["candidates"]].count("chosen") == 1
    assert all(row["reason"] for row in answer["candidates"] + answer["skipped"])
    assert len(answer["candidates"]) + sum(row["points"] for row in answer["skipped"]) == answer["points"] == 8
    assert shlex.split(answer["deploy"])[:5] == ["stella", "deploy", answer["bundle"], "--target", "raspberry-pi-5"]


def test_only_the_chosen_point_meets_the_test_subjects(searched):
    assert len(list((searched.root / "cache/scores").iterdir())) == 1
    assert all("test" not in Bundle.open(row["bundle"]).manifest.accuracy for row in searched.answer["candidates"])


def test_other_limits_are_answered_from_finished_trials_without_torch(again, searched):
    script = (
        "import atexit, sys; from stella_cli.commands.app import main;"
        "atexit.register(lambda: print({'torch', 'optuna'} & set(sys.modules), file=sys.stderr)); main()"
    )
    options = ["--stride", "250ms", "--min-f1", "0.5", "--optimize", "size", "--json"]
    done = subprocess.run([sys.executable, "-c", script, *searched.arguments, *options], capture_output=True, text=True)
    answer = json.loads(done.stdout)
    assert done.stderr.splitlines()[-1] == "set()"
    assert (answer["new_trials"], answer["scheme"]) == (0, "int4")
    assert Bundle.open(answer["bundle"]).manifest.stride_s == answer["stride_s"] == 0.25
    assert answer["duty_cycle"] == pytest.approx(answer["latency_ms"]["p50"] / 250)


def test_an_estimate_must_hold_at_its_pessimistic_end(again, searched):
    own = [row["latency_ms"] for row in searched.answer["candidates"] if row["tokens"]]
    between = (min(ms["p50"] for ms in own) + min(ms["high"] for ms in own)) / 2
    outcome = again("--max-latency", f"{between}ms", "--window", f"{searched.answer['knobs']['window']}s", "--json")
    assert outcome.code == 3
    assert "(estimated) is over --max-latency" in json.loads(outcome.out)["nearest"]["reason"]
    assert all("(estimated)" in check["text"] for check in searched.answer["headroom"])


def test_power_is_bounded_where_the_target_states_it(again, searched):
    watts = searched.answer["power_w"]
    assert again("--max-power", f"{1.1 * watts}W", "--optimize", "energy", "--json").json["power_w"] <= 1.1 * watts
    outcome = again("--max-power", "1W")
    assert (outcome.code, "over --max-power 1 W" in outcome.err) == (3, True)


def test_a_host_replaces_estimates_with_measurements_and_the_deploy_command_works(again, stella, board, monkeypatch):  # noqa: F811
    monkeypatch.setattr("stella_cli.profiling.plan.PACED_S", 1.5)
    board.python = sys.executable
    point = ("--window", "1s", "--scheme", "int8", "--threads", "1")  # threads wait for each other on a busy machine
    answer = again(*board.options, *point, "--stride", "500ms", "--json").json
    assert {row["source"] for row in answer["candidates"]} == {"measured"}
    assert (answer["host"], answer["new_trials"], answer["paced"]["stride_s"]) == ("ssh://board", 0, 0.5)
    assert stella(*shlex.split(answer["deploy"])[1:]).code == 0
    assert (board.home / "stella/current/model.onnx").is_file()


def test_when_nothing_fits_the_advice_leads_to_an_answer(again):
    outcome = again("--max-size", "10kB")
    assert outcome.code == 3
    assert "The nearest is STELLA" in outcome.err
    advice = outcome.err.split("Relax the limit to ")[1].split(",")[0].split()
    assert again(*advice, "--json").json["size_bytes"] <= float(advice[1].removesuffix("MB")) * 1e6


def test_too_short_a_window_limit_is_answered_with_the_shortest_window(stella, tiny_profile):
    outcome = stella("recommend", tiny_profile, "--max-window", "10ms")
    assert (outcome.code, outcome.err.splitlines()[-1]) == (3, "Relax the limit to --max-window 0.5s.")


def test_a_stride_that_no_point_keeps_up_with_is_answered_with_one_that_would_do(again):
    outcome = again("--stride", "0.1ms")
    assert outcome.code == 3
    flag, stride = outcome.err.split("Relax the limit to ")[1].split(",")[0].split()
    assert (flag, again(flag, stride, "--json").json["worst_duty_cycle"]) == ("--stride", pytest.approx(0.48, abs=0.02))


def test_the_deploy_command_repeats_the_choice():
    point = Point(None, {"provider": "CUDAExecutionProvider", "threads": None})

    def command(host):
        setting = Setting(None, load_target(), Plan(parse_host(host)))
        return _deploy_command(setting, SimpleNamespace(folder="my bundle"), point)

    assert command("pi") == "stella deploy 'my bundle' --host ssh://pi --provider CUDAExecutionProvider"
    assert command("adb://") is None


def test_the_terminal_says_when_the_llm_adds_nothing(again):
    outcome = again()
    assert outcome.code == 0
    assert "A model without an LLM is as accurate here" in outcome.out
    assert "estimated" in outcome.out


@pytest.mark.parametrize(
    ("lead", "as_accurate", "said"),
    [
        ([-0.09, -0.05], True, "is more accurate"),
        ([-0.02, 0.01], True, "is as accurate"),
        ([-0.01, 0.05], False, "noise"),
    ],
)
def test_the_verdict_on_the_llm_follows_the_interval(searched, lead, as_accurate, said):
    plain = searched.answer["without_llm"] | {"lead_interval": lead, "as_accurate": as_accurate}
    assert said in llm_verdict(searched.answer | {"without_llm": plain})


def test_any_family_may_win(again):
    assert again("--model", "any", "--optimize", "size", "--json").json["model"]["family"] == "linear"


def test_a_family_with_memory_cannot_predict_more_often_than_its_window(again):
    outcome = again("--model", "hit-har", "--stride", "0.5s")
    assert (outcome.code, "HiT-HAR predicts once a window" in outcome.err) == (3, True)


def test_points_are_ruled_out_by_cost_before_any_training(stella, workspace, tiny_profile):
    options = ("--max-size", "10kB", "--scheme", "int4", "--target", "raspberry-pi-5", "--json")
    outcome = stella("recommend", tiny_profile, *options)
    assert outcome.code == 3
    assert not workspace.entries("runs")
    assert len(workspace.entries("cache/untrained")) == 1
    assert any("ruled out before training: size" in row["reason"] for row in json.loads(outcome.out)["skipped"])


def test_looser_limits_reopen_the_search_and_the_same_ones_do_not(again):
    def ask(*limits):
        outcome = again("--threads", "3", *limits, "--json")  # a new space, though its files exist
        return outcome.code, "Searching" in outcome.err

    assert ask("--max-size", "10kB") == (3, True)
    assert ask() == (0, True)
    assert ask() == ask("--max-size", "10MB") == (0, False)


def test_a_poor_first_stage_is_never_aligned(stella, tiny_profile, tmp_path, monkeypatch):
    header, *rows = (data := write_plain_csv(tmp_path / "with-hiss.csv")).read_text().splitlines()
    hiss = np.random.default_rng(0).normal(size=len(rows))  # a channel that says nothing of the label
    data.write_text("\n".join([f"{header},hiss", *map("{},{:.4f}".format, rows, hiss)]))
    aligned, execute = [], trials.execute

    def watched(workspace, job, *rest):
        aligned.extend([job.profile.data.channels] * job.profile.model.uses_llm)
        return execute(workspace, job, *rest)

    monkeypatch.setattr(trials, "execute", watched)
    knobs = ("--channels", "hiss,acc", "--window", "1s", "--tokens", "1", "--scheme", "fp32")
    answer = stella("recommend", tiny_profile, "--data", data, *SPACE, *knobs, "--json").json
    f1 = {stage["knobs"]["channels"]: stage["validation"]["macro_f1"] for stage in answer["first_stages"]}
    assert f1["hiss"] + 0.25 < f1["acc"]
    assert aligned == [("acc_x", "acc_y", "acc_z")]
    assert any("stopped after the first stage" in row["reason"] for row in answer["skipped"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--max-power", "2W"], "power of local is not known"),
        (["--optimize", "looks"], "Cannot optimize"),
        (["--model", "oracle"], "no model 'oracle'"),
        (["--min-f1", "90"], "not a fraction"),
        (["--backbone", "./absent"], "does not exist"),
    ],
)
def test_bad_goals_are_refused_before_anything_is_trained(stella, workspace, tiny_profile, options, cause):
    outcome = stella("recommend", tiny_profile, *options)
    assert (outcome.code, cause in outcome.err) == (2, True), outcome.err
    assert not workspace.entries("runs")
