"""Strikes at the Nth change that a command makes to the disk. On PYTHONPATH, it arms the command's children too."""

import json
import os
import resource
import signal
import sys
from contextlib import suppress

VARIABLE = "STELLA_FAULT"
_CHANGES = ("rename", "remove", "rmdir", "mkdir", "utime", "link", "symlink", "truncate", "chmod")
_CHANGES = {f"os.{name}" for name in _CHANGES}


def arm():
    plan = json.loads(os.environ[VARIABLE])
    changes, reads = (os.open(plan[log], os.O_WRONLY | os.O_APPEND | os.O_CREAT) for log in ("changes", "reads"))

    def see(event, arguments):
        if event != "open" and event not in _CHANGES:
            return
        path = arguments[event in ("os.link", "os.symlink")]
        if isinstance(path, int) or (event == "os.mkdir" and os.access(path, os.F_OK)):
            return
        path = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
        if not path.startswith(plan["disk"]) or path == plan["ballast"] or "/locks/" in path:
            return
        if event == "open" and not arguments[2] & (os.O_CREAT | os.O_EXCL):
            os.write(reads, f"{path}\n".encode())
            return
        os.write(changes, b"w" if event == "open" else b".")
        if os.lseek(changes, 0, os.SEEK_CUR) - 1 == plan["at"]:
            strike(plan)

    sys.addaudithook(see)


def strike(plan):
    if plan["fault"] == "fill":
        ballast = os.open(plan["ballast"], os.O_WRONLY | os.O_CREAT)
        with suppress(OSError):
            while True:
                os.write(ballast, bytes(1 << 20))
    elif plan["after_bytes"] is None:
        os.killpg(0, signal.SIGKILL)  # the command has a process group of its own
    else:  # the system ends it in the middle of a write
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (plan["after_bytes"],) * 2)


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    arm()
