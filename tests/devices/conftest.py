"""Real servers for the device tests. tests/setup_devices.sh fetches the programs."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from stella_cli.profiling import android
from tests.bundles import write_bundle
from tests.devices.parts import PYTHON_38, need, script, wait_until
from tests.devices.servers import LIBRARIES, TOOLS, running, ssh_server


@pytest.fixture
def bundle(tmp_path):
    return write_bundle(tmp_path / "bundle", batch=1).folder


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@dataclass
class Board:
    home: Path
    sshd: subprocess.Popen
    python: Path = PYTHON_38

    @property
    def options(self):
        return ["--host", "ssh://board", "--python", self.python]

    @property
    def cached(self):
        return list((self.home / ".cache/stella/models").glob("*"))


@pytest.fixture
def board(tmp_path, monkeypatch):
    """A device with Python 3.8 and ONNX Runtime 1.16, reached as ssh://board."""
    need(PYTHON_38)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    with ssh_server(tmp_path) as sshd:
        yield Board(tmp_path / "board", sshd)


@dataclass
class Handset:
    host: str
    home: Path
    perf_test: Path
    adbd: subprocess.Popen


@pytest.fixture
def phone(tmp_path, monkeypatch):
    """Debian's adbd and adb server, on the loopback of a network namespace of their own, with all scanning off."""
    tools, no_vsock = TOOLS / "usr/lib/android-sdk/platform-tools", need(TOOLS / "no_vsock.so")
    if subprocess.run(["unshare", "--net", "true"], check=False, capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    # A phone's adbd ends its commands with SIGHUP, which they would ignore if the tests ran under nohup.
    start = f"ip link set lo up && exec env --default-signal=HUP {shlex.quote(str(need(tools / 'adbd')))}"
    with running("unshare", "--net", "sh", "-c", start, LD_LIBRARY_PATH=LIBRARIES, LD_PRELOAD=str(no_vsock)) as adbd:

        def listens_on(port):
            return f":{port:04X} " in "".join(path.read_text() for path in Path(f"/proc/{adbd.pid}/net").glob("tcp*"))

        wait_until(lambda: Path(f"/proc/{adbd.pid}/comm").read_text() == "adbd\n" and listens_on(5555))
        settings = f"HOME={tmp_path} TMPDIR={tmp_path} LD_LIBRARY_PATH={LIBRARIES} ADB_USB=0 ADB_EMU=0 ADB_MDNS=0"
        adb = script(tmp_path / "bin/adb", f'{settings} exec nsenter -t {adbd.pid} --net {tools}/adb -P 15037 "$@"')
        monkeypatch.setenv("PATH", f"{adb.parent}:{os.environ['PATH']}")
        monkeypatch.setattr(android, "HOME", str(tmp_path / "phone"))
        stand_in = Path(__file__).with_name("perf_test_stand_in.py")
        perf_test = script(tmp_path / "build/perf_test", f'exec {sys.executable} {stand_in} "$@"')
        with running(adb, "nodaemon", "server"):
            wait_until(lambda: listens_on(15037))
            subprocess.run([adb, "connect", "127.0.0.1:5555"], check=True, capture_output=True, timeout=20)
            yield Handset("adb://127.0.0.1:5555", tmp_path / "phone", perf_test, adbd)
