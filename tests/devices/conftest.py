"""Real servers for the device tests. tests/setup_devices.sh fetches the programs."""

import getpass
import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from stella_cli.profiling import android
from tests.bundles import write_bundle
from tests.devices.parts import PYTHON_38, ROOT, need, script, wait_until

TOOLS = ROOT / ".venv-tools"
LIBRARIES = ":".join(
    str(path) for pattern in ("usr/lib/*-gnu", "usr/lib/*-gnu/android") for path in TOOLS.glob(pattern)
)


@pytest.fixture
def bundle(tmp_path):
    return write_bundle(tmp_path / "bundle", batch=1).folder


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@contextmanager
def running(*command, **environment):
    process = subprocess.Popen(
        list(map(str, command)), env=os.environ | environment, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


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
    """sshd on loopback, known to `ssh` as `board`. `stranger` is the same server under a key that ssh has not seen."""
    sshd, home, port = need(TOOLS / "usr/sbin/sshd"), tmp_path / "board", free_port()
    need(PYTHON_38)
    home.mkdir()
    (home / ".bashrc").write_text("echo Welcome; printf 'a banner with no newline'\n")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    (tmp_path / "known_hosts").write_text(f"board {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
        f"PidFile none\nStrictModes no\nAuthenticationMethods publickey\nPermitUserRC no\nSetEnv HOME={home}\n"
    )
    (tmp_path / "ssh_config").write_text(
        f"Host board\nHostKeyAlias board\nHost off\nPort {free_port()}\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {tmp_path}/user\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {tmp_path}/known_hosts\n"
        "StrictHostKeyChecking no\nKexAlgorithms curve25519-sha256\n"
    )
    script(tmp_path / "bin/ssh", f'exec /usr/bin/ssh -F {tmp_path}/ssh_config "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with running(sshd, "-D", "-f", tmp_path / "sshd_config", LD_LIBRARY_PATH=LIBRARIES) as process:
        wait_until(listening)
        yield Board(home, process)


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
    start = f"ip link set lo up && exec {shlex.quote(str(need(tools / 'adbd')))}"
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
