"""The manual's commands, run as typed, and watched for any use of the network."""

import csv
import json
import os
import re
import subprocess
import sys

import pytest

from tests.manual.pages import README, ROOT, commands
from tests.manual.reader import NO_ROUTE, script

ISOLATE = ["unshare", "--net"]
BUNDLE_KEYS = "bundle scheme size_bytes quantized_share agreement test.macro_f1"
PROFILE_KEYS = "bundle source latency_ms.p50 peak_rss_bytes gflops duty_cycle real_time"
KEYS = {
    **dict.fromkeys(("train", "evaluate"), "run validation.macro_f1 test.macro_f1 test.accuracy"),
    **dict.fromkeys(("export", "quantize --scheme int4-llm"), BUNDLE_KEYS),
    "profile --target jetson-xavier": f"{PROFILE_KEYS} latency_ms.low latency_ms.high substituted_from",
    "recommend --stride 1s": f"{BUNDLE_KEYS} {PROFILE_KEYS} candidates paced.latency_ms paced.duty_cycle",
    "personalize --data me.csv": "run before.macro_f1 after.macro_f1 random_split.after.macro_f1",
    "data inspect recordings.zip": "recordings samples rate_hz channels subjects labels",
}
ALSO_AS_JSON = [*KEYS, "quantize --scheme all", "evaluate --data new-recordings.csv"]


def can_isolate():
    return not subprocess.run(f"{' '.join(ISOLATE)} ip link set lo up", shell=True, capture_output=True).returncode


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, tiny_llm):
    folder, isolated = tmp_path_factory.mktemp("manual"), can_isolate()
    job = {"folder": str(folder), "llm": str(tiny_llm), "isolated": isolated, "also_as_json": ALSO_AS_JSON}
    # The program must turn telemetry off by itself, and some libraries send none under CI.
    hidden = ("STELLA_WORKSPACE", "ORT_DISABLE_TELEMETRY", "CI", "HF_HUB_OFFLINE")
    environment = {name: value for name, value in os.environ.items() if name not in hidden} | {"PYTHONPATH": str(ROOT)}
    command = [*ISOLATE * isolated, sys.executable, "-m", "tests.manual.reader", json.dumps(job)]
    subprocess.run(command, env=environment, check=True, timeout=900)
    return json.loads((folder / "outcomes.json").read_text())


@pytest.mark.parametrize("line", script())
def test_it_runs(outcomes, line):
    if line not in outcomes:
        pytest.skip("needs sshd, from tests/setup_devices.sh")
    assert outcomes[line]["code"] == 0, outcomes[line]["err"]
    assert outcomes[line]["out"]


def test_none_of_the_readme_is_left_out():
    assert len(commands(README)) > 5 and set(commands(README)) <= set(script())


def test_only_a_host_or_server_that_was_named_is_contacted(outcomes):
    if NO_ROUTE not in outcomes:
        pytest.skip("needs a network namespace")
    named = {line for line in outcomes if re.search("--host|--endpoint|^data fetch", line)}
    assert {line for line, outcome in outcomes.items() if outcome["attempts"]} == {NO_ROUTE, *named}
    assert all(outcomes[line]["attempts"] == 1 for line in named if line.startswith(("deploy", "doctor", "profile")))


@pytest.mark.parametrize("line", KEYS)
def test_json_has_the_keys_that_scripts_rely_on(outcomes, line):
    for key in KEYS[line].split():
        value = outcomes[line]["json"]
        for part in key.split("."):
            value = value[part]
        assert value is not None


def test_each_step_takes_up_the_last_and_says_so(outcomes):
    trained, exported = outcomes["train"]["json"], outcomes["export"]["json"]
    assert f"Using the newest run, {trained['run']}" in outcomes["quantize --scheme int4-llm"]["err"]
    quantized = outcomes["quantize --scheme int4-llm"]["json"]["bundle"]
    assert outcomes["profile --target jetson-xavier"]["json"]["substituted_from"] == quantized
    assert all(part in outcomes["evaluate"]["out"] for part in ("Per class", "Per subject", "Confusion", "cycling"))
    assert sum(map(sum, trained["test"]["confusion"])) == trained["test"]["windows"]
    assert list(trained["test"]["per_subject"]) == ["5"]
    assert (exported["scheme"], exported["quantized_share"], exported["agreement"]) == ("fp32", 0, 1)
    assert outcomes["evaluate --data new-recordings.csv"]["json"]["test"]["accuracy"] > 0.9


def test_the_recommended_bundle_names_the_activity(outcomes):
    assert {row["label"] for row in csv.DictReader(outcomes["predict walk.csv"]["out"].splitlines())} == {"walking"}


def test_every_scheme_is_compared(outcomes):
    compared = outcomes["quantize --scheme all"]
    schemes = [row["scheme"] for row in compared["json"]["schemes"]]
    assert schemes == ["fp32", "fp16", "int8", "int4", "int8-llm", "int4-llm"]
    assert compared["json"]["scheme"] != "fp16" and "do not choose it" in compared["out"]
