"""Readers for the data sets of the papers, as their publishers lay them out. docs/datasets.md has the protocols."""

import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from stella_cli.config.data import DataSpec
from stella_cli.data.datasets.legends import GESTURES, HHAR, LOCOMOTION, MHEALTH, PAMAP2, SKODA, USC_HAD
from stella_cli.data.file_groups import join_files
from stella_cli.data.joining import join, prefixed
from stella_cli.data.labelling import apply_sidecar
from stella_cli.data.own_files import read_streams
from stella_cli.data.recording import Recording, same_text
from stella_cli.data.sidecars import read_sidecar
from stella_cli.data.source import Member
from stella_cli.progress import log
from stella_cli.runtime.channels import AXES, listed
from stella_cli.runtime.errors import InputError

_AGAIN = 'Download the data set again. If these are your own files, set data.reader = "files".'
_HEADER_BYTES = 1000
# A block of three columns: the name that x, y and z are added to, the unit, and the first column (from 0).
Vector = tuple[str, str, int]


def _recording(member: Member, matrix: np.ndarray, vectors: list[Vector], rate_hz: float, subject: str) -> Recording:
    columns = [first + axis for _, _, first in vectors for axis in range(3)]
    return Recording(
        str(member),
        matrix.take(columns, axis=1).astype(np.float32),
        tuple(f"{name}_{axis}" for name, _, _ in vectors for axis in AXES),
        tuple(unit for _, unit, _ in vectors for _ in AXES),
        rate_hz=rate_hz,
        subject=subject,
        files=(member.path,),
    )


def _checked(member: Member, matrix: np.ndarray, width: int) -> np.ndarray:
    if matrix.ndim != 2 or matrix.shape[1] != width or not len(matrix) or matrix.dtype.kind not in "fiu":
        raise InputError(f"{member} has the shape {matrix.shape}; the publisher's has {width} columns.", _AGAIN)
    return matrix


def _numbers(member: Member, width: int) -> np.ndarray:
    try:
        with member.text() as text, warnings.catch_warnings(action="ignore"):  # of an empty file
            rows = (line for line in text if not line.startswith("# "))  # `#DIV/0!` is no comment
            return _checked(member, np.loadtxt(rows, comments=None, quotechar='"', ndmin=2), width)
    except ValueError as error:
        raise InputError(f"{member} is not in the publisher's format ({error}).", _AGAIN) from error


def _matlab(member: Member, variable: str, width: int) -> np.ndarray:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        return _checked(member, loadmat(io.BytesIO(member.read()), variable_names=[variable])[variable], width)
    except (MatReadError, ValueError, LookupError, TypeError, OSError, NotImplementedError, zlib.error) as error:
        raise InputError(f"{member} is damaged, or has no {variable} ({error!r}).", _AGAIN) from error


def _number_in(text: str) -> str:
    return re.findall(r"\d+", text)[0]


def _usc_had(own: list[Member], *_: object) -> Iterator[Recording]:
    for member in own:  # the subject and activity stored inside some files are wrong; their paths are right
        matrix = _matlab(member, "sensor_readings", 6)
        subject = re.search(r"(?i)subject(\d+)/[^/]*$", str(member))
        recording = _recording(
            member, matrix, [("acc", "g", 0), ("gyro", "deg/s", 3)], 100, subject[1] if subject else ""
        )
        yield recording.label_all(USC_HAD[int(_number_in(member.path.name))])


def _mhealth(own: list[Member], *_: object) -> Iterator[Recording]:
    # The columns documented as gyroscope and magnetometer look swapped, so neither gets a unit.
    vectors = [("chest_acc", "m/s^2", 0)]
    for place, first in (("ankle", 5), ("arm", 14)):
        vectors += [(f"{place}_acc", "m/s^2", first), (f"{place}_gyro", "", first + 3), (f"{place}_mag", "", first + 6)]
    for member in own:
        matrix = _numbers(member, 24)
        yield _recording(member, matrix, vectors, 50, _number_in(member.path.name)).label_by_code(
            matrix[:, 23], MHEALTH
        )


def _pamap2(own: list[Member], *_: object) -> Iterator[Recording]:
    vectors = [
        (f"{place}_{sensor}", unit, first + offset)
        for place, first in (("wrist", 3), ("chest", 20), ("ankle", 37))
        for sensor, unit, offset in (("acc", "m/s^2", 1), ("gyro", "rad/s", 7), ("mag", "uT", 10))
    ]
    for member in own:
        if member.path.parent.name.lower() != "optional":
            matrix = _numbers(member, 54)
            recording = _recording(member, matrix, vectors, 100, _number_in(member.path.name))
            recording.times = matrix[:, 0].copy()
            yield recording.label_by_code(matrix[:, 1], PAMAP2)


def _opportunity(column: int, legend: dict[int, str], own: list[Member], *_: object) -> Iterator[Recording]:
    vectors = [
        (f"{place}_{sensor}", unit, first + offset)
        for place, first in (("back", 37), ("rua", 50), ("rla", 63), ("lua", 76), ("lla", 89))
        for sensor, unit, offset in (("acc", "mg", 0), ("gyro", "", 3), ("mag", "", 6))
    ]
    for member in own:
        matrix = _numbers(member, 250)
        yield _recording(member, matrix, vectors, 30, _number_in(member.path.name)).label_by_code(
            matrix[:, column], legend
        )


def _skoda(own: list[Member], *_: object) -> Iterator[Recording]:
    vectors = [
        (f"node{node + 1}_{kind}", "", 7 * node + offset)
        for node in range(10)
        for kind, offset in (("acc", 2), ("raw", 5))  # raw counts have an offset, so they are not rotated as vectors
    ]
    for member in own:
        matrix = _matlab(member, "right_classall_clean", 71)
        yield _recording(member, matrix, vectors, 98, "1").label_by_code(matrix[:, 0], SKODA)


def _complete(recordings: list[Recording], channels: int) -> list[Recording]:
    if lacking := [recording.name for recording in recordings if len(recording.channels) < channels]:
        if len(lacking) == len(recordings):
            raise InputError(f"No recording has all {channels} channels: {listed(lacking, 3)}.", _AGAIN)
        log.warning("Left out for lack of a sensor: %s.", listed(lacking))
    return [recording for recording in recordings if len(recording.channels) == channels]


def _hhar(own: list[Member], _: list[Member], spec: DataSpec) -> Iterator[Recording]:
    for recording in _complete(join_files(read_streams(own, spec)), 6):
        recording.label_names = [HHAR.get(same_text(label), label) for label in recording.label_names]
        yield recording


def _gotov(own: list[Member], _: list[Member], spec: DataSpec) -> Iterator[Recording]:
    people: dict[str, list[Recording]] = {}
    spec = spec.changed({"rename": {axis: f"acc_{axis}" for axis in AXES}, "units": {"acc": "g", "time": "ms"}})
    for stream in read_streams(own, spec):
        stream.subject, _maker, place = stream.files[0].stem.split("-")
        spelt = (
            re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label.replace("staking", "stacking")) for label in stream.label_names
        )
        stream.label_names = [label.lower() for label in spelt]
        people.setdefault(stream.subject, []).append(prefixed(stream, place))
    yield from _complete([join(streams) for streams in people.values()], 9)


def _ego4d(own: list[Member], members: list[Member], spec: DataSpec) -> Iterator[Recording]:
    recordings = read_streams(own, spec)
    for recording in recordings:  # a video stands in for a subject
        recording.subject = recording.files[0].stem
    for member in sorted(set(members) - set(own), key=str):
        if member.suffix == ".csv" and (sidecar := read_sidecar(member, set(), spec.rename)):
            apply_sidecar(sidecar, recordings)
    yield from recordings


@dataclass(frozen=True)
class Reader:
    dataset: str  # its entry in the catalog
    name_pattern: str
    read: Callable[[list[Member], list[Member], DataSpec], Iterator[Recording]]  # takes its own files, and all
    columns: tuple[str, ...] = ()  # that give its header away, in lower case and without punctuation

    def recognises(self, member: Member) -> bool:
        if not re.fullmatch(self.name_pattern, member.path.name, re.IGNORECASE):
            return False
        letters = re.sub(rb"[^a-z]", b"", member.read(_HEADER_BYTES).lower()).decode() if self.columns else ""
        return all(column in letters for column in self.columns)


_OPPORTUNITY = r"S\d-(ADL\d|Drill)\.dat"
READERS = {
    "usc-had": Reader("usc-had", r"a([1-9]|1[012])t\d\.mat", _usc_had),
    "mhealth": Reader("mhealth", r"mHealth_subject\d+\.log", _mhealth),
    "pamap2": Reader("pamap2", r"subject10\d\.dat", _pamap2),
    "hhar": Reader("hhar", r"Watch_(accelerometer|gyroscope)\.csv", _hhar, ("arrivaltime", "device", "gt")),
    "gotov": Reader("gotov", r"GOTOV\d+-GENEActiv-(wrist|ankle|chest)\.csv", _gotov, ("time", "labels")),
    "skoda": Reader("skoda", r"right_classall_clean\.mat", _skoda),
    "opportunity-locomotion": Reader("opportunity", _OPPORTUNITY, partial(_opportunity, 243, LOCOMOTION)),
    "opportunity-gestures": Reader("opportunity", _OPPORTUNITY, partial(_opportunity, 249, GESTURES)),
    "ego4d": Reader("ego4d", r".*\.csv", _ego4d, ("componenttimestampms", "canonicaltimestampms")),
}
