"""The one folder that holds all state, as entries named by a hash of what they were made from.

An entry is a folder `<kind>/<key>`. It is built in `partial/` and renamed into place, so one that exists is whole.
"""

import hashlib
import json
import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import BaseFileLock, FileLock, ReadWriteLock, Timeout

from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.integrity import Damaged, sealed, unsealed
from stella_cli.runtime.store import sha256 as file_sha256

FORMAT_VERSION = 1
_MARKER = "workspace.json"
_RESULT = "result.json"
_VALUE = "$value"  # holds what is not an object, so that it too can have a checksum
_SCRATCH = ("partial", "scratch")  # drafts that nothing resumes, each named as its lock is

T = TypeVar("T")
Build = Callable[[Path], object]


def key_of(*ingredients: Any) -> str:
    """A short, stable name for whatever is made from these JSON-like values."""
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True, default=str).encode()).hexdigest()[:12]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `path` in one step, or not at all."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    except OSError as error:
        if error.filename in (draft, str(draft)):  # the user knows nothing of the draft
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    table = document if document and isinstance(document, dict) else {_VALUE: document}
    with replacing(path) as draft:
        draft.write_text(sealed(json.dumps(table, indent=1) + "\n"), encoding="utf-8")


def read_json(path: Path, required: Collection[str] = (), newest_format: int | None = None) -> Any:
    try:
        document = unsealed(path, newest_format)
        document = document[_VALUE] if list(document) == [_VALUE] else document
        if missing := [key for key in required if key not in document]:
            raise ValueError(f"it lacks {missing[0]!r}")
    except (FileNotFoundError, ValueError, TypeError, RecursionError) as error:
        raise damaged(path, f" ({error})") from error
    return document


def damaged(path: Path, how: str = "") -> Damaged:
    return Damaged(f"{path} is damaged or missing{how}.", "Run the command that made it again, which repairs it.")


def require_unchanged(path: Path, sha256: str) -> None:
    if not (path.is_file() and file_sha256(path) == sha256):
        raise damaged(path)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _repair(folder: Path, draft: Path) -> None:
    """File by file, so that what else the folder holds, such as a wearer's enrolments, is never at risk.

    Until the last has moved, the entry's hashes still call it damaged.
    """
    before = folder.stat()
    for path in list(draft.iterdir()):
        path.replace(folder / path.name)
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.rmtree(draft)


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def open(cls, root: Path | None = None) -> "Workspace":
        """Nothing is created until something is stored."""
        workspace = cls(Path(root or os.environ.get("STELLA_WORKSPACE") or "stella-workspace").expanduser().resolve())
        marker = workspace.root / _MARKER
        if marker.is_file():
            try:
                read_json(marker, newest_format=FORMAT_VERSION)
            except Damaged:  # runs, bundles and measurements name their own formats too
                write_json(marker, {"format": FORMAT_VERSION})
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
        lock = self._file_lock(name)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another stella command that is working on %s.", name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _file_lock(self, name: str) -> BaseFileLock:
        return FileLock(self.folder("locks") / f"{name.replace('/', '-')}.lock")

    @contextmanager
    def machine(self, *, alone: bool = False) -> Iterator[None]:
        """Training and compiling share the machine; a timing has it alone."""
        path = self.folder("locks") / "machine.db"
        if path.exists() and path.stat().st_size:  # it is only ever locked, so whatever it holds is damage
            os.truncate(path, 0)
        lock = ReadWriteLock(path)
        acquire = lock.acquire_write if alone else lock.acquire_read
        try:
            acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another stella command, so that no timing shares the machine.")
            acquire()
        except sqlite3.Error as error:
            raise OSError(f"{path} cannot be used as a lock ({error}).") from error
        try:
            yield
        finally:
            lock.release()

    def entry(self, kind: str, key: str, build: Build, *, resumable: bool = False, private: bool = False) -> Path:
        """The folder `<kind>/<key>`, made by `build(draft_folder)` unless it already exists.

        A resumable build finds what an interrupted one left in its draft folder; any other starts empty.
        A private entry can be read by its owner alone.
        """
        folder = self.root / kind / key
        if not folder.is_dir():
            with self.lock(f"{kind}/{key}"):
                if not folder.is_dir():
                    self._build(kind, key, build, resumable, private)
        return folder

    def opened(
        self,
        kind: str,
        key: str,
        build: Build,
        read: Callable[[Path], T],
        *,
        resumable: bool = False,
        private: bool = False,
    ) -> T:
        """`read(folder)` of that entry, which is built again if `read` raises Damaged."""
        folder = self.entry(kind, key, build, resumable=resumable, private=private)
        with suppress(Damaged):
            return read(folder)
        with self.lock(f"{kind}/{key}"):
            try:
                return read(folder)  # another command may have been repairing it
            except Damaged as error:
                log.warning("%s It is being made again.", error.cause)
            self._build(kind, key, build, resumable, private)
            return read(folder)

    def _build(self, kind: str, key: str, build: Build, resumable: bool, private: bool) -> None:
        draft = self.folder("partial", kind) / key if resumable else self._scratch(kind, key)
        draft.mkdir(0o700 if private else 0o777, exist_ok=True)
        for torn in draft.glob(".*"):  # what `replacing` was writing when it was killed
            torn.unlink()
        try:
            build(draft)
            for path in filter(Path.is_file, draft.rglob("*")):
                _flush(path)
                if private:  # so that it stays private in a copy that keeps modes
                    path.chmod(0o600)
            folder = self.folder(kind) / key
            if folder.is_dir():
                _repair(folder, draft)
            else:
                draft.rename(folder)
        finally:
            if not resumable:
                shutil.rmtree(draft, ignore_errors=True)

    def _scratch(self, kind: str, key: str) -> Path:
        """A free path for whoever holds this entry's lock. What killed commands left beside it is cleared too."""
        own = self.folder(*_SCRATCH) / f"{kind}/{key}".replace("/", "-")
        shutil.rmtree(own, ignore_errors=True)
        for other in own.parent.iterdir():
            with suppress(Timeout), self._file_lock(other.name).acquire(blocking=False):
                shutil.rmtree(other, ignore_errors=True)
        return own

    def discard(self, kind: str, key: str) -> None:
        """Remove an entry. It leaves in one step, so half of it is never taken for a whole."""
        with self.lock(f"{kind}/{key}"):
            if (folder := self.root / kind / key).is_dir():
                shutil.rmtree(folder.rename(self._scratch(kind, key)))

    def remembered(self, kind: str, key: str, compute: Callable[[], Any]) -> Any:
        """A JSON result, computed once, and again only if its file is damaged."""
        return self.opened(
            kind, key, lambda draft: write_json(draft / _RESULT, compute()), lambda folder: read_json(folder / _RESULT)
        )

    def note(self, kind: str, key: str, document: dict[str, Any]) -> None:
        """Store a small result that may be replaced later, as `<kind>/<key>.json`."""
        write_json(self.folder(kind) / f"{key}.json", document)

    def recall(self, kind: str, key: str, required: Collection[str] = ()) -> dict[str, Any] | None:
        """What was noted, unless it is missing or damaged."""
        with suppress(Damaged):
            return read_json(self.root / kind / f"{key}.json", required)
        return None

    def readable(self, kind: str, read: Callable[[Path], T]) -> Iterator[T]:
        """`read(folder)` of each entry, newest first. One that it refuses is named, and does not hide the rest."""
        for folder in self.entries(kind):
            try:
                yield read(folder)
            except InputError as error:
                log.warning("%s", error.cause)

    def entries(self, kind: str) -> list[Path]:
        """Finished entries, newest first. Touching an entry's folder makes it the newest."""
        folders = [path for path in (self.root / kind).glob("*") if path.is_dir()]
        return sorted(folders, key=lambda path: path.stat().st_mtime_ns, reverse=True)
