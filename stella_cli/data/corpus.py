"""All recordings at one rate, with one set of channels and labels, cached as a file that windows are views of."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data.copies import find_copies
from stella_cli.data.datasets.catalog import downloaded
from stella_cli.data.recording import MOST_LABELS, UNLABELLED, Recording
from stella_cli.data.source import stamp
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.resample import Resampler
from stella_cli.workspace import Workspace, file_sha256, key_of, read_json, require_unchanged, write_json

_CHUNK_ROWS = 1 << 17
_DOUBT_STEP = MOST_LABELS + 1


@dataclass(frozen=True)
class Origin:
    """What is remembered of a recording."""

    name: str
    subject: str
    part: str
    scenario: str = ""
    rate_hz: float = 0.0  # as it was read, and so are the rows
    rows: int = 0


@dataclass(frozen=True)
class Bouts:
    """Ranges of rows that lie in one gap-free stretch and carry one label, in order."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray  # or UNLABELLED
    stretches: np.ndarray
    recordings: np.ndarray
    doubts: np.ndarray  # 100 less the confidence in the label, in percent

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: np.ndarray) -> "Bouts":
        return Bouts(*(column[which] for column in vars(self).values()))

    @property
    def sizes(self) -> np.ndarray:
        return self.ends - self.starts

    def clipped(self, starts: np.ndarray, ends: np.ndarray) -> "Bouts":
        return replace(self, starts=starts, ends=ends)[ends > starts]


@dataclass(frozen=True)
class Corpus:
    samples: np.ndarray  # float32 [time, channels]
    bouts: Bouts
    recordings: list[Origin]
    reader: str
    channels: list[str]
    units: list[str]
    likely_units: list[str]
    copies: list[list[int]]  # pairs of recordings: the longer, and its copy
    labels: list[str]
    rate_hz: float
    digest: str = ""  # of the samples and the bouts

    def subjects_of(self, bouts: Bouts) -> np.ndarray:
        return np.array([recording.subject for recording in self.recordings])[bouts.recordings]


def load_corpus(spec: DataSpec, rate_hz: float | None, workspace: Workspace) -> Corpus:
    """At the usual rate of all the recordings, unless one is given."""
    spec = spec.model_copy(update={"path": spec.path or downloaded(spec.reader, workspace)})
    key = key_of(reading_key(spec), rate_hz)
    return workspace.opened("data", key, functools.partial(_build, spec, rate_hz), _open)


def reading_key(spec: DataSpec) -> str:
    """Changes with whatever could change how `spec` is read: its files, or the code."""
    return key_of(_reading_code(), spec.model_dump(), spec.path and stamp(spec.path))


def _open(folder: Path) -> Corpus:
    facts = read_json(folder / "corpus.json", ["sha256"])
    digests = facts.pop("sha256")
    for name, digest in digests.items():
        _require_whole(folder / name, digest, (folder / name).exists() and (folder / name).stat().st_ctime_ns)
    bouts = Bouts(*np.vstack([np.load(folder / "bouts.npy"), np.load(folder / "doubts.npy")]))
    samples = np.memmap(folder / "samples.f32", np.float32, "r", shape=(bouts.ends[-1], len(facts["channels"])))
    facts["digest"] = key_of(digests["samples.f32"], digests["bouts.npy"])
    return Corpus(np.asarray(samples), bouts, [Origin(**origin) for origin in facts.pop("recordings")], **facts)


@functools.cache
def _require_whole(file: Path, sha256: str, changed_ns: int) -> None:
    """A search opens one corpus many times. It is hashed once for each `changed_ns`."""
    require_unchanged(file, sha256)


@functools.cache
def _reading_code() -> str:
    here = Path(__file__).parent
    runtime = ("channels", "clock", "columns", "dialects", "layout", "resample", "roles")
    files = [*here.rglob("*.py"), *(here.parent / "runtime" / f"{name}.py" for name in runtime)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def _build(spec: DataSpec, rate_hz: float | None, folder: Path) -> None:
    from stella_cli.data.collection import collect
    from stella_cli.data.scenarios import scenarios_of

    collection = collect(spec)
    rate_hz = rate_hz or collection.rate_hz
    slowest = min(
        collection.recordings, key=lambda recording: (recording.rate_hz or 0) + 1e9 * (len(recording.values) < 9)
    )
    if not (slowest.rate_hz or 0) / 1000 < rate_hz < (slowest.rate_hz or 0) * 50:
        raise InputError(
            f"{slowest.name} runs at {slowest.rate_hz:.3g} Hz, too far from {rate_hz:g} Hz to resample.",
            "Check --rate, and the unit of the time column with `stella data inspect`.",
        )
    shared = ("reader", "channels", "units", "likely_units", "labels")
    facts: dict[str, Any] = {name: getattr(collection, name) for name in shared}
    facts |= {"rate_hz": rate_hz, "copies": find_copies(collection.recordings)}
    with (folder / "samples.f32").open("wb") as file:
        writer = _Writer(file, rate_hz)
        for number, recording in enumerate(collection.recordings):
            rows_before = writer.rows
            writer.add(recording, number)
            if writer.rows == rows_before:
                log.warning("No row of %s has a value in every channel.", recording.name)
    scenarios = zip(collection.recordings, scenarios_of(collection.recordings, spec.path), strict=True)
    facts["recordings"] = [
        vars(Origin(r.name, r.subject, r.part, scenario, r.rate_hz or 0, len(r.values))) for r, scenario in scenarios
    ]
    if not writer.rows:
        raise InputError(f"No row of {spec.path} has a value in every channel.", "Choose fewer, with data.channels.")
    *columns, doubts = writer.bouts()
    np.save(folder / "bouts.npy", columns)
    np.save(folder / "doubts.npy", doubts)
    facts["sha256"] = {name: file_sha256(folder / name) for name in ("samples.f32", "bouts.npy", "doubts.npy")}
    write_json(folder / "corpus.json", facts)


class _Writer:
    def __init__(self, file: IO[bytes], rate_hz: float) -> None:
        self.rows = 0
        self._file, self._rate_hz = file, rate_hz
        self._stretch = -1
        self._beginnings: list[np.ndarray] = []  # columns of (start, label, stretch, recording)

    def add(self, recording: Recording, number: int) -> None:
        if recording.labels is not None and recording.doubts is not None:  # doubts ride through on the labels
            recording = replace(recording, labels=recording.labels + _DOUBT_STEP * recording.doubts.astype(np.int32))
        for begins, samples, labels in resampled(recording, self._rate_hz):
            self._stretch += begins
            changes = np.flatnonzero(np.diff(labels, prepend=UNLABELLED - 1))
            columns = np.broadcast_arrays(self.rows + changes, labels[changes], self._stretch, number)
            self._beginnings.append(np.array(columns, dtype=np.int64))
            self._file.write(samples.data)
            self.rows += len(samples)

    def bouts(self) -> np.ndarray:
        columns = np.concatenate(self._beginnings, axis=1)
        starts, codes, *rest = columns[:, np.diff(columns[1:], prepend=UNLABELLED - 1).any(axis=0)]
        doubts, labels = np.divmod(codes - UNLABELLED, _DOUBT_STEP)
        return np.array([starts, np.append(starts[1:], self.rows), labels + UNLABELLED, *rest, doubts])


def resampled(recording: Recording, rate_hz: float) -> Iterator[tuple[bool, np.ndarray, np.ndarray]]:
    """Pieces of a recording at `rate_hz`: whether each begins a stretch, its samples, and their labels."""
    assert recording.rate_hz is not None and recording.labels is not None
    resampler = Resampler(recording.rate_hz, rate_hz)
    made = 0
    for first in range(0, len(recording.values), _CHUNK_ROWS):
        chunk = slice(first, first + _CHUNK_ROWS)
        values, labels = recording.values[chunk], recording.labels[chunk]
        if recording.times is None:
            times = np.arange(first, first + len(values)) / recording.rate_hz
        else:
            times = recording.times[chunk]
        for piece in resampler.push(times, values):
            made = 0 if piece.begins else made
            if not len(piece.samples):
                continue
            carried = labels[piece.rows]
            changes = np.flatnonzero(np.diff(carried)) + 1
            # A label holds from the first new sample at or after its own first row.
            places = np.ceil((times[piece.rows[changes]] - piece.origin_s) * rate_hz - 0.1) - made
            edges = np.clip([0, *places, len(piece.samples)], 0, len(piece.samples)).astype(int)
            yield piece.begins, piece.samples, np.repeat(carried[[0, *changes]], np.diff(edges))
            made += len(piece.samples)
