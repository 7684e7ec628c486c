"""stella's end of the link to an agent, on this machine or over ssh."""

import functools
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from stella_cli import runtime
from stella_cli.config.strict import shipped
from stella_cli.config.target import Target
from stella_cli.profiling.hosts import Host
from stella_cli.profiling.model_file import ModelFile
from stella_cli.profiling.plan import Plan
from stella_cli.progress import log, paused, task
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.store import CHUNK_BYTES
from stella_cli.runtime.wire import BOOTSTRAP, Child, Closed, Silent, local_program

CONNECT_S = 10
RUNTIME_PACKAGE = "stella_runtime"
_TYPING_S = 120  # for a password or a new host key
_SSH_FAILED, _NOT_FOUND = 255, 127

# Imports the runtime from memory, so that nothing is installed. Any Python 3 must get as far as the version check.
_LOADER = """
import importlib, importlib.util, sys
if sys.version_info < (3, 8):
    sys.exit("stella needs Python 3.8 or later; this is " + sys.version.split()[0])
sys.path[:] = [entry for entry in sys.path if entry]
SOURCES = {sources!r}
class Sent:
    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self, is_package="." not in name) if name in SOURCES else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(SOURCES[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Sent())
importlib.import_module({module!r}).main()
"""
_SSH_ADVICE = {
    "Host key verification failed": "Connect once with plain `ssh`, and check the host's key before you accept it.",
    "Permission denied": "Check the user name, or install your key with `ssh-copy-id`.",
}


def runtime_sources() -> dict[str, str]:
    return {path.stem: path.read_text("utf-8") for path in sorted(Path(runtime.__file__).parent.glob("*.py"))}


def _program(module: str, host: Host | None) -> str:
    if host is None:
        return local_program(f"{runtime.__name__}.{module}")
    sources = {f"{RUNTIME_PACKAGE}.{name}".removesuffix(".__init__"): text for name, text in runtime_sources().items()}
    return _LOADER.format(sources=sources, module=f"{RUNTIME_PACKAGE}.{module}")


def _ssh_command(host: Host, remote: list[str], timeout_s: float, interactive: bool) -> list[str]:
    if not shutil.which("ssh"):
        raise InputError("There is no `ssh` on the PATH.", "Install the OpenSSH client (Debian: openssh-client).")
    options = {
        "StrictHostKeyChecking": "ask" if interactive else "yes",
        "BatchMode": "no" if interactive else "yes",
        "ConnectTimeout": max(1, round(min(CONNECT_S, timeout_s))),
        "ClearAllForwardings": "yes",
        "RemoteCommand": "none",
        "User": host.user,
        "Port": host.port,
    }
    flags = [f"-o{name}={value}" for name, value in options.items() if value]
    return ["ssh", "-T", "-a", "-x", *flags, "--", host.name, shlex.join(remote)]


class Connection:
    def __init__(self, child: Child, host: Host | None) -> None:
        self._child = child
        self._host = host

    def ask(self, do: str, answer: Callable[[dict[str, Any]], bytes | None] | None = None, **request: Any) -> Any:
        """Call a method of the agent. `answer` sees whatever else it sends meanwhile, other than progress."""
        self._child.send(do=do, **request)
        phase = None
        with ExitStack() as bar:
            while "result" not in (message := self._child.receive(self._child.timeout_s)):
                if "phase" in message and answer is None:
                    if message["phase"] != phase:
                        bar.close()
                        phase = message["phase"]
                        update = bar.enter_context(task(phase, total=1))
                    update(message["fraction"])
                self._child.send(answer(message) if answer and "phase" not in message else None)
        return message["result"]

    def place(self, model: ModelFile) -> str:
        """The folder on the device that holds the model, which is copied only if it is not there yet."""
        if self._host is None:
            return str(model.path.parent)
        sent = dict.fromkeys(model.hashes, 0)
        with ExitStack() as bar:
            update: Callable[..., None] | None = None

            def next_chunk(message: dict[str, Any]) -> bytes:
                nonlocal update
                update = update or bar.enter_context(task(f"Copying the model to {self._host}", model.size_bytes))
                name = message.get("want")
                if not isinstance(name, str) or name not in sent:  # only the model's own files can be asked for
                    raise Closed
                with (model.path.parent / name).open("rb") as file:
                    file.seek(sent[name])
                    chunk = file.read(CHUNK_BYTES)
                sent[name] += len(chunk)
                update(sum(sent.values()))
                return chunk

            placed = self.ask("fetch", next_chunk, key=model.key, hashes=model.hashes, size_bytes=model.size_bytes)
        return placed["folder"]


@contextmanager
def connect(target: Target, plan: Plan) -> Iterator[Connection]:
    """Start an agent. However the block ends, the agent and its worker end with it."""
    host, python, timeout_s = plan.host, plan.python or target.python, plan.timeout_s
    # ssh starts in the home folder, and a quoted tilde would not be expanded.
    launch = [python.replace("~/", "./", python.startswith("~/")) if host else sys.executable, "-c", BOOTSTRAP]
    interactive = host is not None and sys.stdin is not None and sys.stdin.isatty()
    where = str(host or "this machine")
    command = _ssh_command(host, launch, timeout_s, interactive) if host else launch
    connected = False
    if interactive:
        _announce(where)
    with Child(command, _TYPING_S if interactive else max(timeout_s, CONNECT_S + 2)) as child:
        try:
            with paused() if interactive else nullcontext():  # ssh may have a question
                child.start(_program("agent", host))
                child.send(timeout_s=timeout_s, worker_command=launch, worker_program=_program("worker", host))
                child.receive(child.timeout_s)
            connected, child.timeout_s = True, timeout_s
            yield Connection(child, host)
        except InputError as error:
            if host is None:
                raise
            next_step = error.next_step.replace("`stella doctor`", f"`{_doctor_command(target, plan)}`")
            raise InputError(f"On {where}: {error.cause}", next_step) from error
        except Silent:
            raise InputError(
                f"The agent on {where} has not answered for {child.timeout_s:g} s.",
                "Check the device and the network, then run again. A very busy device may need a longer --timeout.",
            ) from None
        except Closed:
            raise _ended(child, where, python, connected) from None


def _doctor_command(target: Target, plan: Plan) -> str:
    """Without its options, `stella doctor` would examine this machine."""
    words = ["stella", "doctor", "--host", str(plan.host), *(("--python", plan.python) if plan.python else ())]
    name = target.name if target.name in shipped("targets") else f"{target.name}.toml"
    return shlex.join(words if target.is_local else [*words, "--target", name])


@functools.cache
def _announce(where: str) -> None:
    """Once, since a search connects for every timing."""
    log.info("Connecting to %s.", where)


def _ended(child: Child, where: str, python: str, connected: bool) -> InputError:
    code, words = child.stop(), child.last_words()
    if connected:
        return InputError(
            f"The connection to the agent on {where} was lost.\n{words}".strip(),
            "Check the device and the network, then run again.",
        )
    if code == _SSH_FAILED:
        advice = next((step for symptom, step in _SSH_ADVICE.items() if symptom in words), None)
        return InputError(
            f"Cannot reach {where}: {words}", advice or "Check that the device is on and that plain `ssh` reaches it."
        )
    problem = f"has no `{python}`" if code == _NOT_FOUND else f"could not start the agent with `{python}`: {words}"
    return InputError(f"{where} {problem}", "Install Python 3.8 or later there, or name its path with --python.")
