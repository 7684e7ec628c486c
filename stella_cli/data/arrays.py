"""Formats that hold arrays instead of tables: NumPy, UEA `.ts`, and Edge Impulse's JSON and CBOR."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from tokenize import TokenError

import numpy as np

from stella_cli.data.recording import Recording, label_codes
from stella_cli.data.source import Member, companion_names
from stella_cli.runtime.channels import AXES, unit_named
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import NoTable

_COMPANION = re.compile(r"(y|pid|t)([_-].*)?", re.IGNORECASE)  # t holds times, which are not read


def _names(count: int, given: Sequence[str], member: Member) -> tuple[str, ...]:
    if given and len(given) != count:
        raise InputError(f"{member} has {count} channels, and {len(given)} names were given.", "Correct --columns.")
    return tuple(given) or (AXES if count == 3 else tuple(f"channel_{number + 1}" for number in range(count)))


def _load(member: Member) -> np.ndarray:
    try:
        with member.open() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, TokenError, MemoryError, OverflowError) as error:
        raise InputError(
            f"{member} is damaged or holds Python objects, which are never loaded because they can run code ({error}).",
            "Save plain arrays, as in np.save('Y.npy', labels.astype(str)).",
        ) from error


def read_npy(member: Member, by_path: dict[str, Member], names: Sequence[str]) -> Iterator[Recording]:
    """`X.npy` is [windows, samples, channels] or [rows, channels], with a `Y.npy` and `pid.npy` entry for each."""
    if _COMPANION.fullmatch(member.path.stem):
        return
    x = _load(member)
    if x.ndim not in (2, 3) or x.dtype.kind not in "fiu" or not x.size:
        raise InputError(f"{member} is {x.dtype} of shape {x.shape}.", "Give numbers as [windows, samples, channels].")
    if x.shape[-1] > x.shape[-2] and not (names and len(names) == x.shape[-1]):
        x = x.swapaxes(-1, -2)
    x = np.ascontiguousarray(x, dtype=np.float32)
    companions = [by_path.get(str(member.path.with_name(name)).lower()) for name in companion_names(member.path.name)]
    labels, subjects = (_entries(companion, member, len(x)) for companion in companions or (None, None))
    channels = _names(x.shape[-1], names, member)
    changes = [row for row in range(1, len(x)) if subjects[row] != subjects[row - 1]]
    edges = list(range(len(x) + 1)) if x.ndim == 3 else [0, *changes, len(x)]
    for number, (first, end) in enumerate(itertools.pairwise(edges)):
        values = x[first:end].reshape(-1, len(channels))
        recording = Recording(f"{member} #{number}", values, channels, ("",) * len(channels), subject=subjects[first])
        recording.files, recording.take, recording.format = (member.path,), str(number), "NumPy"
        if any(labels[first:end]):
            recording.label_names, codes = label_codes(labels[first:end], str(member))
            recording.labels = codes if x.ndim == 2 else np.broadcast_to(codes, len(values))
        yield recording


def _entries(member: Member | None, x: Member, count: int) -> list[str]:
    if member is None:
        return [""] * count
    entries = _load(member)
    if entries.ndim == 2 and entries.shape[1] > 1 and entries.dtype.kind in "fiub" and (entries.sum(axis=1) == 1).all():
        entries = entries.argmax(axis=1)  # one-hot
    if entries.size != count:
        raise InputError(f"{member} has shape {entries.shape}, and {x} needs {count} entries.", "Give one for each.")
    entries = entries.ravel()
    return (np.char.decode(entries, errors="replace") if entries.dtype.kind == "S" else entries.astype(str)).tolist()


def read_ts(member: Member, names: Sequence[str]) -> Iterator[Recording]:
    """A case per line: channels divided by colons, values by commas, the label last."""
    settings: dict[str, str] = {}
    for number, line in enumerate(member.read().decode("utf-8-sig", "replace").splitlines(), 1):
        line = line.strip()
        if line.startswith("@"):
            key, value, *_ = (*line[1:].lower().split(), "", "")
            settings[key] = value
        elif line and line[0] not in "#%" and "data" in settings:
            if settings.get("timestamps") == "true" or settings.get("targetlabel") == "true":
                raise InputError(f"{member} has timestamps or regression targets.", "Give its samples as a CSV file.")
            series = line.replace("?", "nan").split(":")
            label = series.pop().strip() if settings.get("classlabel") == "true" else ""
            try:
                values = np.array([channel.split(",") for channel in series], dtype=np.float32).T.copy()
                if values.shape[1:] != (int(settings.setdefault("dimensions", str(len(series)))),):
                    raise ValueError(f"it has {len(series)} channels")
            except ValueError as error:
                raise InputError(f"Line {number} of {member} is no case ({error}).", "Export it again.") from error
            channels = _names(len(series), names, member)
            recording = Recording(f"{member} line {number}", values, channels, ("",) * len(channels))
            recording.files, recording.take, recording.format = (member.path,), str(number), "UEA"
            yield recording.label_all(label) if label else recording


def read_edge_impulse(member: Member) -> Recording:
    import cbor2

    content = member.read()
    if b"interval_ms" not in content:
        raise NoTable(f"{member} is not an Edge Impulse sample.", "Give a table with a row per sample.")
    try:
        payload = (cbor2.loads(content) if member.suffix == ".cbor" else json.loads(content))["payload"]
        channels = tuple(str(sensor["name"]) for sensor in payload["sensors"])
        units = tuple(unit_named(str(sensor.get("units", ""))) for sensor in payload["sensors"])
        values = np.array(payload["values"], dtype=np.float32).reshape(len(payload["values"]), len(channels))
        rate_hz = 1000 / float(payload["interval_ms"])
        if not (values.size and 0 < rate_hz < 1e6):
            raise ValueError("no samples, or no interval between them")
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        cbor2.CBORError,
    ) as error:
        raise InputError(f"{member} is damaged ({error!r}).", "Export the project again.") from error
    return Recording(str(member), values, channels, units, rate_hz=rate_hz, files=(member.path,), format="Edge Impulse")
