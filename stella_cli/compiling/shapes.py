"""What a profile's model takes and gives, for timing it without the profile's recordings."""

from collections.abc import Sequence
from typing import NamedTuple

from stella_cli.config.profile import Profile
from stella_cli.data.datasets import legends
from stella_cli.data.datasets.catalog import downloaded
from stella_cli.data.prepare import Signature, devices_of, prepare
from stella_cli.runtime.channels import AXES
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace

_MOST_NAMES = 1000
_SAMPLES = range(4, 100_001)
_IMU, _WITH_COMPASS = ("acc", "gyro"), ("acc", "gyro", "mag")


class _Shape(NamedTuple):
    channels: Sequence[str] = ()
    labels: Sequence[str] = ()
    rate_hz: float | None = None


def _channels(sensors: Sequence[str], places: Sequence[str] = ("",)) -> list[str]:
    return [f"{place}_{sensor}_{axis}".lstrip("_") for place in places for sensor in sensors for axis in AXES]


def _numbered(count: int) -> list[str]:
    return [f"activity{number + 1}" for number in range(count)]


_OPPORTUNITY = _channels(_WITH_COMPASS, ("back", "rua", "rla", "lua", "lla"))
# By reader, or by profile where the general reader serves.
_PUBLISHED = {
    "usc-had": _Shape(_channels(_IMU), [*legends.USC_HAD.values()], 100),
    "mhealth": _Shape(
        _channels(["acc"], ["chest"]) + _channels(_WITH_COMPASS, ("ankle", "arm")), [*legends.MHEALTH.values()], 50
    ),
    "mhealth-6ch": _Shape(_channels(["acc"], ["chest"]) + _channels(["gyro"], ["arm"])),
    "pamap2": _Shape(_channels(_WITH_COMPASS, ("wrist", "chest", "ankle")), [*legends.PAMAP2.values()], 100),
    "hhar": _Shape(_channels(_IMU), [*legends.HHAR.values()]),
    "gotov": _Shape(_channels(["acc"], ("wrist", "ankle", "chest")), _numbered(16)),
    "skoda": _Shape(_channels(("acc", "raw"), [f"node{n + 1}" for n in range(10)]), [*legends.SKODA.values()], 98),
    "opportunity-locomotion": _Shape(_OPPORTUNITY, [*legends.LOCOMOTION.values()], 30),
    "opportunity-gestures": _Shape(_OPPORTUNITY, [*legends.GESTURES.values()], 30),
    "ego4d": _Shape(_channels(_IMU), _numbered(5)),
    "tug": _Shape(_channels(_IMU)),
    "classyglass": _Shape(_channels(_IMU), _numbered(11), 100),
}


def signature_of(
    profile: Profile, workspace: Workspace, channels: Sequence[str] = (), labels: Sequence[str] = ()
) -> Signature:
    """From the recordings where they are at hand, else from what the profile and its data set's publisher say.

    `channels` and `labels` are names, or one count; they take the place of the profile's.
    """
    data, window = profile.data, profile.window
    if data.path or data.reader == "watch" or downloaded(data.reader, workspace):
        found = prepare(profile, workspace).signature
        if not (channels or labels):
            return found
        known = _Shape(found.channels, found.labels, found.rate_hz)
    else:
        known = _PUBLISHED.get(data.reader) or _PUBLISHED.get(profile.name, _Shape())
        known = known._replace(labels=[data.labels.get(label, label) for label in known.labels or data.labels])
    channels = _named(channels, "channel") or data.channels or known.channels
    labels = _named(labels, "activity") or list(dict.fromkeys(filter(None, known.labels)))
    rate_hz = window.rate or known.rate_hz or data.rate
    if not (channels and len(labels) > 1 and rate_hz):
        raise InputError(
            f"Without its recordings, {profile.name} needs channels, two or more labels and a rate.",
            "Give the recordings with --data, or say them, as in --channels 6 --labels 12 --rate 50Hz.",
        )
    samples = round(window.length * rate_hz)
    if samples not in _SAMPLES:
        raise InputError(
            f"A window takes {_SAMPLES[0]} to {_SAMPLES[-1]} samples, and this one would hold {samples}.",
            "Change --window or --rate.",
        )
    return Signature(
        labels=tuple(labels),
        channels=tuple(channels),
        units=("",) * len(channels),
        channel_mean=(0.1,) * len(channels),  # not 0 and 1, which would be optimised away
        channel_std=(2.0,) * len(channels),
        rate_hz=rate_hz,
        window_samples=samples,
        devices=devices_of(list(channels)),
    )


def _named(names: Sequence[str], kind: str) -> Sequence[str]:
    """A count of channels stands for whole accelerometers and gyroscopes, as far as it goes."""
    counted = len(names) == 1 and names[0].isdecimal()
    count = int(names[0][:9]) if counted else len(names)
    if count > _MOST_NAMES or (counted and not count) or len(set(names)) < len(names):
        raise InputError(f"Cannot use {', '.join(names[:8])} as {kind} names.", f"Give 1 to {_MOST_NAMES}, all unlike.")
    if not counted:
        return names
    return _channels(_IMU, [f"imu{n + 1}" for n in range(count)])[:count] if kind == "channel" else _numbered(count)
