"""The agent: one process on the device, or on this machine, that serves stella until its input closes.

It never loads a model itself. A fresh worker does, while the agent samples telemetry, keeps the link alive, and ends
the worker if it hangs or stella goes away.
"""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import signal
import time
import traceback
from pathlib import Path
from typing import Any, Iterator

from . import facts, store, telemetry
from .bundle import Bundle
from .errors import InputError
from .wire import Child, Closed, Link, Silent

CACHED_MODELS = 8
_HEARTBEAT_S = 0.5
_IDLE_POWER_S = 1.5
_BUSY_POWER_S = 3  # NVML averages over a second


class Agent:
    def __init__(self, link: Link, timeout_s: float, worker_command: list[str], worker_program: str) -> None:
        self._link = link
        self._timeout_s = timeout_s
        self._worker_command = worker_command
        self._worker_program = worker_program

    def inspect(self) -> dict[str, Any]:
        """The machine, its libraries, its telemetry and its free space."""
        origins = {}
        for gpu in (False, True):
            with telemetry.Recorder(gpu) as recorder:
                origins.update(recorder.origins)
        cache = facts.cache_folder("models")
        free = shutil.disk_usage(next(folder for folder in (cache, *cache.parents) if folder.exists())).free
        return {**facts.machine(), "telemetry": origins, "free_bytes": free, **self.work(job="libraries")}

    def fetch(self, key: str, hashes: dict[str, str], size_bytes: int) -> dict[str, Any]:
        """Have these files in the cache, asking for them only if they are not there whole."""
        folder = facts.cache_folder("models") / key
        copied = not store.holds(folder, hashes)
        if copied:
            shutil.rmtree(folder, ignore_errors=True)
            store.keep_newest(folder.parent, CACHED_MODELS - 1)
            with store.draft_in(folder.parent, size_bytes) as draft:
                store.fill(draft, hashes, self._download)
                if not folder.exists():  # another agent may have been quicker
                    draft.rename(folder)
        os.utime(folder)
        return {"folder": str(folder), "copied": copied}

    def _download(self, name: str) -> Iterator[bytes]:
        while True:
            self._link.send(want=name)
            chunk = self._link.receive(self._timeout_s)["payload"]
            if not chunk:
                return
            yield chunk

    def measure(self, sense: bool, gpu: bool, **job: Any) -> dict[str, Any]:
        if not sense:
            return {**self.work(job="measure", **job), "machine": facts.machine()}
        with telemetry.Recorder(gpu) as recorder:
            idle = [time.monotonic()]
            if recorder.origins.keys() - {"temperature_c"}:
                job["back_to_back"]["least_s"] = max(job["back_to_back"]["least_s"], _BUSY_POWER_S)
                while time.monotonic() < idle[0] + _IDLE_POWER_S:
                    self._heartbeat({"phase": "Measuring idle power", "fraction": 0})
                    time.sleep(_HEARTBEAT_S)
            idle.append(time.monotonic())
            result = self.work(job="measure", **job)
        sensed = {"origins": recorder.origins, "readings": recorder.readings, "idle_span_s": idle}
        return {**result, "machine": facts.machine(), "telemetry": sensed}

    def work(self, **job: Any) -> dict[str, Any]:
        started = time.monotonic()
        with Child(self._worker_command, self._timeout_s) as worker:
            try:
                with contextlib.suppress(Closed):  # its last words, read below, say why
                    worker.start(self._worker_program)
                    worker.send(started=started, **job)
                return self._supervise(worker)
            finally:
                worker.process.kill()

    def _supervise(self, worker: Child) -> dict[str, Any]:
        progress: dict[str, Any] = {"phase": "Starting", "fraction": 0, "extra_s": 0}
        heard = told = time.monotonic()
        while True:
            try:
                message = worker.receive(_HEARTBEAT_S)
            except Silent:
                allowed = self._timeout_s + progress["extra_s"]
                if time.monotonic() - heard > allowed:
                    raise InputError(
                        f"The model was stopped after {allowed:g} s without progress ({progress['phase'].lower()}).",
                        "Check the device's load and memory. If the model really is that slow, raise --timeout.",
                    ) from None
            except Closed:
                raise _crash(worker, progress["phase"]) from None
            else:
                if "result" in message:
                    return message["result"]
                progress, heard = message, time.monotonic()
            if time.monotonic() - told >= _HEARTBEAT_S:
                self._heartbeat(progress)
                told = time.monotonic()

    def _heartbeat(self, progress: dict[str, Any]) -> None:
        """stella answers each one, so a connection that died without a word is noticed too."""
        self._link.send(**progress)
        self._link.receive(self._timeout_s)

    def install(
        self, home: str, key: str, hashes: dict[str, str], scripts: dict[str, str], job: dict[str, Any], private: bool
    ) -> dict[str, Any]:
        """Copy a cached model and `scripts` into a release and verify it. Nothing uses it until `switch`."""
        root, source = Path(home).expanduser().resolve(), Path(job["folder"])

        def chunks_of(name: str) -> Iterator[bytes]:
            if name in scripts:
                yield scripts[name].encode()
                return
            with (source / name).open("rb") as file:
                yield from iter(lambda: file.read(store.CHUNK_BYTES), b"")

        with store.only_deployment(root):
            release = root / store.RELEASES / key
            while release.exists() and not store.holds(release, hashes):  # damaged, but perhaps still in use
                release = release.with_name(release.name + "r")
            size = 0 if release.exists() else sum((source / name).stat().st_size for name in hashes.keys() - scripts)
            with store.draft_in(release.parent, size) as draft:
                folder = release if release.exists() else draft
                if folder == draft:
                    store.fill(draft, hashes, chunks_of)
                    draft.chmod(0o700 if private else 0o755)
                verified = self.work(**{**job, "job": "verify", "folder": str(folder)})
                self._link.send(verified=verified)
                self._link.receive(self._timeout_s)  # stella has the last word, and is still there
                folder.rename(release)
            store.switch(root, release)
            return {**_releases(root), **verified}

    def roll_back(self, home: str) -> dict[str, Any]:
        root = Path(home).expanduser().resolve()
        if not store.linked(root, store.PREVIOUS):
            raise InputError(f"{root} holds no previous model.", "Deploy the bundle that you want instead.")
        half_done = store.linked(root, store.CURRENT) == store.linked(root, store.PREVIOUS)
        with store.only_deployment(root):  # which finishes a switch that was killed between its two steps
            if not half_done:
                store.switch(root, Bundle.verified((root / store.PREVIOUS).resolve()).folder)
            return _releases(root)


def _releases(home: Path) -> dict[str, Any]:
    previous = store.linked(home, store.PREVIOUS)
    current = home / store.CURRENT
    return {"folder": str(current), "release": current.resolve().name, "previous": previous and previous.name}


def _crash(worker: Child, phase: str) -> InputError:
    code = worker.stop()
    how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    return InputError(
        f"The process that runs the model {how} while {phase.lower()}.\n{worker.last_words()}".strip(),
        "Signal 9 usually means that memory ran out: try a smaller scheme. Otherwise run `stella doctor`.",
    )


def _serve(link: Link) -> None:
    settings = link.receive(None)
    agent = Agent(link, **settings)
    link.send(result={})
    while True:
        request = link.receive(settings["timeout_s"])
        link.answer(functools.partial(getattr(agent, request.pop("do")), **request))


def main() -> None:
    code = 0
    try:
        _serve(Link.to_parent())
    except (Closed, Silent, KeyboardInterrupt):
        pass
    except Exception:
        traceback.print_exc()
        code = 1
    os._exit(code)  # an ordinary exit would wait on the thread that reads standard input
