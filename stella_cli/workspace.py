"""The one folder that holds all state, as entries named by a hash of what they were made from.

An entry is a folder `<kind>/<key>`. It is built in `partial/` and renamed into place, so one that exists is whole.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, ReadWriteLock, Timeout

from stella_cli.progress import log
from stella_cli.runtime.errors import InputError

FORMAT_VERSION = 1
_MARKER = "workspace.json"
_ENTRY_NAME = re.compile("[0-9a-f]{12}")
_RESULT = "result.json"


def key_of(*ingredients: Any) -> str:
    """A short, stable name for whatever is made from these JSON-like values."""
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True, default=str).encode()).hexdigest()[:12]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `path` in one step, or not at all."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path, required: Collection[str] = ()) -> Any:
    try:
        document = json.loads(path.read_bytes())
        if missing := [key for key in required if key not in document]:
            raise ValueError(f"it lacks {missing[0]!r}")
    except (FileNotFoundError, ValueError, TypeError, RecursionError) as error:
        # Only an entry's own folder may go with its file, never the workspace or a folder of many entries.
        doomed = path.parent if _ENTRY_NAME.fullmatch(path.parent.name) and path.name != _MARKER else path
        raise InputError(f"{path} is missing or damaged ({error}).", f"Delete {doomed} and run again.") from error
    return document


def require_known_format(path: Path, document: dict[str, Any]) -> None:
    if document["format"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format {document['format']}; this stella reads up to {FORMAT_VERSION}.",
            "Upgrade stella, or choose another folder with --workspace.",
        )


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def open(cls, root: Path | None = None) -> "Workspace":
        """Nothing is created until something is stored."""
        workspace = cls(Path(root or os.environ.get("STELLA_WORKSPACE") or "stella-workspace").resolve())
        marker = workspace.root / _MARKER
        if marker.is_file():
            require_known_format(marker, read_json(marker, ["format"]))
        return workspace

    def folder(self, *parts: str) -> Path:
        """A folder inside the workspace, created if need be."""
        folder = self.root.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        if not (self.root / _MARKER).exists():
            write_json(self.root / _MARKER, {"format": FORMAT_VERSION})
        return folder

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Held by one command at a time; the system frees it if that command dies."""
        lock = FileLock(self.folder("locks") / f"{name.replace('/', '-')}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another stella command that is working on %s.", name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def machine(self, *, alone: bool = False) -> Iterator[None]:
        """Training and compiling share the machine; a timing has it alone."""
        path = self.folder("locks") / "machine.db"
        lock = ReadWriteLock(path)
        acquire = lock.acquire_write if alone else lock.acquire_read
        try:
            acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another stella command, so that no timing shares the machine.")
            acquire()
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be used as a lock ({error}).", "Delete it and run again.") from error
        try:
            yield
        finally:
            lock.release()

    def entry(
        self, kind: str, key: str, build: Callable[[Path], object], *, resumable: bool = False, private: bool = False
    ) -> Path:
        """The folder `<kind>/<key>`, made by `build(draft_folder)` unless it already exists.

        A resumable build finds what an interrupted one left in its draft folder; any other starts empty.
        A private entry can be read by its owner alone.
        """
        folder = self.root / kind / key
        if folder.is_dir():
            return folder
        with self.lock(f"{kind}/{key}"):
            if folder.is_dir():
                return folder
            draft = self.folder("partial", kind) / key
            if not resumable:
                shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(0o700 if private else 0o777, exist_ok=True)
            try:
                build(draft)
                for path in draft.rglob("*"):
                    if path.is_file():
                        _flush(path)
                        if private:  # so that it stays private in a copy that keeps modes
                            path.chmod(0o600)
                draft.rename(self.folder(kind) / key)
            finally:
                if not resumable:
                    shutil.rmtree(draft, ignore_errors=True)
        return folder

    def discard(self, kind: str, key: str) -> None:
        """Remove a damaged entry. It leaves in one step, so half of it is never taken for a whole."""
        with self.lock(f"{kind}/{key}"):
            if (folder := self.root / kind / key).is_dir():
                doomed = self.folder("partial", kind) / f"{key}.discarded"
                shutil.rmtree(doomed, ignore_errors=True)
                shutil.rmtree(folder.rename(doomed))

    def remembered(self, kind: str, key: str, compute: Callable[[], Any]) -> Any:
        """A JSON result, computed once, and again only if its file is damaged."""

        def stored() -> Any:
            return read_json(self.entry(kind, key, lambda draft: write_json(draft / _RESULT, compute())) / _RESULT)

        if (self.root / kind / key).is_dir():
            try:
                return stored()
            except InputError:
                self.discard(kind, key)
        return stored()

    def entries(self, kind: str) -> list[Path]:
        """Finished entries, newest first. Touching an entry's folder makes it the newest."""
        folders = [path for path in (self.root / kind).glob("*") if path.is_dir()]
        return sorted(folders, key=lambda path: path.stat().st_mtime_ns, reverse=True)
