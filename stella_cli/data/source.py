"""The files behind `--data`, whether it is one file, a folder or a zip. A zip's own names never reach the disk."""

import hashlib
import io
import itertools
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from stella_cli.data.recording import natural
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import HEAD_LINES, LONGEST_LINE
from stella_cli.workspace import key_of

MOST_FILES = 200_000
MOST_BYTES = 64 * 10**9  # of one file, and of all that an archive expands to
MOST_EXPANSION = 200  # times an archive's own size; recordings reach about 20
_FREELY_EXPANDED_BYTES = 200 * 10**6
_MOST_NESTING = 2
_OUR_FILES = ("workspace.json", "model.onnx")  # their folders are never recordings
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)
_held_stamps: ContextVar[dict[Path, str]] = ContextVar("held_stamps")


@dataclass(frozen=True)
class Member:
    path: PurePosixPath  # relative to what the user gave
    size: int
    opener: Callable[[], IO[bytes]]
    file: Path | None = None  # unless it is inside an archive

    def __str__(self) -> str:
        return str(self.path)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as stream:
                yield stream
        except _DAMAGED as error:
            raise _damaged(self, error) from error

    def read(self, most: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(most)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        with self.open() as stream:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")

    def head(self, count: int = HEAD_LINES) -> list[str]:
        with self.text() as text:
            return list(itertools.islice(iter(lambda: text.readline(LONGEST_LINE), ""), count))

    def copy_to(self, file: Path) -> None:
        with self.open() as stream, file.open("wb") as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)

    def sha256(self) -> str:
        with self.open() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        if self.file:
            yield self.file
            return
        with tempfile.TemporaryDirectory(prefix="stella-") as folder:
            self.copy_to(copy := Path(folder) / "member")
            yield copy


def companion_names(name: str) -> tuple[str, ...]:
    """`X_train.npy` has its labels in `y_train.npy` and its subjects in `pid_train.npy`."""
    found = re.fullmatch(r"x((?:[_-].*)?\.npy)", name.lower())
    return (f"y{found[1]}", f"pid{found[1]}") if found else ()


def files_under(path: Path) -> list[tuple[str, os.stat_result]]:
    """Each file's path and status. Paths stay text, since pathlib would cost more than the system calls."""
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Give a file, a folder or a zip of recordings.")
    if not path.is_dir():
        companions = companion_names(path.name)
        beside = [file for file in path.parent.iterdir() if file.name.lower() in companions] if companions else []
        return [(str(file), file.stat()) for file in (path, *beside)]
    files: list[tuple[str, os.stat_result]] = []
    pending, seen = [(str(path), path.stat())], set()
    while pending:
        folder, status = pending.pop()
        children = [child for child in os.scandir(folder) if not _is_hidden(child.name)]
        if (status.st_dev, status.st_ino) in seen or any(child.name in _OUR_FILES for child in children):
            continue
        seen.add((status.st_dev, status.st_ino))
        for child in children:
            if child.is_dir() or child.is_file():
                (pending if child.is_dir() else files).append((child.path, child.stat()))
        if len(files) > MOST_FILES:
            raise InputError(f"{path} holds more than {MOST_FILES:,} files.", "Give the folder of the recordings.")
    return files


def stamp(path: Path) -> str:
    """Changes whenever a file does, without reading any."""
    held = _held_stamps.get({})
    if path not in held:
        files = sorted((file, own.st_size, own.st_mtime_ns, own.st_ctime_ns) for file, own in files_under(path))
        held[path] = key_of(files)
    return held[path]


@contextmanager
def stamped_once() -> Iterator[None]:
    """For cutting the same recordings in many ways, without walking their folder for each."""
    token = _held_stamps.set({})
    try:
        yield
    finally:
        _held_stamps.reset(token)


@contextmanager
def open_source(path: Path) -> Iterator[list[Member]]:
    root = path if path.is_dir() else path.parent
    with ExitStack() as stack:
        members = []
        for name, status in sorted(files_under(path), key=lambda found: natural(found[0])):
            file = Path(name)
            member = Member(PurePosixPath(file.relative_to(root)), status.st_size, partial(_open_binary, file), file)
            if member.size > MOST_BYTES:
                raise InputError(f"{file} is larger than {MOST_BYTES // 10**9} GB.", "Split it into several files.")
            if member.suffix == ".zip":
                allowance = [min(MOST_BYTES, max(_FREELY_EXPANDED_BYTES, MOST_EXPANSION * member.size)), MOST_FILES]
                folder = member.path.with_suffix("") if path.is_dir() else PurePosixPath()
                members += _unzipped(member, folder, stack, allowance, depth=1)
            else:
                members.append(member)
        yield members


def _unzipped(
    zipped: Member, folder: PurePosixPath, stack: ExitStack, allowance: list[int], depth: int
) -> list[Member]:
    """`allowance` is the bytes and files still permitted, shared with the archives inside this one."""
    try:
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(zipped.on_disk())))
    except (*_DAMAGED, ValueError) as error:
        raise _damaged(zipped, error) from error
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    allowance[0] -= sum(entry.file_size for entry in entries)
    allowance[1] -= len(entries)
    if min(allowance) < 0 or depth > _MOST_NESTING + 1:
        raise InputError(
            f"{zipped} expands past the limit: {MOST_EXPANSION} times its size, {MOST_BYTES // 10**9} GB, "
            f"{MOST_FILES:,} files, or archives nested {_MOST_NESTING} deep.",
            "If it does hold recordings, unpack it yourself and give the folder.",
        )
    members = []
    for entry in sorted(entries, key=lambda entry: natural(entry.filename)):
        parts = [part for part in entry.filename.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        if not parts or any(map(_is_hidden, parts)):
            continue
        if entry.flag_bits & 1:
            raise InputError(f"{zipped} is protected by a password.", "Unpack it and give the folder.")
        member = Member(folder.joinpath(*parts), entry.file_size, partial(archive.open, entry))
        if member.suffix == ".zip":
            members += _unzipped(member, member.path.with_suffix(""), stack, allowance, depth + 1)
        else:
            members.append(member)
    return members


def _open_binary(file: Path) -> IO[bytes]:
    return file.open("rb")


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def _damaged(member: Member, error: Exception) -> InputError:
    return InputError(f"{member} cannot be unzipped ({error}).", "Download or export the archive again.")
