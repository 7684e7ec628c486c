"""Counting, statistics, the timing loop, energy and addresses."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from stella_cli.config.strict import shipped
from stella_cli.config.target import load_target
from stella_cli.profiling import statistics
from stella_cli.profiling.compare import ratio
from stella_cli.profiling.energy import watt_hours
from stella_cli.profiling.graph import describe
from stella_cli.profiling.hosts import Host, parse_host
from stella_cli.runtime import timing
from stella_cli.runtime.engines import open_engine
from stella_cli.runtime.errors import InputError
from tests.bundles import tiny_model, write_bundle
from tests.devices.parts import refused, target_file


def total(graph, key):
    return sum(part[key] for part in graph["parts"].values())


def test_quantizing_changes_the_bytes_but_not_the_parameters_or_flops(tmp_path):
    onnx.save(tiny_model(3, 20, 16, width=64), tmp_path / "fp32.onnx")
    quantize_dynamic(tmp_path / "fp32.onnx", tmp_path / "int8.onnx", op_types_to_quantize=["MatMul"])
    quantizer = MatMulNBitsQuantizer(str(tmp_path / "fp32.onnx"), block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, tmp_path / "blocked.onnx")
    dense = 64 * 64 + 64 * 16
    for kind, bytes_each in (("fp32", 4), ("int8", 1), ("blocked", 0.5 + 4 / 32)):
        graph = describe(tmp_path / f"{kind}.onnx", {})
        assert total(graph, "parameters") == 64 * 3 * 3 + dense
        assert total(graph, "flops") == 2 * (64 * 20 * 9 + dense)
        assert graph["work"][f"{kind}_bytes"] == pytest.approx(dense * bytes_each, rel=0.03)


@pytest.mark.parametrize(
    ("op", "attributes", "weights", "flops"),
    [
        ("Conv", {"group": 4}, [(4, 1, 3)], 2 * (4 * 4) * 3),
        ("ConvTranspose", {}, [(4, 2, 3)], 2 * 24 * 6),
        ("Einsum", {"equation": "bij,jk->bik"}, [(6, 5)], 2 * 4 * 6 * 5),
        ("LSTM", {"hidden_size": 2}, [(1, 8, 6), (1, 8, 2)], 2 * 4 * (48 + 16)),
        ("MultiHeadAttention", {"num_heads": 2, "domain": "com.microsoft"}, [(1, 7, 6)] * 2, 2 * 2 * 4 * 7 * 6),
    ],
)
def test_operators_are_counted(tmp_path, op, attributes, weights, flops):
    stored = [numpy_helper.from_array(np.ones(shape, np.float32), f"w{i}") for i, shape in enumerate(weights)]
    nodes = [
        helper.make_node("Constant", [], ["one"], value=numpy_helper.from_array(np.float32(1))),
        helper.make_node("Add", ["x", "one"], ["shifted"]),
        helper.make_node(op, ["shifted", *(tensor.name for tensor in stored)], ["y"], **attributes),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in (("x", [1, 4, 6]), ("y", None)))
    opsets = [helper.make_opsetid("", 16), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph(nodes, "one", [x], [y], stored), opset_imports=opsets, ir_version=8)
    onnx.save(model, tmp_path / "one.onnx")
    assert total(describe(tmp_path / "one.onnx", {}), "flops") == flops


def test_a_model_with_memory_starts_from_zeros(tmp_path):
    model = tiny_model(3, 20, 4)
    model.graph.input.append(helper.make_tensor_value_info("state", TensorProto.FLOAT, ["batch", 4]))
    model.graph.output.append(helper.make_tensor_value_info("next_state", TensorProto.FLOAT, ["batch", 4]))
    model.graph.node.append(helper.make_node("Add", ["state", "scores"], ["next_state"]))
    onnx.save(model, tmp_path / "memory.onnx")
    engine, window = open_engine(tmp_path / "memory.onnx", threads=1), np.ones((2, 3, 20), np.float32)
    first = engine.run({"window": window})
    assert engine.state_shape == (4,) and np.array_equal(first["next_state"], first["scores"])
    assert np.array_equal(engine.run({"window": window, "state": first["scores"]})["next_state"], 2 * first["scores"])


class Clock:
    """Stands in for the `time` module; only calls and sleeps move it."""

    now = 0.0

    def monotonic(self):
        return self.now

    perf_counter = process_time = monotonic

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", Clock())
    return timing.time


def test_a_slow_model_is_cut_short_and_a_long_run_is_thinned(clock, monkeypatch):
    assert timing.back_to_back(lambda: clock.sleep(0.25), 200, most_s=5)["samples_ms"] == [250] * 20
    assert timing.back_to_back(lambda: clock.sleep(2), 200, most_s=5)["runs"] == timing.FEWEST_RUNS
    monkeypatch.setattr(timing, "MOST_SAMPLES", 1000)
    long = timing.back_to_back(lambda: clock.sleep(2**-10), 200, least_s=20)
    assert long["runs"] >= 20 * 2**10 and 900 < len(long["samples_ms"]) < 1100


def test_one_stall_misses_its_own_deadline_and_those_queued_behind_it(clock):
    durations = iter([0.25, 2.5, 0.25, 0.25, 0.25])
    paced = timing.paced(lambda: clock.sleep(next(durations)), 1, 5)
    assert (paced["samples_ms"], paced["missed"], paced["span_s"]) == ([250, 2500, 250, 250, 250], 2, [0, 5.25])


def test_the_interval_of_the_median_usually_holds_the_truth():
    random = np.random.default_rng(0)
    intervals = [statistics.median_interval(random.lognormal(0, 0.2, 200).tolist()) for _ in range(100)]
    assert sum(low < 1 < high for low, high in intervals) >= 85
    assert max(high - low for low, high in intervals) < 0.15


def test_noise_is_named():
    steady = np.random.default_rng(0).normal(10, 0.1, 200)
    assert statistics.noise(steady.tolist()) is None
    assert "drifted" in statistics.noise((steady * np.linspace(1, 1.4, 200)).tolist())
    assert "spread" in statistics.noise((steady * np.resize([0.7, 1, 1.3], 200)).tolist())
    assert "far slower" in statistics.noise((steady * np.resize([1] * 14 + [3], 200)).tolist())


def test_equal_models_are_seldom_told_apart_and_unequal_ones_are():
    rounds = np.random.default_rng(0).lognormal(0, 0.05, (200, 2, 5))
    assert np.mean([not ratio(a, b)[1] < 1 < ratio(a, b)[2] for a, b in rounds]) < 0.1
    assert all(ratio(1.5 * a, b)[1] > 1 for a, b in rounds)


def test_battery_life_shows_what_a_gyroscope_and_a_rate_cost(stella, tmp_path):
    target = target_file(tmp_path, 'extends = "raspberry-pi-4"\n[power]\nidle = "1mW"\nbusy = "2mW"')

    def hours(name, **bundle):
        folder = write_bundle(tmp_path / name, **bundle).folder
        return stella("profile", folder, "--target", target, "--battery", "100mAh", "--json").json["battery"]["hours"]

    assert hours("both", channels=("Acc_X", "Gyro_X"), rate_hz=100) == pytest.approx(370 / 2.71, rel=1e-3)
    assert hours("one", channels=("Acc_X",), rate_hz=100) == pytest.approx(370 / 1.21, rel=1e-3)
    assert hours("slow", channels=("Acc_X",), rate_hz=25) == pytest.approx(370 / 1.06, rel=1e-3)
    assert [watt_hours(text) for text in ("19 Wh", "500mWh", "2Ah@12V")] == [19, 0.5, 24]


def test_addresses_are_parsed():
    assert parse_host("ssh://Pi@My-Board.local:2222/") == Host("ssh", "My-Board.local", "Pi", 2222)
    assert str(parse_host("me@[::1]")) == "ssh://me@[::1]"
    assert parse_host("adb://") == Host("adb", "")
    for address in ("", "http://a", "ssh://a:99999", "ssh://me:secret@a", "ssh://a b", "ssh://a/path", "adb://-d"):
        with pytest.raises(InputError) as refusal:
            parse_host(address)
        assert "secret" not in str(refusal.value)


def test_targets_are_listed_and_a_copy_of_one_is_a_target(stella, tmp_path):
    assert [target["name"] for target in stella("targets", "--json").json["targets"]] == list(shipped("targets"))
    copy = target_file(tmp_path, stella("targets", "show", "jetson-xavier").out, "jetson-xavier")
    assert load_target(str(copy)) == load_target("jetson-xavier")
    refused(
        stella("targets", "show", target_file(tmp_path, 'opset = 3\nschemes = ["int3"]')), "unknown key", "schemes.0"
    )
