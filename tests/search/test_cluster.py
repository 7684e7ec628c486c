import contextlib
import functools
import importlib.util
import ipaddress
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from stella_cli.runtime.bundle import Bundle
from stella_cli.search.cluster import Slot, slots
from stella_cli.training.runs import find_run
from tests.devices.parts import wait_until
from tests.devices.servers import free_ports
from tests.recordings import write_plain_csv
from tests.tiny import PROFILE

NODES = """
import sys, time
from ray.cluster_utils import Cluster

node = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "object_store_memory": 10**8}
head = {"gcs_server_port": int(sys.argv[1]), "include_dashboard": False, "no_monitor": True}
cluster = Cluster(initialize_head=True, head_node_args=node | head)
cluster.add_node(**node)
print("both are up", flush=True)
time.sleep(600)
"""
wait_for = functools.partial(wait_until, seconds=180)


class TwoNodes:
    """Ray on loopback only. Where the system allows it, the nodes see `hidden` as an empty folder."""

    def __init__(self, home, hidden):
        self.home, self.address = home, f"127.0.0.1:{free_ports(1)[0]}"
        # Without this file the head asks cloud metadata servers where it runs, even with usage statistics off.
        (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        self.environment = os.environ | {
            "HOME": str(home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_worker_niceness": "0",  # or a busy machine starves the workers
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # or the head reports that they are off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray finds its address by way of a public DNS server
        }
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hidden)]
        can_hide = shutil.which("unshare") and not subprocess.run([*hide, "true"], capture_output=True).returncode
        self.prefix = hide if can_hide else []

    def start(self):
        log, port = self.home / "nodes.log", self.address.split(":")[1]
        with log.open("w") as output:
            command, environment = [*self.prefix, sys.executable, "-c", NODES, port], {"TMPDIR": str(self.home)}
            self.parent = psutil.Popen(command, env=self.environment | environment, stdout=output, stderr=output)
        wait_for(lambda: "both are up" in log.read_text() or self.parent.poll() is not None)
        assert self.parent.poll() is None, log.read_text()

    def processes(self):
        return [self.parent, *self.parent.children(True)] if self.parent.poll() is None else []

    def busy_worker(self):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if process.cmdline()[:1] == ["ray::work_on"] and any(self.home.glob("stella-job-*")):
                    return process

    def listening(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):  # idle workers come and go
                yield from (each.laddr.ip for each in process.net_connections() if each.status == "LISTEN")

    def stop(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def cluster(tmp_path):
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the cluster extra")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:  # socket paths must be short
        nodes = TwoNodes(Path(home), hidden=tmp_path)
        try:
            nodes.start()
            yield nodes
        finally:
            nodes.stop()


def test_a_sweep_on_two_nodes_outlives_a_killed_worker(cluster, workspace, stella, tmp_path, tiny_llm):
    backbone, profile = shutil.copytree(tiny_llm, tmp_path / "llm"), tmp_path / "tiny.toml"
    write_plain_csv(tmp_path / "recordings.csv")
    profile.write_text(PROFILE.format(data="recordings.csv", backbone=backbone, validation="4", test="5"))
    first_stage = stella("train", profile, "--model", "linear", "--json").json["run"]  # a run, but not yet a trial
    arguments = ["sweep", str(profile), "--tokens", "1,2", "--threads", "1", "--json"]
    command = [sys.executable, "-m", "stella_cli", *arguments, "--cluster", cluster.address]
    environment = cluster.environment | {"STELLA_WORKSPACE": str(workspace.root)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as driver:
        try:
            wait_for(lambda: driver.poll() is not None or cluster.busy_worker()).kill()
            sweep = json.loads(driver.communicate(timeout=300)[0])
        finally:
            driver.kill()

    assert [row["tokens"] for row in sweep["candidates"]] == [1, 2]
    assert all(row["validation"]["macro_f1"] > 0.9 and row["source"] == "measured" for row in sweep["candidates"])
    runs = [find_run(workspace, Bundle.open(row["bundle"]).manifest.run) for row in sweep["candidates"]]
    assert len(workspace.entries("runs")) == 3 and {run.record["parent"] for run in runs} == {first_stage}
    assert {run.profile.model.backbone for run in runs} == {str(backbone)}
    assert stella(*arguments).json["new_trials"] == 0
    assert stella("evaluate", runs[0].id, "--json").json["test"]["macro_f1"] > 0.9

    listening = list(cluster.listening())
    assert listening and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)


def test_a_dead_address_is_refused_at_once(stella, tiny_profile):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        outcome = stella("sweep", tiny_profile, "--cluster", f"127.0.0.1:{reserved.getsockname()[1]}")
    assert (outcome.code, "There is no Ray cluster" in outcome.err) == (2, True)


def test_gpus_and_cpu_nodes_both_get_jobs():
    nodes = [{"CPU": 16, "GPU": 2}, {"CPU": 5}, {"CPU": 1}, {}]
    assert slots(nodes, "auto") == [Slot(2, 1)] * 2 + [Slot(2, 0)] * 2 + [Slot(1, 0)]
    assert slots(nodes, "cuda") == [Slot(2, 1)] * 2
    assert slots(nodes, "cpu") == [Slot(2, 0)] * 10 + [Slot(1, 0)]
