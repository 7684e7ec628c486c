"""Running jobs on a Ray cluster. No file system is shared: a job carries what it needs, and brings back what it made.

Every node needs the same version of stella. Timings are never taken on the cluster.
"""

import logging
import os
import socket
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from stella_cli import progress
from stella_cli.artifacts import RUNS
from stella_cli.data.prepare import Prepared
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.errors import InputError, StellaError
from stella_cli.search.node import CHECK_NODES, packed, unpack, work_on
from stella_cli.search.trials import Job, Outcome, Trial
from stella_cli.training.runs import Run
from stella_cli.training.train import UNHURRIED, run_id_for
from stella_cli.workspace import Workspace, replacing

_CPUS_PER_JOB = 2
_RETRIES = 3  # of a job whose worker died
_PATIENCE_S = 5
_START = "Start one with `ray start --head` and give the address that it prints, or leave out --cluster."


class Slot(NamedTuple):
    cpus: int
    gpus: int


class Cluster:
    def __init__(self, workspace: Workspace, address: str, device: str) -> None:
        self.workspace, self.address, self.device = workspace, address, device
        self._exit = ExitStack()
        self._shared: dict[str, Any] = {}

    @cached_property
    def _ray(self) -> Any:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if _reachable_host(self.address) in ("localhost", "127.0.0.1", "::1"):
            # Otherwise Ray swaps a loopback address for the one that faces the internet.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        try:
            import ray
        except ImportError as error:
            raise InputError("--cluster needs Ray.", "Install stella's `cluster` extra.") from error
        self._exit.enter_context(redirect_stdout(sys.stderr))  # Ray prints its news, such as a worker's death
        try:
            ray.init(self.address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError) as error:
            raise InputError(f"Cannot join the Ray cluster at {self.address}: {error}", _START) from error
        self._exit.callback(ray.shutdown)
        return ray

    def _slots(self) -> list[Slot]:
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if not (found := slots(nodes, self.device)):
            raise InputError(f"The cluster has no node for --device {self.device}.", "Add a node, or change --device.")
        return found

    @property
    def width(self) -> int:
        return len(self._slots())

    def close(self) -> None:
        self._exit.close()

    def run(self, jobs: Sequence[tuple[Job, Prepared]]) -> Iterator[Outcome]:
        if not jobs:
            return
        ray, waiting = self._ray, list(jobs)
        running: dict[Any, tuple[Job, Prepared, Slot]] = {}
        title = f"Running {len(jobs)} job{'s' * (len(jobs) > 1)} on the cluster"
        # This machine may be one of the nodes, so no timing starts meanwhile.
        with self.workspace.machine(), progress.task(title, len(jobs)) as update:
            while waiting or running:
                offered = Counter(self._slots())
                for stranded in [task for task, (*_, slot) in running.items() if slot not in offered]:
                    ray.cancel(stranded)  # the only nodes that could run it have left
                    waiting.append(running.pop(stranded)[:2])
                free = offered - Counter(slot for *_, slot in running.values())
                for slot in list(free.elements())[: len(waiting)]:
                    job, data = waiting.pop(0)
                    running[self._submit(job, data, slot)] = job, data, slot
                for ended in ray.wait(list(running), timeout=_PATIENCE_S)[0]:
                    job = running.pop(ended)[0]
                    yield from ((job, outcome) for outcome in self._collect(job, ended))
                update(len(jobs) - len(waiting) - len(running))

    def _submit(self, job: Job, data: Prepared, slot: Slot) -> Any:
        ray, root, spec = self._ray, self.workspace.root, job.profile.model
        if data.fingerprint not in self._shared:
            self._shared[data.fingerprint] = ray.put(data)
        folder = Path(spec.backbone).expanduser()
        if spec.uses_llm and folder.is_dir() and spec.backbone not in self._shared:
            self._shared[spec.backbone] = ray.put(packed(folder.resolve().parent, [folder.resolve()]))
        runs = [root / RUNS / run for run in (job.run, job.first_stage, job.profile.recipe.teacher) if run]
        with suppress(StellaError):  # one that `stella train` made must not be trained again under the same id
            runs.append(Run.verified(root / RUNS / run_id_for(self.workspace, job.profile, data)).folder)
        files, backbone = packed(root, [*runs, root / UNHURRIED]), self._shared.get(spec.backbone)
        if backbone is not None:
            job = replace(job, profile=job.profile.changed({"model.backbone": str(folder.resolve())}))
        work = ray.remote(work_on).options(num_cpus=slot.cpus, num_gpus=slot.gpus, max_retries=_RETRIES)
        return work.remote(job, self._shared[data.fingerprint], files, backbone, slot.gpus, version("stella-cli"))

    def _collect(self, job: Job, ended: Any) -> list[Trial | StellaError]:
        errors = self._ray.exceptions
        try:
            outcomes, files = self._ray.get(ended)
        except errors.RayError as error:
            if isinstance(error, errors.RayTaskError) and not isinstance(error.cause, ImportError | errors.RayError):
                raise  # a bug, which keeps its traceback
            cause = str(getattr(error, "cause", error)).strip().splitlines()[0]
            return [InputError(f"The cluster could not finish {job.profile.model.title}: {cause}", CHECK_NODES)]
        for folder, own in files.items():
            if folder != UNHURRIED:
                kind, key = folder.rsplit("/", 1)
                self.workspace.opened(
                    kind, key, partial(unpack, own), Run.verified if kind == RUNS else Bundle.verified
                )
        for name, content in files.get(UNHURRIED, {}).items():
            with replacing(self.workspace.folder(UNHURRIED) / name) as draft:
                draft.write_bytes(content)
        return outcomes


def slots(nodes: Sequence[dict[str, float]], device: str) -> list[Slot]:
    """The jobs that can run at once: one per GPU, and on nodes with no GPU one per two cores."""
    on_gpus, on_cpus = [], []
    for node in nodes:
        cpus, gpus = int(node.get("CPU", 0)), int(node.get("GPU", 0)) * (device != "cpu")
        if gpus:
            on_gpus += [Slot(min(_CPUS_PER_JOB, cpus // gpus), 1)] * gpus
        elif cpus and not device.startswith("cuda"):
            on_cpus += [Slot(min(_CPUS_PER_JOB, cpus), 0)] * max(1, cpus // _CPUS_PER_JOB)
    return on_gpus + on_cpus


def _reachable_host(address: str) -> str | None:
    """Ray itself would keep trying a dead address for minutes."""
    if address == "auto":
        return None
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if not (place.hostname and place.port):
            raise ValueError("it needs a host and a port")
        socket.create_connection((place.hostname, place.port), _PATIENCE_S).close()
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Ray cluster at {address} ({error}).", _START) from error
    return place.hostname
