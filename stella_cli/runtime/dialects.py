"""What an app's files leave unsaid. Teaching stella a new logger is one more entry here."""

from __future__ import annotations

from dataclasses import dataclass, field

from .channels import AXES


@dataclass(frozen=True)
class Dialect:
    name: str
    has: tuple[str, ...] = ()  # columns that give it away
    says: str = ""  # or text above the header that does
    rename: dict[str, str] = field(default_factory=dict)  # "" leaves a column out
    units: dict[str, str] = field(default_factory=dict)  # by column or sensor
    rate_hz: float | None = None
    skip: str = ""  # a regular expression for files that are not recordings
    unordered: bool = False  # rows must be sorted by time
    folder_is_recording: bool = False


_APPLE_MOTION = {f"acceleration{axis}": f"linear_acc_{axis}" for axis in AXES}
_ORIENTATION = dict.fromkeys(("roll", "pitch", "yaw", *(f"quaternion{axis}" for axis in "wxyz")), "")
SENSOR_LOGGER, EGO4D = "Sensor Logger", "Ego4D"

DIALECTS = (
    Dialect(
        SENSOR_LOGGER,  # an earbud or a watch
        has=("time", "seconds_elapsed", "rotationRateX", "accelerationX"),
        rename={**_APPLE_MOTION, **_ORIENTATION},
        units={"time": "ns", "linear_acc": "g", "gyro": "rad/s"},
        folder_is_recording=True,
    ),
    Dialect(
        SENSOR_LOGGER,
        has=("time", "seconds_elapsed"),
        units={"acc": "m/s^2", "gravity": "m/s^2", "gyro": "rad/s", "mag": "uT"},
        skip="Uncalibrated|Orientation",
        folder_is_recording=True,
    ),
    Dialect("MetaWear", has=("elapsed", "x-axis")),
    Dialect("ActiGraph", says="ActiGraph", units={"acc": "g"}),
    Dialect(
        "HHAR",  # only the time of arrival is on one clock for both sensors
        has=("Arrival_Time", "Creation_Time"),
        rename={"Arrival_Time": "time", "Creation_Time": ""},
        units={"time": "ms", "acc": "m/s^2", "gyro": "rad/s"},
        unordered=True,
    ),
    Dialect(
        EGO4D,
        has=("component_idx", "canonical_timestamp_ms"),
        rename={"canonical_timestamp_ms": "time"},
        units={"time": "ms", "acc": "m/s^2", "gyro": "rad/s"},
        unordered=True,
    ),
    Dialect("MHEALTH, six channels", has=("row", "chest_acc_x", "arm_gyro_x"), units={"acc": "m/s^2"}, rate_hz=50.0),
)
PLAIN = Dialect("table")
