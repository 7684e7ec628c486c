"""Files on a device: models cached by hash, and releases that are switched to in one step."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterable, Iterator

from .errors import InputError

CHUNK_BYTES = 1 << 20
CURRENT, PREVIOUS, RELEASES = "current", "previous", "releases"
_DRAFT = ".draft-"
_ABANDONED_S = 3600


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in iter(lambda: file.read(CHUNK_BYTES), b""):
            digest.update(chunk)
    return digest.hexdigest()


def holds(folder: Path, hashes: dict[str, str]) -> bool:
    return all((folder / name).is_file() and sha256(folder / name) == digest for name, digest in hashes.items())


@contextlib.contextmanager
def draft_in(parent: Path, size_bytes: int) -> Iterator[Path]:
    """An empty private folder, which is removed unless the block renames it."""
    parent.mkdir(parents=True, exist_ok=True)
    for old in parent.glob(_DRAFT + "*"):  # left by a power cut
        if time.time() - old.stat().st_mtime > _ABANDONED_S:
            shutil.rmtree(old, ignore_errors=True)
    free = shutil.disk_usage(parent).free
    if free < size_bytes:
        raise InputError(
            f"The device's disk is full: {parent} has {free / 1e6:.1f} MB free; {size_bytes / 1e6:.1f} MB is needed.",
            "Free some space there, then run again. Its ~/.cache/stella can be deleted at any time.",
        )
    draft = Path(tempfile.mkdtemp(prefix=_DRAFT, dir=parent))
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def fill(draft: Path, hashes: dict[str, str], chunks_of: Callable[[str], Iterable[bytes]]) -> None:
    for name in hashes:
        write(draft / name, chunks_of(name))
    if not holds(draft, hashes):
        raise InputError(
            "The copy of the model does not match its hash.",
            "Run again. If it happens twice, the file is damaged: build or copy the bundle again.",
        )


def keep_newest(parent: Path, count: int) -> None:
    folders = sorted(parent.glob("[!.]*"), key=lambda folder: folder.stat().st_mtime, reverse=True)
    for folder in folders[count:]:
        shutil.rmtree(folder, ignore_errors=True)


def linked(home: Path, name: str) -> Path | None:
    """The release that `current` or `previous` points at."""
    return (home / name).resolve() if (home / name).is_symlink() and (home / name).is_dir() else None


def _next_link(home: Path, name: str, release: Path) -> Path:
    link = home / f".{name}.new"
    link.unlink(missing_ok=True)
    link.symlink_to(Path(RELEASES) / release.name, target_is_directory=True)
    return link


def _finish_switch(home: Path) -> None:
    """`previous` follows once `current` has moved, even if the process that moved it was killed."""
    waiting = home / f".{PREVIOUS}.new"
    if waiting.is_symlink() and waiting.resolve() != linked(home, CURRENT):
        waiting.replace(home / PREVIOUS)


def switch(home: Path, release: Path) -> None:
    """Make `release` current and the one it replaces previous, and drop the one before that."""
    before, oldest = linked(home, CURRENT), linked(home, PREVIOUS)
    if before == release:
        return
    if before:
        _next_link(home, PREVIOUS, before)
    os.sync()  # the release must reach the disk before the link to it does
    _next_link(home, CURRENT, release).replace(home / CURRENT)
    _finish_switch(home)
    if before and oldest and oldest not in (release, before) and oldest.parent == release.parent:
        shutil.rmtree(oldest, ignore_errors=True)


@contextlib.contextmanager
def only_deployment(home: Path) -> Iterator[None]:
    import fcntl

    for name in (CURRENT, PREVIOUS):
        if (home / name).exists() and not (home / name).is_symlink():
            raise InputError(f"{home / name} exists, and stella did not make it.", "Deploy to another folder.")
    home.mkdir(parents=True, exist_ok=True)
    with (home / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"Another deployment to {home} is under way.", "Run again once it ends.") from error
        _finish_switch(home)
        yield
