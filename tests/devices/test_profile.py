import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from onnx import parser

from stella_cli.config.target import load_target
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.profile import profile_model
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.errors import InputError
from tests.bundles import tiny_model, write_bundle
from tests.devices.parts import BRIEF, mishap, refused, script, target_file


def test_a_profile_follows_the_protocol_and_keeps_its_samples(stella, bundle):
    result = stella("profile", bundle, "--stride", "50ms", "--paced-runs", 4, "--threads", 1, "--json").json
    record = json.loads(Path(result["record"]).read_text())
    samples = record["back_to_back"]["samples_ms"]
    assert (result["source"], result["warm_ups"], len(samples), result["threads"]) == ("measured", 50, 200, 1)
    assert result["latency_ms"]["p50"] == np.median(samples)
    assert result["duty_cycle"] == pytest.approx(np.median(samples) / 50)
    assert np.diff(record["paced"]["span_s"]) >= 4 * 0.05
    assert result["worst_duty_cycle"] == max(result["duty_cycle"], result["paced"]["duty_cycle"])
    assert result["gflops"] * 1e9 == pytest.approx(2 * (8 * 50 * 3 * 3 + 8 * 8 + 8 * 3))
    assert {name: part["parameters"] for name, part in result["parts"].items()} == {"tower": 72, "llm": 64, "head": 24}
    assert sum(part["time_share"] for part in result["parts"].values()) == pytest.approx(1)
    assert result["golden"] == {"cases": 2, "max_difference": pytest.approx(0, abs=1e-5)}
    assert result["real_time"]


def test_a_stride_that_cannot_be_met_is_not_real_time(stella, bundle):
    outcome = stella("profile", bundle, "--stride", "1us", "--paced-runs", 5)
    assert "Not real time" in outcome.out
    assert "5 of 5 paced predictions ended after the next was due" in outcome.err


def test_peak_memory_is_the_models_and_not_the_callers(workspace, bundle):
    ballast = np.ones(300_000_000, np.uint8)
    plan = Plan(quick=True, reuse=True)
    first = profile_model(workspace, bundle, load_target(), plan)
    assert 20e6 < first["peak_rss_bytes"] < ballast.nbytes / 2
    assert profile_model(workspace, bundle, load_target(), plan)["record"] == first["record"]


def test_profiling_loads_no_torch(workspace, bundle, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    command = [sys.executable, "-m", "stella_cli", "profile", bundle, *map(str, BRIEF)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True, capture_output=True)


def test_any_onnx_file_is_profiled_once_its_open_sizes_are_given(stella, tmp_path):
    path = tmp_path / "mine.onnx"
    onnx.save(tiny_model(3, "samples", 4), path, save_as_external_data=True, location="mine.data", size_threshold=0)
    refused(stella("profile", path), "--shape window=1x3x100")
    refused(stella("profile", path, "--shape", "x=1x3x10"), "no input named 'x'")
    refused(stella("profile", path, "--shape", "window=1x4x10"), "failed to run")
    result = stella("profile", path, "--shape", "window=1x3x10", *BRIEF, "--json").json
    assert result["size_bytes"] == path.stat().st_size + (tmp_path / "mine.data").stat().st_size
    assert (result["golden"], result["parameters"]) == (None, 72 + 64 + 32)


def test_a_file_that_never_ends_is_stopped(workspace, tmp_path):
    endless = """<ir_version: 8, opset_import: ["": 16]> endless (float[1] x) => (float[1] y) <bool on = {1}> {
        y = Loop("", on, x) <body = step (int64 i, bool go, float[1] a) => (bool more, float[1] b) {
            more = Identity(go)
            b = Neg(a)
        }>
    }"""
    onnx.save(parser.parse_model(endless), tmp_path / "endless.onnx")
    before = psutil.Process().children()
    with pytest.raises(InputError, match="stopped after 2 s"):
        ModelFile.open(workspace, tmp_path / "endless.onnx", loading_s=2)
    assert psutil.Process().children() == before


def test_a_malformed_graph_is_refused(stella, tmp_path):
    model = tiny_model(3, 10, 4)
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["nothing"]))
    onnx.save(model, tmp_path / "odd.onnx")
    refused(stella("profile", tmp_path / "odd.onnx", "--target", "raspberry-pi-5"), "not a valid ONNX graph")


def test_a_model_with_memory_gains_nothing_from_a_stride_beyond_its_window(stella, tmp_path):
    model = tiny_model(3, 50, 3)
    model.graph.input.append(onnx.helper.make_tensor_value_info("state", onnx.TensorProto.FLOAT, ["batch", 3]))
    bundle = write_bundle(tmp_path / "memory", model=model, stride_s=2.0).folder
    result = stella("profile", bundle, "--stride", "60s", "--estimate", "--json").json
    assert (result["stride_s"], result["duty_cycle"]) == (2, pytest.approx(result["latency_ms"]["p50"] / 2000))
    assert "runs on every window" in result["warnings"][0]


def test_a_comparison_ranks_models(stella, bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("stella_cli.profiling.compare.ROUNDS", 4)
    heavy = write_bundle(tmp_path / "heavy", width=1024, window_samples=500).folder
    outcome = stella("profile", heavy, bundle, "--threads", 1, *BRIEF)
    first, second = outcome.out.splitlines()[-2:]
    assert first.startswith("bundle") and "fastest" in first
    assert second.startswith("heavy") and "times as long" in second


def test_wrong_outputs_fail_the_profile(stella, tmp_path):
    golden = [{"window": np.ones((3, 50)).tolist(), "scores": [9, 0, -9]}]
    refused(stella("profile", write_bundle(tmp_path / "b", golden=golden).folder), "wrong `scores`", code=3)


def test_a_silent_fall_back_to_the_cpu_is_an_error(stella, bundle, tmp_path):
    # Every build has this provider. It starts, and takes none of an ordinary graph.
    target = target_file(tmp_path, 'extends = "local"\nprovider = "AzureExecutionProvider"')
    refused(stella("profile", bundle, "--target", target, *BRIEF), "left these operators to the CPU", "MatMul")
    result = stella("profile", bundle, "--target", target, "--allow-fallback", *BRIEF, "--json").json
    assert result["parts"]["llm"]["providers"] == ["CPUExecutionProvider"]
    absent = target_file(tmp_path, 'extends = "local"\nprovider = "QNNExecutionProvider"')
    refused(stella("profile", bundle, "--target", absent), "has no QNNExecutionProvider")


def test_power_comes_from_the_devices_meter(stella, bundle, tmp_path, monkeypatch):
    # Idle until a worker has started, as a real board would be.
    watts = '$([ "$(cat /proc/$PPID/task/$PPID/children | wc -w)" -gt 1 ] && echo 7000 || echo 2000)'
    script(tmp_path / "bin/tegrastats", f'while echo "RAM 9/99MB CPU@41.5C VDD_IN {watts}mW/1mW"; do sleep 0.1; done')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    result = stella("profile", bundle, "--duration", "3s", "--paced-runs", 0, "--battery", "10Wh", "--json").json
    power = result["power"]
    assert (power["meter"], power["idle_w"]) == ("tegrastats", 2)
    assert 5 < power["busy_w"] <= 7  # on a busy machine the meter may lag
    assert power["energy_mj"] == pytest.approx((power["busy_w"] - 2) * result["worst_duty_cycle"] * 1e3)
    assert result["battery"]["hours"] == pytest.approx(10 / (2 + power["energy_mj"] / 1e3))
    assert result["temperature_c"]["peak"] == 41.5
    assert result["sustained"]["duration_s"] == 3 and result["runs"] > 200


@pytest.mark.parametrize(("how", "message"), [(signal.SIGSTOP, "without progress"), (signal.SIGKILL, "signal 9")])
def test_a_worker_that_hangs_or_dies_is_reported_and_ended(stella, bundle, how, message):
    def once_loaded(worker):
        time.sleep(0.5)  # loading is allowed four times as long
        worker.send_signal(how)

    with mishap(os.getpid(), once_loaded):
        refused(stella("profile", bundle, "--duration", "60s", "--timeout", "2s"), message)


def test_damaged_files_are_refused(stella, bundle, tmp_path):
    for name, content, message in (("empty", b"", "no ONNX graph"), ("text", b"not a model", "not a readable ONNX")):
        (tmp_path / f"{name}.onnx").write_bytes(content)
        refused(stella("profile", tmp_path / f"{name}.onnx"), message)
    model = Bundle.open(bundle).model_path
    model.write_bytes(model.read_bytes()[::-1])
    refused(stella("profile", bundle), "has changed since")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "does not exist"),
        ([], "no usable bundle"),
        (["--target", "jetson-xavir"], "Did you mean jetson-xavier"),
        (["--battery", "lots"], "not a battery's capacity"),
        (["--duration", "900h"], "a day at most"),
        (["--shape", "1x2"], "not an input's shape"),
        (["--host", "ssh://-oProxyCommand=true"], "not the address of a device"),
    ],
)
def test_bad_options_are_refused(stella, arguments, message):
    refused(stella("profile", *arguments), message)
