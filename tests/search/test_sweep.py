import pytest

from stella_cli.config.profile import load_profile
from stella_cli.config.target import load_target
from stella_cli.data.prepare import prepare
from stella_cli.search import trials
from stella_cli.search.space import points

ONE_SIDE = ("--window", "1s", "--rate", "50Hz", "--channels", "all")


def spanned(workspace, profile, **knobs):
    base = load_profile(str(profile))
    found = points(base, prepare(base, workspace).signature, load_target(), knobs)
    return [prepare(point.profile, workspace).signature for point in found]


def test_a_lower_rate_holds_either_the_duration_or_the_samples(workspace, tiny_profile):
    signatures = spanned(workspace, tiny_profile, rate=[25], hold=["duration", "samples"])
    assert [(s.rate_hz, s.window_samples) for s in signatures] == [(25, 25), (25, 50)]


def test_channels_are_chosen_by_sensor_or_by_name(workspace, tiny_profile):
    signatures = spanned(workspace, tiny_profile, channels=["Gyroscope", "gyro_z+acc"])
    assert [s.channels for s in signatures] == [("gyro_x", "gyro_y", "gyro_z"), ("acc_x", "acc_y", "acc_z", "gyro_z")]


def test_a_dry_run_counts_shared_work_once_and_trains_nothing(stella, workspace, tiny_profile):
    knobs = ("--tokens", "1,4,64", "--window", "1s,2s,90s", "--scheme", "int8,int4", "--threads", "1,2")
    plan = stella("sweep", tiny_profile, *knobs, "--dry-run", "--json").json
    assert len(plan["plan"]) == 36
    assert sum("longer than every recording" in row["state"] for row in plan["plan"]) == 12
    assert {step: own["count"] for step, own in plan["steps"].items()} == {"training": 8, "compiling": 6, "timing": 24}
    assert plan["expected_s"] > 0
    assert not workspace.entries("runs")


def test_all_schemes_are_those_that_suit_the_target(stella, tiny_profile):
    plan = stella("sweep", tiny_profile, "--scheme", "all", "--model", "linear", "--dry-run", "--json").json["plan"]
    assert [row["knobs"]["scheme"] for row in plan] == ["int8", "int4", "fp32"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tokens", "1,many"], "'many' is not a whole number"),
        (["--tokens", ","], "the list is empty"),
        (["--tokens", "999"], "model.tokens"),
        (["--window", "2 furlongs"], "not a positive duration"),
        (["--window", "90s"], "longer than every recording"),
        (["--channels", "compass"], "No channel matches 'compass'"),
        (["--tower", "huge"], "no tower size"),
        (["--scheme", "int3"], "no scheme 'int3'"),
        (["--provider", "abacus"], "no execution provider"),
        (["--hold", "breath"], "cannot hold"),
        (["--scheme", "int4", "--target", "jetson-xavier"], "cannot load int4"),
        (["--tokens", ",".join(map(str, range(1, 100))), "--threads", ",".join(map(str, range(1, 100)))], "the limit"),
    ],
)
def test_bad_knobs_are_refused_before_anything_is_trained(stella, workspace, tiny_profile, options, cause):
    outcome = stella("sweep", tiny_profile, *options)
    assert outcome.code == 2
    assert cause in outcome.err
    assert not workspace.entries("runs")


def test_an_interrupted_sweep_loses_and_repeats_no_finished_trial(stella, workspace, tiny_profile, monkeypatch):
    knobs = ("--model", "linear", "--scheme", "fp32,int8", "--provider", "cpu,cuda", "--threads", "1")
    execute, done = trials.execute, []

    def interrupted_once(*arguments):
        for trial in execute(*arguments):
            done.append(trial.scheme)
            yield trial
            if len(done) == 2:
                raise KeyboardInterrupt

    monkeypatch.setattr(trials, "execute", interrupted_once)
    assert stella("sweep", tiny_profile, *knobs).code == 130
    sweep = stella("sweep", tiny_profile, *knobs, "--json").json
    assert done == [None, "fp32", "int8"]
    on_cpu = [row for row in sweep["candidates"] if row["knobs"]["provider"] == "CPUExecutionProvider"]
    assert [(row["scheme"], row["source"]) for row in on_cpu] == [("fp32", "measured"), ("int8", "measured")]
    assert len(sweep["candidates"]) + sum(row["points"] for row in sweep["skipped"]) == 4
    assert not workspace.entries("bundles") and not workspace.entries("cache/scores"), "test subjects were scored"

    retimed = stella("sweep", tiny_profile, *knobs, "--scheme", "int8", "--retime", "--json").json["candidates"][0]
    assert (retimed["bundle"], retimed["record"] != on_cpu[1]["record"]) == (on_cpu[1]["bundle"], True)

    monkeypatch.setattr("stella_cli.profiling.plan.PACED_S", 1)
    answer = stella("recommend", tiny_profile, *knobs[:4], *knobs[6:], "--stride", "200ms", *ONE_SIDE, "--json").json
    assert done == [None, "fp32", "int8"]
    assert answer["source"] == "measured"
    assert answer["worst_duty_cycle"] >= answer["duty_cycle"] == pytest.approx(answer["latency_ms"]["p50"] / 200)
    assert answer["paced"]["stride_s"] == 0.2
