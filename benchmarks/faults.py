"""Every writing command: killed, out of disk, on damaged files, and beside another. Linux only.

    python -m benchmarks.faults [--only train,deploy] [--faults kill,fill,damage,share] [--points 20] [--seed 0]

Each starts from the tests' stored workspace. After a fault, nothing finished may be lost and nothing partial may stand
as finished; running the command again must give the answer and the files of an undisturbed run.
"""

import argparse
import functools
import http.server
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.fault_rig import Outcome, Rig, run_here
from stella_cli.runtime.bundle import Bundle
from stella_cli.runtime.errors import InputError
from stella_cli.training.runs import Run
from stella_cli.workspace import read_json
from tests.analysis.narrated import CLASS_OF, chat_server, write_narrations
from tests.stored.fixtures import PROFILE, SEARCH, unpack

FINISHED = ("runs", "bundles", "front-ends", "measurements", "findings", "analyses", "downloads")
# Without its receipt in `written`, an output is rightly taken for the user's own work.
_STORED = re.compile(r"(workspace|device)[^/]*/(?!locks/|cache/written/)")
_DISK = "STELLA_FAULT_DISK"
_STUDY = '[variants.plain]\ntitle = "A"\nchanges.model.family = "linear"\nchanges.model.dropout = 0.3\n'
_FURNISHING = (
    "deploy {bundle} --folder deployed",
    "deploy {bundle} --folder deployed-twice",
    "deploy {personal bundle} --folder deployed-twice",
    "evaluate {bundle}",
    "enrol enrolled wearer.csv",
)
_TAKES = 20  # enrolments of one label, each a file to erase


@dataclass(frozen=True)
class Case:
    line: str
    answer: tuple[str, ...]  # the keys of --json that every run must agree on
    outputs: tuple[str, ...] = ()  # patterns of the files that it must agree on too
    once: bool = False  # with its outputs in place, it refuses to run
    erases: bool = False
    toggles: bool = False  # a second run undoes the first, so two at once have no one right result


_BUNDLE = ("bundle", "agreement", "test")
_DEPLOYED = ("deployed/current/*.*", "deployed/previous/*.*")
CASES = {
    "train": Case("train tiny.toml --seed 1", ("run", "validation", "test")),
    "first train": Case("train tiny.toml --model linear --workspace workspace-new", ("run", "validation", "test")),
    "train twice": Case("train stages.toml --model linear", ("run", "validation", "test")),
    "train HiT-HAR": Case("train stages.toml --model hit-har", ("run", "validation", "test")),
    "evaluate": Case("evaluate {linear}", ("validation", "test")),
    "export": Case("export {stella}", _BUNDLE),
    "front end": Case("export {stella} --front-end --target jetson-xavier", _BUNDLE, ("workspace/front-ends/*/*",)),
    "quantize": Case("quantize {stella} --scheme int4", _BUNDLE),
    "profile": Case("profile {bundle} --runs 5 --paced-runs 0", ("bundle", "gflops")),
    "estimate": Case("profile {bundle} --target jetson-xavier", ("bundle", "substituted_from", "latency_ms")),
    "sweep": Case(f"sweep tiny.toml {SEARCH} --scheme int4,fp32", ("detail", "first_stages")),
    "recommend": Case(f"recommend tiny.toml --stride 2s {SEARCH} --tokens 2", (*_BUNDLE, "validation", "latency_ms")),
    "personalize": Case("personalize {linear} --data wearer.csv --quick", ("run", "before", "after")),
    "erase": Case(
        "personalize {personal} --erase", ("erased",), ("workspace/runs/*/*", "workspace/bundles/*/*.onnx"), True, True
    ),
    "study": Case("study study.toml tiny.toml --seeds 0,1 --folds none", ("variants",)),
    "report": Case("report {search} --output report", ("search",), ("report/*.csv", "report/*.md")),
    "analyze": Case("analyze {linear} --permutations 100", ("analysis", "model")),
    "data inspect": Case(
        "data inspect wearer.csv --plot look.png --write-profile mine.toml",
        ("samples",),
        ("mine.toml", "look.png"),
        True,
    ),
    "data fetch": Case("data fetch usc-had --url {mirror}/usc.zip", ("path",), ("workspace/downloads/*/*",)),
    "labels propose": Case(
        "labels propose narrations.csv --model m --endpoint {chat}", ("per_class",), ("proposals.csv",)
    ),
    "labels sample": Case("labels sample proposed.csv --size 10", (), ("review.csv",)),
    "labels merge": Case("labels merge proposed.csv --unreviewed 0.5 --out merged", (), ("merged/*",)),
    "deploy": Case("deploy {personal bundle} --folder deployed", ("release", "previous"), _DEPLOYED),
    "roll back": Case(
        "deploy --rollback --folder deployed-twice",
        ("release", "previous"),
        ("deployed-twice/*/*.*",),
        True,
        toggles=True,
    ),
    "enrol": Case("enrol {bundle} wearer.csv", ("added", "enrolled")),
    "enrol erase": Case("enrol enrolled --erase rowing", ("enrolled",), ("enrolled/knowledge/*",), True),
    "probe": Case("targets probe --output probed.toml", ("max_opset", "rates"), ("probed.toml",), True),
}


class Subject:
    """One command, and what an undisturbed run of it does."""

    def __init__(self, rig: Rig, case: Case, names: dict[str, str]) -> None:
        self.rig, self.case, self.line = rig, case, case.line.format_map(names)
        rig.restore("start")
        run_here(self.line)  # loads what it needs, for every fork to share
        rig.restore("start")
        before, clean = rig.files("**/*"), rig.run(self.line)
        assert clean.code == 0, clean.err
        self.answer, self.outputs = self._answer(clean), rig.files(*case.outputs)
        self.changes, after = rig.changes(), rig.files("**/*")
        self.written = sorted(name for name, digest in after.items() if before.get(name) != digest)
        self.read = sorted(rig.reads() & before.keys() - set(self.written))
        self.stopped = 0  # kills and full disks that it did not get past
        rig.save("done")

    def _answer(self, outcome: Outcome) -> str:
        document = json.loads(outcome.out)
        return re.sub(r"\d{4}-\d\d-\d\dT[\d:+-]+", "", json.dumps([document.get(key) for key in self.case.answer]))

    def finished(self) -> dict[str, str]:
        found = self.rig.files(*(f"workspace*/{kind}/**/*" for kind in FINISHED))
        return {} if self.case.erases else {k: v for k, v in found.items() if not k.endswith("profile.json")}

    def differences(self, outcome: Outcome) -> Iterator[str]:
        if outcome.code != 0:
            yield f"exit code {outcome.code}: {outcome.err.strip()[-300:]!r}"
        elif self._answer(outcome) != self.answer:
            yield f"another answer: {self._answer(outcome)[:200]}, not {self.answer[:200]}"
        elif wrong := self.rig.files(*self.case.outputs).items() ^ self.outputs.items():
            yield f"another {min(wrong)[0]}"

    def lost(self, before: dict[str, str]) -> Iterator[str]:
        yield from (f"lost {name}" for name, _ in before.items() - self.finished().items())

    def partial(self, earlier_outputs: dict[str, str]) -> Iterator[str]:
        readers: dict[str, Callable[[Path], Any]] = {"deployed*/current": Bundle.verified}
        readers |= {f"workspace*/{kind}/*": Bundle.verified for kind in ("bundles", "cache/candidates")}
        readers |= {f"workspace*/{kind}/**/*.json": read_json for kind in (*FINISHED, "cache", "trials", "data")}
        readers |= {} if self.case.erases else {"workspace*/runs/*": Run.verified}
        for pattern, read in readers.items():
            for path in self.rig.disk.glob(pattern):
                try:
                    read(path)
                except InputError as error:
                    yield f"partial: {error.cause}"
        whole = {*self.outputs.values(), *earlier_outputs.values()}
        yield from (f"partial {name}" for name, own in self.rig.files(*self.case.outputs).items() if own not in whole)

    def struck(self, **fault: Any) -> Iterator[str]:
        self.rig.restore("start")
        before, earlier_outputs = self.finished(), self.rig.files(*self.case.outputs)
        first = self.rig.run(self.line, **fault)
        if fault["fault"] == "fill" and first.code == 2 and not re.search("space|disk", first.err):
            yield f"a full disk is not named: {first.err[-300:]!r}"
        self.rig.ballast.unlink(missing_ok=True)
        self.stopped += first.code != 0
        if first.code not in (None, 2):
            yield from self.differences(first)
        if len(self.rig.changes()) <= fault["at"]:
            yield "the fault never struck"
        yield from self.partial(earlier_outputs)
        if not (self.case.once and self.rig.files(*self.case.outputs) == self.outputs):
            before |= self.finished()
            yield from self.differences(self.rig.run(self.line))
        yield from self.lost(before)

    def damaged(self, name: str, how: str, chance: random.Random) -> Iterator[str]:
        """It must repair a cache, and what it wrote. Anything else it may name as damaged instead."""
        self.rig.restore("done" if name in self.written else "start")
        damage(self.rig.disk / name, how, chance)
        outcome = self.rig.run(self.line)
        cache = re.match(r"workspace[^/]*/(cache|data|graphs|trials)/", name)
        named = outcome.code in (0, 2) and Path(name).parent.name in outcome.err and "amaged" in outcome.err
        if name in self.written or cache or not (named or outcome.code == 2):
            yield from self.differences(outcome)

    def beside(self, other: "Subject") -> Iterator[str]:
        self.rig.restore("start")
        before, started = self.finished(), [self.rig.start(self.line), self.rig.start(other.line)]
        outcomes = [self.rig.finish(each) for each in started]
        for subject, outcome in zip((self, other), outcomes, strict=True):
            refused = other is self and outcome.code == 2 and 0 in (outcomes[0].code, outcomes[1].code)
            if not (refused and (self.case.once or "under way" in outcome.err)):
                yield from subject.differences(outcome)
        yield from self.lost(before)


def damage(path: Path, how: str, chance: random.Random) -> None:
    content = bytearray(path.read_bytes())
    path.unlink()
    if how == "flip" and content:  # in JSON a digit, since the file then still parses
        digits = [match.start() for match in re.finditer(rb"\d", content)] if path.suffix == ".json" else []
        content[chance.choice(digits or range(len(content)))] ^= 1
    if how != "delete":
        path.write_bytes(content if how == "flip" else content[: chance.randrange(len(content) + 1) // 2])


Trial = tuple[str, Iterator[str]]


def kills(subject: Subject, _: list[Subject], count: int, chance: random.Random) -> Iterator[Trial]:
    """Before one of its changes to the disk, or some bytes into a write."""
    changes, sizes = subject.changes, range(300, 3000, 90)
    torn = [(at, size) for at, kind in enumerate(changes) if kind == "w" for size in (len(changes), *sizes)]
    clean = chance.sample(range(len(changes)), min(len(changes), count - min(count // 4, len(torn))))
    for at, size in [*((at, None) for at in clean), *chance.sample(torn, min(len(torn), count - len(clean)))]:
        yield f"at change {at}, after {size} bytes", subject.struck(fault="kill", at=at, after_bytes=size)


def fills(subject: Subject, _: list[Subject], count: int, chance: random.Random) -> Iterator[Trial]:
    writes = [at for at, kind in enumerate(subject.changes) if kind == "w"]
    for at in chance.sample(writes, min(len(writes), count)):
        yield f"at change {at}", subject.struck(fault="fill", at=at)


def damages(subject: Subject, _: list[Subject], count: int, chance: random.Random) -> Iterator[Trial]:
    stored = [name for name in (*subject.written, *subject.read) if _STORED.match(name)]
    kinds = {(re.sub(r"[0-9a-f]{12}[\w-]*", "*", name), name in subject.written): name for name in stored}
    every = [(name, how) for name in kinds.values() for how in ("flip", "truncate", "delete")]
    for name, how in chance.sample(every, min(len(every), 3 * count)):
        yield f"{how} {name}", subject.damaged(name, how, chance)


def shares(subject: Subject, earlier: list[Subject], _: int, chance: random.Random) -> Iterator[Trial]:
    rivals = [each for each in earlier if not (each.case.erases or subject.case.erases or each.case.outputs)]
    for other in [subject] * (not subject.case.toggles) + [*chance.sample(rivals, min(1, len(rivals)))]:
        yield f"beside {other.line}", subject.beside(other)


FAULTS = {"kill": kills, "fill": fills, "damage": damages, "share": shares}


def hasten() -> None:
    """Tracing takes most of the time and touches no file, so each model is traced once. Checkpoints go by steps.

    A probe times the machine once, so that its file is the same each time.
    """
    from safetensors.torch import save

    from stella_cli.compiling import builder, front_end
    from stella_cli.profiling import probe
    from stella_cli.training import loop

    traced, trace, rates, timed = {}, builder.trace, {}, probe._timed

    def rates_once(*arguments: Any) -> Any:
        rates.update(rates or timed(*arguments))
        return rates

    def once(module: Any, *arguments: Any) -> Any:
        key = str(module), save({name: value.clone().contiguous() for name, value in module.state_dict().items()})
        if key not in traced:
            traced[key] = trace(module, *arguments)
        return traced[key].clone()

    builder.trace = front_end.trace = once
    probe._timed = rates_once
    loop.CHECKPOINT_EVERY_S, keep = 0, loop.TrainingState.save
    loop.TrainingState.save = lambda state, path: state.position.step % 15 or keep(state, path)


def furnish(rig: Rig, servers: ExitStack) -> dict[str, str]:
    import numpy as np
    from scipy.io import savemat

    names = unpack(rig.disk)
    stages = PROFILE.replace("augmentation.interference = 0", "").replace("_steps = 1,", "_steps = 16,")
    (rig.disk / "stages.toml").write_text(stages)  # two stages, each with checkpoints, in one run
    (rig.disk / "study.toml").write_text(_STUDY)
    write_narrations(rig.disk / "narrations.csv", list(CLASS_OF))
    write_narrations(rig.disk / "proposed.csv", list(CLASS_OF), list(CLASS_OF.values()))
    with (
        zipfile.ZipFile(rig.scratch / "usc.zip", "w") as archive,
        archive.open("USC-HAD/Subject1/a1t1.mat", "w") as file,
    ):
        savemat(trial := rig.scratch / "trial.mat", {"sensor_readings": np.ones((500, 6))})
        file.write(trial.read_bytes())
    handler = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    mirror = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=rig.scratch))
    threading.Thread(target=mirror.serve_forever, daemon=True).start()
    chat = servers.enter_context(chat_server())
    mirror.handle_error = chat.handle_error = lambda *_: None  # their clients get killed
    os.environ["no_proxy"] = "127.0.0.1"
    shutil.copytree(rig.disk / "workspace/bundles" / names["bundle"], rig.disk / "enrolled")
    header, *rows = (rig.disk / "wearer.csv").read_text().splitlines(keepends=True)
    for take in range(_TAKES):
        (rig.scratch / f"take{take}.csv").write_text("".join([header, *rows[take:]]))
    takes = (f"enrol enrolled {rig.scratch}/take{take}.csv --label rowing" for take in range(_TAKES))
    for line in (*_FURNISHING, *takes):
        assert not (outcome := run_here(line.format_map(names))).code, outcome.err
    rig.save("start")
    return names | {"mirror": f"http://127.0.0.1:{mirror.server_port}", "chat": chat.url}


def on_a_small_disk(scratch: Path) -> int:
    """This script again, with a tmpfs that only it can see."""
    mount = f'mount -t tmpfs -o size=64m small "${_DISK}" && exec "$@"'
    (disk := scratch / "disk").mkdir()
    command = ["unshare", "-Urm", "sh", "-c", mount, "sh", sys.executable, "-m", "benchmarks.faults", *sys.argv[1:]]
    return subprocess.run(command, env=os.environ | {_DISK: str(disk)}, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(CASES))
    parser.add_argument("--faults", default=",".join(FAULTS))
    parser.add_argument("--points", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options, failed = parser.parse_args(), 0
    os.environ["OMP_NUM_THREADS"] = "1"  # OpenMP's threads do not survive a fork
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        if "fill" in options.faults and _DISK not in os.environ:
            return on_a_small_disk(Path(scratch))
        (disk := Path(os.environ.get(_DISK) or Path(scratch, "disk")).resolve()).mkdir(exist_ok=True)
        rig, earlier = Rig(disk, Path(scratch)), list[Subject]()
        hasten()
        names = furnish(rig, servers)
        for title in options.only.split(","):
            subject, cells = Subject(rig, CASES[title], names), []
            for fault in options.faults.split(","):
                trials = FAULTS[fault](subject, earlier, options.points, random.Random(f"{options.seed}{title}{fault}"))
                found = [(where, list(problems)) for where, problems in trials]
                bad = [f"  {title}, {fault} {where}: {problems[0]}" for where, problems in found if problems]
                print(*bad, sep="\n", end="\n" * bool(bad))
                cells.append(f"{fault} {len(found) - len(bad)}/{len(found)}")
                failed += len(bad)
            print(
                f"{title:15} {len(subject.changes):3} changes, stopped {subject.stopped:2} times  "
                + "".join(f"{cell:15}" for cell in cells),
                flush=True,
            )
            earlier.append(subject)
    print(f"{failed} failed (target: 0)")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
