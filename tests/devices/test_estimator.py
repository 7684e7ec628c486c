import numpy as np
import pytest

from stella_cli.config.strict import shipped
from stella_cli.config.target import load_target
from stella_cli.profiling.estimator import Estimator, Point, published_point
from tests.devices.parts import BRIEF, refused, target_file


@pytest.mark.parametrize("name", shipped("targets"))
def test_every_target_gives_an_estimate_that_is_marked_as_one(stella, bundle, name):
    options = ("--target", name, "--estimate", "--stride", "1ms")
    result = stella("profile", bundle, *options, "--json").json
    ms = result["latency_ms"]
    assert result["source"] == "estimated" and 0 < ms["low"] < ms["p50"] < ms["high"]
    assert result["worst_duty_cycle"] == pytest.approx(ms["high"])
    lines = stella("profile", bundle, *options).out.splitlines()
    assert all(
        "estimated" in line for line in lines if any(word in line for word in ("Latency", "RAM", "stride", "W "))
    )
    target = load_target(name)
    points = list(map(published_point, target.published))
    for point in points:
        fitted = Estimator(target, points).latency_ms(point)
        assert fitted["low"] < point.latency_ms < fitted["high"]


def test_measurements_teach_it_a_device_unlike_its_prior():
    random = np.random.default_rng(0)

    def point():
        flops, size, nodes, threads = (
            10 ** random.uniform(7, 10),
            10 ** random.uniform(6, 8.5),
            500,
            random.choice([1, 4]),
        )
        ms = flops / 9e6 / threads**0.9 + size / 2e6 + nodes * 0.001
        return Point({"int8_flops": flops, "int8_bytes": size, "nodes": nodes}, threads, ms)

    estimator = Estimator(load_target("raspberry-pi-5"), [point() for _ in range(12)])
    unseen = [point() for _ in range(20)]

    def share_within_30_percent(fitted):
        return np.mean([abs(fitted.latency_ms(case)["p50"] / case.latency_ms - 1) < 0.3 for case in unseen])

    assert share_within_30_percent(estimator) >= 0.9
    assert share_within_30_percent(Estimator(load_target("raspberry-pi-5"), [])) < 0.5

    def width(kind):
        ms = estimator.latency_ms(Point({f"{kind}_flops": 1e10}))
        return ms["high"] / ms["low"]

    assert width("fp16") > 2 * width("int8")


def test_only_measurements_of_the_same_target_calibrate_it(stella, bundle):
    measured = stella("profile", bundle, *BRIEF, "--json").json["latency_ms"]["p50"]
    local, other = (
        stella("profile", bundle, "--estimate", "--target", name, "--json").json for name in ("local", "x86-server")
    )
    assert (local["calibration"]["measured"], other["calibration"]["measured"]) == (1, 0)
    assert local["latency_ms"]["low"] < measured < local["latency_ms"]["high"]


def test_a_target_without_rates_asks_for_a_device(stella, bundle, tmp_path):
    refused(stella("profile", bundle, "--target", target_file(tmp_path, "")), "has no [rates]", "probe")
