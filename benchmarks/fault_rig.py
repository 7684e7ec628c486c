"""Runs commands on a disk that can be put back as it was, each in a fork of a process that has loaded the libraries."""

import hashlib
import io
import json
import os
import shutil
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from benchmarks.tripwire import sitecustomize as tripwire
from stella_cli.commands.app import main


@dataclass(frozen=True)
class Outcome:
    code: int | None  # None if it was killed
    out: str = ""
    err: str = ""


def run_here(line: str) -> Outcome:
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            main([*line.split(), "--json"])
        except SystemExit as stopped:
            code = stopped.code or 0
        except Exception:
            code = 1
            traceback.print_exc()
    return Outcome(int(code), out.getvalue(), err.getvalue())


class Rig:
    def __init__(self, disk: Path, scratch: Path) -> None:
        """`scratch` is on another file system, so that it has room when `disk` has none."""
        self.disk, self.scratch, self.ballast = disk, scratch, disk / "ballast"
        os.environ |= {"STELLA_WORKSPACE": str(disk / "workspace"), "XDG_CACHE_HOME": str(disk / "device")}
        os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(tripwire.__file__).parent), os.getenv("PYTHONPATH", "")])
        os.chdir(disk)

    def save(self, name: str) -> None:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        shutil.copytree(self.disk, self.scratch / name, symlinks=True)

    def restore(self, name: str) -> None:
        """Files that lie in the top folder as they were are left, since a cache knows recordings by their times."""
        for path in self.disk.iterdir():
            saved = self.scratch / name / path.name
            if path.is_dir():
                shutil.rmtree(path)
            elif not saved.exists() or saved.read_bytes() != path.read_bytes():
                path.unlink()
        for saved in (self.scratch / name).iterdir():
            if saved.is_dir():
                shutil.copytree(saved, self.disk / saved.name, symlinks=True)
            elif not (self.disk / saved.name).exists():
                shutil.copy2(saved, self.disk)

    def files(self, *patterns: str) -> dict[str, str]:
        """The hash of each file. Hidden ones are drafts, which nothing reads."""
        paths = (path for pattern in patterns for path in self.disk.glob(pattern) if path.is_file())
        named = ((path.relative_to(self.disk).as_posix(), path) for path in paths)
        return {name: hashlib.sha1(path.read_bytes()).hexdigest() for name, path in named if "/." not in f"/{name}"}

    def run(self, line: str, **fault: object) -> Outcome:
        return self.finish(self.start(line, **fault))

    def start(self, line: str, fault: str = "", at: int = -1, after_bytes: int | None = None) -> tuple[int, int]:
        logs = {name: self.scratch / name for name in ("changes", "reads")}
        for log in logs.values():
            log.write_bytes(b"")
        plan = {"fault": fault, "at": at, "after_bytes": after_bytes, "disk": self.disk, "ballast": self.ballast} | logs
        answer, pipe = os.pipe()
        sys.stdout.flush()
        if child := os.fork():
            os.close(pipe)
            return child, answer
        try:
            os.setsid()
            os.environ[tripwire.VARIABLE] = json.dumps(plan, default=str)
            tripwire.arm()
            with os.fdopen(pipe, "w") as back:
                json.dump(vars(run_here(line)), back)
        finally:
            os._exit(0)

    @staticmethod
    def finish(started: tuple[int, int]) -> Outcome:
        child, answer = started
        with os.fdopen(answer) as pipe:
            text = pipe.read()
        os.waitpid(child, 0)
        return Outcome(**json.loads(text)) if text else Outcome(None)

    def changes(self) -> str:
        """Of the last command, a letter each: w where it opened a file to write."""
        return (self.scratch / "changes").read_text()

    def reads(self) -> set[str]:
        return {
            Path(path).relative_to(self.disk).as_posix() for path in (self.scratch / "reads").read_text().splitlines()
        }
