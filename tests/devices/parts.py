"""Small helpers that the device tests share."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
PYTHON_38 = ROOT / ".venv-py38/bin/python"
PYTHON_ARM = ROOT / ".venv-arm64/python"
BRIEF = ("--runs", 20, "--paced-runs", 0)


def need(path):
    if not path.exists():
        pytest.skip(f"needs {path.relative_to(ROOT)}, from tests/setup_devices.sh")
    return path


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def target_file(folder, text, name="custom"):
    (folder / f"{name}.toml").write_text(text)
    return folder / f"{name}.toml"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def worker_under(pid, argument=None):
    """The descendant that has a model loaded, and was given `argument`."""
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error, OSError):
            if "onnxruntime_pybind" in Path(f"/proc/{process.pid}/maps").read_text() and argument in [
                None,
                *process.cmdline(),
            ]:
                return process
    return None


@contextmanager
def mishap(pid, action, argument=None):
    """Once a worker runs under `pid`, call `action(worker)`. Afterwards neither it nor its agent may be left."""

    def strike():
        worker = wait_until(lambda: worker_under(pid, argument))
        watched = [worker, *([] if worker.ppid() == pid else [worker.parent()])]
        action(worker)
        return watched

    with ThreadPoolExecutor() as pool:
        struck = pool.submit(strike)
        yield
    wait_until(lambda: not any(map(alive, struck.result())))


def refused(outcome, *words, code=2):
    assert outcome.code == code, outcome.err
    assert "Traceback" not in outcome.err
    for word in words:
        assert word in outcome.err
