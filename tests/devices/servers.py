"""A real sshd, for the tests and the benchmarks."""

import getpass
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.devices.parts import ROOT, need, script, wait_until

TOOLS = ROOT / ".venv-tools"
SSHD = TOOLS / "usr/sbin/sshd"
LIBRARIES = ":".join(
    str(path) for pattern in ("usr/lib/*-gnu", "usr/lib/*-gnu/android") for path in TOOLS.glob(pattern)
)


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


def free_ports(count):
    with ExitStack() as held:  # all at once, or the system could name one twice
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def ssh_server(folder):
    """sshd on loopback, known to `folder`/bin/ssh as `board`, and under an unknown key as `stranger`."""
    sshd, home, (port, closed) = need(SSHD), folder / "board", free_ports(2)
    home.mkdir()
    (home / ".bashrc").write_text("echo Welcome; printf 'a banner with no newline'\n")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"board {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nAuthenticationMethods publickey\nPermitUserRC no\nSetEnv HOME={home}\n"
    )
    (folder / "ssh_config").write_text(
        f"Host board\nHostKeyAlias board\nHost off\nPort {closed}\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {folder}/user\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\n"
        "StrictHostKeyChecking no\nKexAlgorithms curve25519-sha256\n"
    )
    script(folder / "bin/ssh", f'exec /usr/bin/ssh -F {folder}/ssh_config "$@"')
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with running(sshd, "-D", "-f", folder / "sshd_config", LD_LIBRARY_PATH=LIBRARIES) as process:
        wait_until(listening)
        yield process
