"""Which files belong to one recording: those of its sensors, and those of devices that were worn together."""

from collections import Counter

from stella_cli.data import paths
from stella_cli.data.joining import NoOverlap, collide, join, prefixed
from stella_cli.data.recording import Recording, same_text
from stella_cli.progress import log
from stella_cli.runtime.dialects import DIALECTS


def join_files(streams: list[Recording]) -> list[Recording]:
    """Files are one recording if their paths differ only in the sensor, or in where on the body it sat."""
    by_folder = {dialect.name for dialect in DIALECTS if dialect.folder_is_recording}
    groups: dict[tuple, list[Recording]] = {}
    neighbours = Counter(stream.files[0].parent for stream in streams)
    for stream in streams:
        path = stream.files[0]
        sensor, rest = paths.sensor_and_rest(path)
        if stream.format in by_folder and (sensor or path.stem in ("Headphone", "WristMotion")):
            key: object = path.parent
            if not sensor and neighbours[path.parent] > 1:  # an earbud's or a watch's, beside the phone's
                stream = prefixed(stream, path.stem.removesuffix("Motion"))
        else:
            key = tuple(rest) if sensor else path
        groups.setdefault((key, same_text(stream.subject), stream.take), []).append(stream)
    recordings = []
    for group in groups.values():
        try:
            recordings += group if collide(group) else [join(group)]
        except NoOverlap as error:
            if not group[0].take:
                raise
            log.warning("%s Left out.", error.cause)
    return _join_places(recordings)


def _join_places(recordings: list[Recording]) -> list[Recording]:
    groups: dict[object, list[tuple[str, Recording]]] = {}
    for recording in recordings:
        rest = paths.sensor_and_rest(recording.files[0])[1] if recording.on_calendar else []
        is_place = [word in paths.PLACES or word in ("left", "right") for word in rest]
        place = "_".join(word for word, placed in zip(rest, is_place, strict=True) if placed)
        others = tuple(word for word, placed in zip(rest, is_place, strict=True) if not placed)
        key = (others, recording.subject, recording.take) if paths.PLACES & set(rest) else id(recording)
        groups.setdefault(key, []).append((place, recording))
    joined = []
    for group in groups.values():
        try:
            apart = len(group) == 1 or len(dict(group)) < len(group)
            placed = [recording if apart else prefixed(recording, place) for place, recording in group]
            joined += placed if apart else [join(placed)]
        except NoOverlap:  # then the word is part of an activity's name
            joined += [recording for _, recording in group]
    return joined
