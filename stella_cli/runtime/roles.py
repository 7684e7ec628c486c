"""What a column is for, going by its name. Whatever has a role is not a channel."""

from __future__ import annotations

import functools

from .channels import meaning, name_and_unit, quantity_of, words

LABEL, SUBJECT, RECORDING, SENSOR, PART = "label", "subject", "recording", "sensor", "split"
TIME, COUNTER, OTHER = "time", "counter", "bookkeeping"

# Earlier names win where a file has several.
NAMES = {
    LABEL: "label activity class gt groundtruth target annotation exercise gesture action act category",
    SUBJECT: "subject user participant person pid patient volunteer wearer subj sub athlete",
    RECORDING: "recording session trial run take experiment exp file segment series bout device position placement",
    SENSOR: "sensor",
    PART: "split partition",
    COUNTER: "row index idx sample unnamed",
}
_FILLER = {"id", "ids", "name", "no", "nr", "num", "number", "code", "type", "index", "idx", "0"}
_TIME_WORDS = {
    *("time", "timestamp", "timestamps", "datetime", "date", "epoch", "epoc", "elapsed", "stamp", "ts", "clock", "utc"),
    *("millis", "micros", "nanos", "milliseconds", "microseconds", "nanoseconds", "seconds", "uptime", "ticks"),
}
_TIME_NAMES = {
    *("t", "ms", "us", "ns", "sec", "secs", "tms", "tus", "tns", "tsec"),
    *("nanosec", "nsec", "nsecs", "usec", "msec"),
}
_OTHER_NAMES = {"samplerate", "samplingrate", "lat", "lon", "lng", "long"}
_OTHER_WORDS = {
    *("id", "uid", "uuid", "idx", "index", "counter", "count", "seq", "sequence", "packet", "frame", "serial", "no"),
    *("nr", "num", "number", "n", "battery", "batt", "rssi", "accuracy", "crc", "checksum", "latitude", "longitude"),
    *("dt", "delta", "interval", "duration", "zone", "timezone", "label", "fold", "rep", "repetition", "version"),
    *("year", "month", "day", "hour", "minute", "second", "millisecond", "microsecond", "age", "sex", "gender"),
}


@functools.lru_cache(maxsize=4096)
def core(name: str) -> str:
    """`Subject ID` and `subjects` are both "subject"."""
    parts = words(name)
    text = "".join(parts[:1] + [word for word in parts[1:] if word not in _FILLER])
    known = [word for names in NAMES.values() for word in names.split()]
    return next((word for word in known if text in (word, word + "s", word + "id", word + "name")), text)


@functools.lru_cache(maxsize=4096)
def role_of(header: str) -> str:
    """Empty for a name that may be a channel's."""
    name, unit = name_and_unit(header)
    parts = set(words(name)) - set(words(name.partition("(")[2])).intersection(_OTHER_WORDS)  # N may be newtons
    if meaning(name).axis and (meaning(name).sensor or not parts & _TIME_WORDS):
        return ""
    for role, names in NAMES.items():
        if core(name) in names.split():
            return role
    is_time = parts & _TIME_WORDS or "".join(words(name)) in _TIME_NAMES or quantity_of(unit) == "time"
    if is_time and not parts & {"dt", "delta", "interval", "duration", "zone", "diff", "step"}:
        return TIME
    if words(name)[-1:] == ["label"]:
        return LABEL
    return OTHER if is_time or parts & _OTHER_WORDS or core(name) in _OTHER_NAMES else ""


@functools.lru_cache(maxsize=4096)
def rank(header: str) -> tuple[int, int]:
    """Which of several columns with one role to use: `label` before `activity` before `activity_id`."""
    names = NAMES.get(role_of(header), "").split()
    return names.index(core(header)) if core(header) in names else len(names), len(words(header))
