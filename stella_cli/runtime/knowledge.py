"""What a wearer has enrolled: labelled windows in a private folder, one file for each enrolment."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import os
import tempfile
import time
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np

from .bundle import Bundle
from .errors import InputError
from .integrity import require_own
from .store import CURRENT, RELEASES

FOLDER = "knowledge"
UNREADABLE_NPZ = (
    *(OSError, ValueError, TypeError, LookupError, EOFError, RuntimeError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
_FACTS = {"label": str, "windows": int, "seconds": (int, float), "takes": list, "added": str, "model": str}
log = logging.getLogger("stella")


def label_key(label: str) -> str:
    return " ".join(label.replace("_", " ").casefold().split())


def _is_deployed(bundle: Path) -> bool:
    releases = bundle.resolve().parent
    return releases.name == RELEASES and (releases.parent / CURRENT).is_symlink()


def _usual_folder(bundle: Path) -> Path:
    """In the bundle; or, for a deployed one, beside the releases, so that enrolments outlive them."""
    return (bundle.resolve().parents[1] if _is_deployed(bundle) else bundle) / FOLDER


class Knowledge:
    def __init__(self, bundle: Bundle, folder: str | Path | None = None) -> None:
        self.folder = Path(folder or _usual_folder(bundle.folder))
        if folder is None and not _is_deployed(bundle.folder):
            require_own(self.folder)
        self._name = str(self.folder)
        self.manifest = manifest = bundle.manifest
        self._takes = [manifest.channels, manifest.units, manifest.rate_hz, manifest.window_samples]

    def version(self) -> int:
        """Changes when anything is added or erased, by this process or another."""
        try:
            return os.stat(self._name).st_mtime_ns  # noqa: PTH116  (asked for each window, and this is quicker)
        except OSError:
            return 0

    def add(self, label: str, windows: np.ndarray, embeddings: np.ndarray, seconds: float) -> None:
        """The windows are kept too, so that a later model can encode them again. Adding them twice stores them once."""
        self.folder.mkdir(0o700, exist_ok=True)
        facts = {"label": label, "windows": len(windows), "seconds": seconds, "takes": self._takes}
        facts["added"] = time.strftime("%Y-%m-%dT%H:%M:%S%z")
        content = json.dumps([label_key(label), self._takes]).encode() + windows.tobytes()
        ending = f"-{hashlib.sha256(content).hexdigest()[:12]}.npz"
        path = next(self.folder.glob(f"*{ending}"), self.folder / f"{time.time_ns()}{ending}")
        require_own(path)
        with contextlib.suppress(*UNREADABLE_NPZ), zipfile.ZipFile(path) as earlier:
            if earlier.testzip() is None and len(earlier.namelist()) == 3:
                return
        self._write(path, facts, windows, embeddings)

    def listing(self) -> dict[str, Any]:
        shown = ("label", "seconds", "windows", "added")
        return {
            "knowledge": str(self.folder),
            "enrolled": [{key: facts[key] for key in shown} for _, facts, _ in self._files()],
            "built_in": self.manifest.model.get("personal", {}).get("entries", 0),
        }

    def erase(self, label: str | None = None) -> int:
        """One label's enrolments, or all. Returns how many there were."""
        doomed = self._paths("*.npz*")
        if label is not None:
            own = {_content(path) for path, facts, _ in self._files() if label_key(facts["label"]) == label_key(label)}
            doomed = [path for path in doomed if _content(path) in own]
            if not doomed:
                raise InputError(f"Nothing is enrolled as {label!r}.", "--list shows what is.")
        for path in doomed:
            path.unlink(missing_ok=True)
        self._mark_changed()
        return len(set(map(_content, doomed)))

    def read(self, embed: Callable[[np.ndarray], np.ndarray]) -> list[tuple[str, np.ndarray]]:
        """Each enrolment's label and embeddings. Those of another model are encoded again."""
        found = []
        for path, facts, file in self._files():
            if facts["takes"] != self._takes:
                log.warning("%r was enrolled with other channels or windows. Enrol it again.", facts["label"])
                continue
            with _skipping_if_damaged(path):
                embeddings = file["embeddings"]
                if facts["model"] != self.manifest.model_sha256:
                    windows = file["windows"]
                    embeddings = embed(windows)
                    with contextlib.suppress(OSError):  # on a read-only disk, it is done at each start
                        self._write(path, facts, windows, embeddings)
                found.append((facts["label"], embeddings))
        return found

    def _paths(self, pattern: str) -> list[Path]:
        if self.folder.exists() and not os.access(self.folder, os.R_OK | os.X_OK):
            log.warning("%s belongs to another user, so it is not used.", self.folder)
        return sorted(self.folder.glob(pattern))

    def _files(self) -> Iterator[tuple[Path, dict[str, Any], Any]]:
        seen = set()  # two commands at once may each have stored the same windows
        for path in self._paths("*.npz"):
            if _content(path) in seen:
                continue
            require_own(path)
            with _skipping_if_damaged(path), path.open("rb") as handle, np.load(handle) as file:
                facts = json.loads(str(file["facts"]))
                if not all(isinstance(facts[name], kind) for name, kind in _FACTS.items()):  # type: ignore[arg-type]
                    raise ValueError(facts)
                seen.add(_content(path))
                yield path, facts, file

    def _write(self, path: Path, facts: dict[str, Any], windows: np.ndarray, embeddings: np.ndarray) -> None:
        described = json.dumps({**facts, "model": self.manifest.model_sha256})
        descriptor, draft = tempfile.mkstemp(".npz-draft", dir=self.folder)  # readable by its owner alone
        try:
            with os.fdopen(descriptor, "wb") as file:
                np.savez(file, facts=described, windows=windows, embeddings=embeddings)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
        self._mark_changed()

    def _mark_changed(self) -> None:
        """A file system's own clock may be too coarse to tell two changes apart."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self.folder, ns=(time.time_ns(),) * 2)


def _content(path: Path) -> str:
    """A file is named by its time, and then by a hash of what it holds."""
    return path.name.split("-", 1)[-1]


@contextlib.contextmanager
def _skipping_if_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except UNREADABLE_NPZ:
        log.warning("%s is damaged, so it is not used. Enrol that activity again, or delete it.", path)
