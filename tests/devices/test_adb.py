"""A real adb and adbd, with a stand-in for onnxruntime_perf_test."""

import subprocess

import onnx

from tests.bundles import tiny_model
from tests.devices.parts import mishap, refused, worker_under


def test_a_phone_is_timed_through_perf_test(stella, phone, tmp_path):
    model = tmp_path / "it's {0} $(echo x).onnx"
    onnx.save(tiny_model(3, 10, 2), model)
    options = ("--host", phone.host, "--target", "galaxy-s23")
    refused(stella("profile", model, *options), "has no onnxruntime_perf_test", "--perf-test")
    assert stella("doctor", *options).code == 3
    assert "Copying" in stella("profile", model, *options, "--perf-test", phone.perf_test, "--threads", 1).err
    outcome = stella("profile", model, *options, "--json")
    result = outcome.json
    assert "Copying" not in outcome.err
    assert (result["latency_ms"]["p50"], result["runs"], result["peak_rss_bytes"]) == (2.5, 200, 41_000_000)
    assert result["threads"] == 5 and "paced" not in result
    assert "neither pace runs" in result["warnings"][0]
    assert sorted(path.name for path in phone.home.iterdir()) == ["bin", "models"]


def test_an_accelerator_that_does_nothing_is_an_error(stella, phone, bundle):
    options = ("--perf-test", phone.perf_test, "--target", "galaxy-s23-qnn")
    refused(stella("profile", bundle, "--host", phone.host, *options), "QNNExecutionProvider left these operators")
    refused(stella("profile", bundle, "--host", "adb://absent", *options), "not found", "adb devices")


def test_a_dropped_cable_leaves_no_process(stella, phone, bundle):
    def unplug(_):
        subprocess.run(["adb", "disconnect"], check=True, capture_output=True)

    with mishap(phone.adbd.pid, unplug, "duration"):  # the short run before it would end by itself
        outcome = stella("profile", bundle, "--host", phone.host, "--perf-test", phone.perf_test, "--duration", "5m")
        refused(outcome, "adb shell", "failed")
    assert worker_under(phone.adbd.pid) is None
