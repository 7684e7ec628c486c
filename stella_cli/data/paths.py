"""What file and folder names say: the sensor, the subject, the label, the split."""

import re
from pathlib import PurePosixPath

from stella_cli.data.recording import PARTS, Recording, natural, part_named
from stella_cli.progress import log
from stella_cli.runtime.channels import SENSORS, listed, words
from stella_cli.runtime.errors import InputError

PLACES = {"wrist", "ankle", "chest", "hip", "waist", "thigh", "head", "arm", "back", "foot", "watch", "phone"}
_SUBJECT_WORDS = "subject|subj|sub|user|participant|person|volunteer|patient|proband"
_SUBJECT = re.compile(rf"(?<![a-z])(?:{_SUBJECT_WORDS})[ _-]?(\d+)", re.IGNORECASE)
_SHORT_SUBJECT = re.compile(r"(?<![a-z\d])([spu]\d{1,4})(?![a-z\d])", re.IGNORECASE)
_NAMED_SUBJECT = re.compile(rf"(?:^|/)(?:{_SUBJECT_WORDS})[ _=-]([^\W_]+)(?=[/_.])", re.IGNORECASE)
_NOISE = {"trial", "take", "rec", "recording", "session", "day", "rep", "data", "log", "raw", "copy", "sample", "hz"}
_ACTIVITY = re.compile(
    r"\b(walk|run|jog|sit|stand|lie|lying|lay|idle|rest|still|jump|cycl|bik|squat|fall|sleep|wave|waving|punch|shak"
    r"|swim|climb|driv|typ|writ|eat|drink|brush)(s|e|[a-z]?ing)?\b|stairs"
)
_MANNERS = {
    "fast",
    "slow",
    "normal",
    "up",
    "down",
    "left",
    "right",
    "forward",
    "backward",
    "in",
    "out",
    "open",
    "close",
}


def sensor_and_rest(path: PurePosixPath) -> tuple[str, list[str]]:
    """The sensor that a path names, and the words that files of the other sensors would share."""
    rest = words(re.sub(r"\d+(\.\d+)?Hz", "", str(path.with_suffix("")), flags=re.IGNORECASE))
    for index in reversed(range(len(rest))):
        for size in (2, 1):
            first = index + 1 - size
            word = "".join(rest[first : index + 1])
            if first >= 0 and word in SENSORS and len(word) > 2:
                others = rest[:first] + rest[index + 1 :]  # its folder may name the sensor too
                return SENSORS[word], [other for other in others if len(other) < 3 or other not in SENSORS]
    return "", rest


def apply_pattern(recordings: list[Recording], pattern: str) -> None:
    parts = re.split(r"(\{\w*\}|\*)", pattern)
    fields = [part[1:-1] for part in parts[1::2] if part != "*"]
    if (
        not fields
        or len(set(fields)) < len(fields)
        or not set(fields) <= {"subject", "label", "split"}
        or len(parts) > 13
    ):
        raise InputError(
            f"The path pattern {pattern!r} is not valid.",
            "Use {subject}, {label} and {split} once at most, and a few * for the rest: {subject}/{label}_*.csv",
        )
    pieces = (
        re.escape(part) if not index % 2 else "[^/]*?" if part == "*" else f"(?P<{part[1:-1]}>[^/]+?)"
        for index, part in enumerate(parts)
    )
    expression = re.compile(rf"(?:^|/){''.join(pieces)}(?:\.\w+)?$", re.IGNORECASE)
    for recording in recordings:
        found = expression.search(str(recording.files[0]))
        if not found:
            raise InputError(
                f"{recording.files[0]} does not fit the path pattern {pattern!r}.",
                "Correct the pattern, or leave the file out with data.exclude.",
            )
        said = found.groupdict()
        recording.subject = said.get("subject", recording.subject)
        recording.part = part_named(said.get("split", "")) or recording.part
        if "label" in said:
            recording.label_all(said["label"])


def infer(recordings: list[Recording], guess: bool) -> None:
    """Fill in what no column or index file has given: from names such as `s01`, and with `guess` from any words."""
    paths = [str(recording.files[0].with_suffix("")) + "." for recording in recordings]
    for recording, part in zip(recordings, _parts(paths), strict=True):
        recording.part = recording.part or part
    needs_subject = not any(recording.subject for recording in recordings)
    by_letter = False  # `s1` may be a session as well
    for pattern in (_SUBJECT, _NAMED_SUBJECT, _SHORT_SUBJECT):
        matches = [pattern.search(path) for path in paths]
        if all(matches):
            if needs_subject:
                _take_subjects(recordings, [found[1] for found in matches if found])
                by_letter = pattern is _SHORT_SUBJECT
            paths, needs_subject = [pattern.sub("/", path) for path in paths], False
            break
    needs_label = all(recording.labels is None for recording in recordings)
    if not (guess and (needs_label or needs_subject or by_letter)):
        return

    clues = _clues(paths, in_file_names=needs_label or by_letter)
    if not needs_subject:  # names that only repeat the subject say nothing new
        subjects = [recording.subject for recording in recordings]
        clues = [clue for clue in clues if len(set(zip(clue, subjects, strict=True))) > len(set(subjects))]
    activities = [clue for clue in clues if any(_ACTIVITY.search(name) for name in set(clue))]
    others = [clue for clue in clues if clue not in activities]
    if needs_label and clues:
        if len(activities or others) > 1:
            raise InputError(
                "Either of two parts of the paths may be the label: "
                + "; or ".join(listed(sorted(set(clue)), 4) for clue in (activities or others)[:2])
                + ".",
                "Say which: stella data inspect PATH --path-pattern '{subject}/{label}_*' --write-profile my.toml",
            )
        labels = (activities or others).pop()
        _check_unlabelled(recordings, labels)
        log.info("Taking labels from the paths: %s.", listed(sorted(set(labels) - {""})))
        for recording, label in zip(recordings, labels, strict=True):
            recording.label_all(label)
    elif not needs_label:
        given = [
            recording.label_names[recording.labels[0]] if recording.labels is not None else ""
            for recording in recordings
        ]
        others = [
            clue for clue in others if len(set(zip(clue, given, strict=True))) > len(set(given)) or len(set(given)) == 1
        ]
    if by_letter:
        _check_subjects(recordings, others)
    if needs_subject and len(others) == 1 and all(others[0]):
        _take_subjects(recordings, others[0])


def _parts(paths: list[str]) -> list[str]:
    """From a whole name, as in `test/`; or from a word of one, as in `X_test`, if an `X_train` shows what it means."""

    def marks(separators: str) -> list[str]:
        names = (re.split(separators, re.sub(r"(?<=[a-z])(?=T[a-z])", "_", path).lower()) for path in paths)
        return [next((PARTS[name] for name in own if name in PARTS), "") for own in names]

    whole, within = marks(r"[/.]"), marks(r"[\W_]")
    paired = "train" in within and len(set(within) - {""}) > 1
    return [
        own or word * (paired or path.endswith(("_TRAIN.", "_TEST.")))
        for own, word, path in zip(whole, within, paths, strict=True)
    ]


def _take_subjects(recordings: list[Recording], subjects: list[str]) -> None:
    log.info("Taking subjects from the paths: %s.", listed(sorted(set(subjects), key=natural)))
    for recording, subject in zip(recordings, subjects, strict=True):
        recording.subject = subject


def _check_subjects(recordings: list[Recording], others: list[list[str]]) -> None:
    """People outnumber sessions, and splitting `ann/s1` from `ann/s2` would test on those who were trained on."""
    subjects = sorted({recording.subject for recording in recordings}, key=natural)
    for names in (sorted(set(clue) - PLACES - _MANNERS - {""}) for clue in others):
        if len(names) >= len(subjects) > 1:
            raise InputError(
                f"Either of two parts of the paths may be the subject: {listed(subjects, 4)}; or {listed(names, 4)}.",
                "Say which: stella data inspect PATH --path-pattern '{subject}/*/{label}' --write-profile my.toml",
            )


def _check_unlabelled(recordings: list[Recording], labels: list[str]) -> None:
    """Beside `bus` and `car`, `train` is a label."""
    trains = {r.files[0]: label for r, label in zip(recordings, labels, strict=True) if r.part == "train"}
    if trains and not any(trains.values()):
        raise InputError(
            f"In {min(trains)}, 'train' may be a label or the training set.",
            "Say which: stella data inspect PATH --path-pattern '{label}/*' --write-profile my.toml",
        )
    if bare := [str(r.files[0]) for r, label in zip(recordings, labels, strict=True) if not label]:
        log.warning("No label in the path of %s.", listed(bare, 6))


def _clues(paths: list[str], in_file_names: bool) -> list[list[str]]:
    """The parts of the paths whose words differ between recordings: one name per recording for each."""
    split = [path.split("/") for path in paths]
    depth = max(map(len, split))
    levels = [[_name(parts[level]) if level < len(parts) - 1 else "" for parts in split] for level in range(depth - 1)]
    if in_file_names:
        levels += _halves([_name(parts[-1].split(".")[0]) for parts in split])
    clues: list[list[str]] = []
    for names in map(_without_shared_words, levels):
        distinct = len(set(names))
        repeats = any(len(set(zip(names, clue, strict=True))) == distinct for clue in clues)
        if len(set(names) - {""}) > 1 and not repeats:
            clues.append(names)
    return clues


def _name(text: str) -> str:
    """Without numbers, dates, ids and words about the recording itself."""
    tokens = [token for token in re.split(r"[\W_]+", text) if not re.search(r"\d\D+\d|^\d+[a-zA-Z]", token)]
    kept = [word for token in tokens for word in words(token) if not word.isdigit()]
    return " ".join(
        word for word in kept if word not in _NOISE | PARTS.keys() and (word not in SENSORS or len(word) < 3)
    )


def _without_shared_words(names: list[str]) -> list[str]:
    shared = set.intersection(*(set(name.split()) for name in names))
    shared = {word for word in shared if not _ACTIVITY.search(word)}
    return [" ".join(word for word in name.split() if word not in shared) or name for name in names]


def _halves(names: list[str]) -> list[list[str]]:
    """`alice walk`, `alice run`, `bob walk` and `bob run` hold two things; `walk fast` and `run slow` hold one."""
    names = _without_shared_words(names)
    for cut in (str.partition, str.rpartition):
        left, _, right = map(list, zip(*(cut(name, " ") for name in names), strict=True))
        sizes = len(set(left)), len(set(right))
        crossed = min(sizes) > 1 and len(set(names)) > max(*sizes, 0.7 * sizes[0] * sizes[1])
        if crossed and all(left + right) and not _MANNERS & {*left, *right}:
            return [left, right]
    return [names]
