"""Messages between stella, the agent and its worker: a marked line of JSON, then any raw bytes that it announces."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any, Callable, NoReturn

from .errors import ConstraintError, InputError, StellaError
from .facts import disk_error

# The only text that a remote shell ever sees. It runs the program that arrives on standard input.
BOOTSTRAP = "import sys;i=sys.stdin.buffer;exec(i.read(int(i.readline())))"
MARK = b"\x1estella "  # sets messages apart from what a login script prints; JSON never holds its first byte
LONGEST_MESSAGE = 1 << 28  # bytes; a day's telemetry is a third of this
_GRACE_S = 2


class Silent(Exception):
    """Nothing arrived in time."""


class Closed(Exception):
    """The other end has gone."""


def _message(text: bytes, incoming: IO[bytes]) -> dict[str, Any]:
    message = json.loads(text)
    if not isinstance(message, dict):
        raise ValueError("not a message")
    if "error" in message and not (isinstance(message["error"], list) and len(message["error"]) == 3):
        raise ValueError("not an error")
    if "payload" in message:
        size = message["payload"]
        if type(size) is not int or not 0 <= size <= LONGEST_MESSAGE:
            raise ValueError("not a size")
        message["payload"] = incoming.read(size)
        if len(message["payload"]) < size:
            raise ValueError("cut short")
    return message


class Link:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._outgoing = outgoing
        self._inbox: queue.Queue[dict[str, Any] | None] = queue.Queue()
        threading.Thread(target=self._listen, args=(incoming,), daemon=True).start()

    @classmethod
    def to_parent(cls) -> Link:
        """Takes over standard output. What libraries print from now on goes to standard error."""
        outgoing = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        return cls(sys.stdin.buffer, outgoing)

    def _listen(self, incoming: IO[bytes]) -> None:
        try:
            with incoming, contextlib.suppress(OSError, ValueError, RecursionError):  # a garbled message ends the link
                while line := incoming.readline(LONGEST_MESSAGE):
                    if MARK in line:
                        self._inbox.put(_message(line.rpartition(MARK)[2], incoming))
        finally:
            self._inbox.put(None)

    def write(self, data: bytes) -> None:
        try:
            self._outgoing.write(data)
            self._outgoing.flush()
        except OSError as error:
            raise Closed from error

    def send(self, payload: bytes | None = None, **message: Any) -> None:
        announced = message if payload is None else {**message, "payload": len(payload)}
        self.write(MARK + json.dumps(announced).encode() + b"\n" + (payload or b""))

    def answer(self, work: Callable[[], Any]) -> None:
        """Send the result of `work`, or the failure that the user can act on."""
        try:
            self.send(result=work())
        except (StellaError, OSError) as failure:
            error = failure if isinstance(failure, StellaError) else disk_error(failure)
            self.send(error=[error.exit_code, error.cause, error.next_step])

    def receive(self, timeout_s: float | None) -> dict[str, Any]:
        """The next message. One that reports an error is raised as that error."""
        try:
            message = self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            raise Silent from None
        if message is None:
            self._inbox.put(None)
            raise Closed
        if "error" in message:
            code, cause, next_step = message["error"]
            raise (ConstraintError if code == ConstraintError.exit_code else InputError)(cause, next_step)
        return message


def serve_once(work: Callable[[Link, dict[str, Any]], Any]) -> NoReturn:
    """Be a process that answers one request from its parent, and that ends early if the parent goes."""
    link = Link.to_parent()
    request = link.receive(None)

    def leave_with_parent() -> None:
        with contextlib.suppress(Closed):
            link.receive(None)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    link.answer(lambda: work(link, request))
    os._exit(0)  # an ordinary exit would wait on the thread that reads standard input


def local_program(module: str) -> str:
    """A program for a Child on this machine. It imports as this process does, and calls the module's `main`."""
    path = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    return f"sys.path[:] = {path!r}\nfrom {module} import main\nmain()"


class Child(Link):
    """A process that runs BOOTSTRAP. It is gone once the `with` block ends."""

    def __init__(self, command: list[str], timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr)
        assert self.process.stdout and self.process.stdin
        super().__init__(self.process.stdout, self.process.stdin)

    def start(self, program: str) -> None:
        source = program.encode()
        self.write(b"%d\n%b" % (len(source), source))

    def write(self, data: bytes) -> None:
        # A full pipe has no timeout of its own; ending the reader frees the writer.
        watchdog = threading.Timer(self.timeout_s, self.process.kill)
        watchdog.start()
        try:
            super().write(data)
        except Closed:
            if watchdog.finished.is_set():
                raise Silent from None
            raise
        finally:
            watchdog.cancel()

    def stop(self) -> int:
        """Closing its input asks it to leave; it is killed if it does not."""
        with contextlib.suppress(OSError):
            self._outgoing.close()
        try:
            return self.process.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def last_words(self) -> str:
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - 2000))
        return "\n".join(self._stderr.read().decode(errors="replace").strip().splitlines()[-6:])

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._stderr.close()
