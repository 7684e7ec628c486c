import dataclasses
import io
import itertools
import json
import sys
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.decisions import Rules, Segments
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.stream import Stream
from tests.bundles import write_bundle
from tests.live.poses import LEANING, X, Y, Z, csv_of, held, labels


def test_smoothing_removes_a_blip_and_forgets_at_a_gap(compass):
    bundle, samples = compass(), held((X, 3), (Y, 1), (X, 2), (Z, 1))
    times = np.arange(len(samples)) / 25 + 60 * (np.arange(len(samples)) >= 150)
    assert labels(Stream(bundle).push(samples, times)) == list("xxxyxxz")
    assert labels(Stream(bundle, rules=Rules(smooth_s=2)).push(samples, times)) == list("xxxxxxz")


@pytest.mark.parametrize("rules", [Rules(min_confidence=0.8), Rules(reject_unfamiliar=True)])
def test_doubt_is_called_unknown(compass, rules):
    assert labels(Stream(compass(), rules=rules).push(held((X, 1), (LEANING, 1), (Y, 1)))) == ["x", "unknown", "y"]


def test_settings_that_cannot_work_are_refused(compass):
    with pytest.raises(InputError, match="does not record"):
        Stream(compass(familiar={}), rules=Rules(reject_unfamiliar=True))
    with pytest.raises(InputError, match="not a confidence"):
        Rules(min_confidence=60)


@pytest.mark.parametrize("piped", [False, True])
def test_segments_meet_at_the_change(stella, compass, tmp_path, monkeypatch, piped):
    text = csv_of(held((X, 3), (Y, 2)))
    (tmp_path / "in.csv").write_text(text)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    source = "-" if piped else tmp_path / "in.csv"
    rows = stella("predict", compass().folder, source, "--segments", "--stride", "0.2s", "--json").json["predictions"]
    assert [(row["start_s"], row["end_s"], row["label"]) for row in rows] == [(0, 3, "x"), (3, 5, "y")]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(seed=st.integers(0, 1000), size=st.integers(1, 90), stride=st.sampled_from([0.2, 1, 1.4]))
def test_options_do_not_depend_on_how_samples_arrive(compass, seed, size, stride):
    random, bundle = np.random.default_rng(seed), compass()
    samples = held(*((random.dirichlet([0.3] * 3), random.uniform(0.5, 3)) for _ in range(8))).repeat(2, axis=0)
    times = np.arange(len(samples)) / 50 + 9 * (np.arange(len(samples)) > 200)
    whole, parts = (Stream(bundle, stride_s=stride, rules=Rules(1.5, 0.5, True), threads=1) for _ in range(2))
    expected = whole.push(samples, times) + whole.finish()
    found = [p for i in range(0, len(times), size) for p in parts.push(samples[i : i + size], times[i : i + size])]
    assert [each[:4] for each in found + parts.finish()] == [each[:4] for each in expected]
    merger = Segments()
    segments = merger.push(expected) + merger.finish()
    assert all(a.start_s < a.end_s <= b.start_s for a, b in itertools.pairwise(segments))
    assert not any(a.label == b.label and a.end_s == b.start_s for a, b in itertools.pairwise(segments))


def test_a_replay_keeps_pace_and_gives_the_same_rows(stella, compass, tmp_path):
    (file := tmp_path / "in.csv").write_text(csv_of(held((X, 3), (Y, 2))))
    bundle = compass().folder
    plain, began = stella("predict", bundle, file), time.monotonic()
    replayed = stella("predict", bundle, file, "--replay", "--speed", 10)
    assert time.monotonic() - began > 0.49
    assert replayed.out == plain.out
    assert "duty cycle" in replayed.err and "at 5.0 s" in replayed.err
    assert stella("predict", bundle, "-", "--replay").code == 2


@pytest.fixture
def counter(tmp_path):
    """A model with memory: its scores are the sum of all the windows' means so far."""
    nodes = [
        helper.make_node("ReduceMean", ["window"], ["embedding"], axes=[2], keepdims=0),
        helper.make_node("Add", ["embedding", "state"], ["next_state"]),
        helper.make_node("Identity", ["next_state"], ["scores"]),
        helper.make_node("Neg", ["next_state"], ["scenario_scores"]),
    ]
    shapes = dict.fromkeys(("state", "scores", "embedding", "next_state", "scenario_scores"), ("batch", 3))
    window, state, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in ({"window": ("batch", 3, 25)} | shapes).items()
    )
    graph = helper.make_graph(nodes, "counter", [window, state], outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    bundle = write_bundle(tmp_path / "counter", labels=("x", "y", "z"), window_samples=25, model=model)
    facts = {"state_shape": [3], "scenarios": ["a", "b", "c"]}
    dataclasses.replace(bundle.manifest, model=facts).write(bundle.folder)
    return Bundle.open(bundle.folder)


@pytest.mark.parametrize("jump", [60, -60])
def test_memory_is_carried_until_the_clock_jumps(counter, jump):
    samples = held((X, 3), (Y, 2), (Y, 1))
    times = np.arange(150) / 25 + jump * (np.arange(150) >= 125)
    assert labels(Stream(counter).push(samples, times)) == list("xxxxxy")


def test_a_model_with_memory_names_its_scenario_and_keeps_its_stride(stella, counter, tmp_path):
    (file := tmp_path / "in.csv").write_text(csv_of(held((X + 0.1 * Z, 2))))
    assert (
        json.loads(stella("predict", counter.folder, file, "--format", "jsonl").out.split("\n")[0])["scenario"] == "b"
    )
    assert stella("predict", counter.folder, file).out.startswith("start_s,end_s,label,confidence\n")
    refused = stella("predict", counter.folder, file, "--stride", "0.5s")
    assert refused.code == 2 and "stride can only be 1 s" in refused.err


def test_stream_scores_count_what_a_wearer_notices(stella, compass, tmp_path):
    samples = held((X, 4), (Z, 1), (X, 2), (X, 2), (Y, 3), (X, 2), (LEANING, 3), (Y, 1))
    truth = np.repeat(["x", "y", "z", "tai chi"], [175, 125, 50, 100])
    (file := tmp_path / "in.csv").write_text(csv_of(samples, truth))
    result = stella("evaluate", compass().folder, "--stream", "--data", file, "--json").json
    assert result["left_out"] == ["tai chi"] and result["rules"]["reject_unfamiliar"]
    assert result["stream"] == {
        "hours": pytest.approx(18 / 3600),
        "false_alarms": 3,  # z during x, x during z, y during tai chi; x that lingers into y is only late
        "false_alarms_per_hour": pytest.approx(600),
        "bouts": 3,
        "missed_bouts": 1,
        "delay_s": {"p50": 2, "p90": pytest.approx(2.8)},
        "known_rejected": 0,
        "left_out_rejected": 0.75,
        "left_out_windows": 4,
    }
    assert result["test"]["accuracy"] == pytest.approx(9 / 14)
    assert "600.0 an hour" in stella("evaluate", compass().folder, "--stream", "--data", file).out
