"""From a profile to split windows: the one entry point that training and compiling use."""

import hashlib
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from stella_cli.config.data import DataSpec, SplitSpec, WindowSpec
from stella_cli.config.profile import Profile, load_profile
from stella_cli.config.strict import Strict, shipped
from stella_cli.data.corpus import Bouts, Corpus, load_corpus
from stella_cli.data.cutting import cut, spans
from stella_cli.data.recording import UNLABELLED, same_text, usual_rate
from stella_cli.data.split import fold_count, only_tested, split, subjects_in
from stella_cli.data.windows import Windows
from stella_cli.progress import log
from stella_cli.runtime import channels as names
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.scale import ScaleCheck
from stella_cli.workspace import Workspace, key_of

_FEWEST_WINDOW_SAMPLES = 4
_CROPS_PER_WINDOW = 10
_MOST_STATISTICS_VALUES = 2_400_000


class Signature(Strict):
    """What a model takes and gives. A run stores it; a bundle's manifest repeats it."""

    labels: tuple[str, ...]
    channels: tuple[str, ...]
    units: tuple[str, ...]  # "" where unknown
    channel_mean: tuple[float, ...]  # over training samples only
    channel_std: tuple[float, ...]
    rate_hz: float
    window_samples: int
    # Each inner group is one rigid device's x, y, z channel triples, accelerometer first; they rotate together.
    devices: tuple[tuple[tuple[int, int, int], ...], ...]


@dataclass(frozen=True)
class Prepared:
    signature: Signature
    train: Windows  # densely overlapping, so that sampling from them is a random crop
    validation: Windows  # half-overlapping
    test: Windows  # half-overlapping
    fingerprint: str  # changes whenever the content of any split does
    held_out: str  # says in words what validation and test hold, for reports
    recorded_hz: float | None = None  # the usual rate of the training recordings, before resampling


def with_data_options(
    profile: Profile,
    *,
    rate: float | None = None,
    window: float | None = None,
    stride: float | None = None,
    test_subjects: list[str] | None = None,
    data_rate: float | None = None,
) -> Profile:
    """A profile with the command line's flags laid over it.

    `rate` is the model's, and also that of files with no clock unless `data_rate` or the profile gives theirs.
    """
    if test_subjects:
        profile = profile.model_copy(update={"split": profile.split.model_copy(update={"folds": None, "fold": 1})})
    own_files = profile.data.path is not None
    return profile.changed(
        {
            "data.rate": data_rate or profile.data.rate or (rate if own_files else None),
            "window.rate": rate,
            "window.length": window,
            "window.shrink": False if window else None,
            "window.stride": stride,
            "split.test_subjects": test_subjects or None,
        }
    )


def prepare(profile: Profile, workspace: Workspace) -> Prepared:
    corpus, length = _corpus_and_window(profile, workspace)
    share = profile.window.labelled_share
    if length < _asked_rows(profile.window, corpus):
        log.info("One label's recordings last %g s at most, so that is the window.", length / corpus.rate_hz)
    if _is_other_data(profile, corpus):
        log.warning("These are not the %s recordings, so that profile's split does not apply.", profile.data.reader)
    usable = _usable(corpus, length, share)
    _report_unusable(corpus, usable, length)
    parts = split(corpus, usable, _split_spec(profile, corpus), length)
    train = cut(corpus, parts.train, length, max(1, length // _CROPS_PER_WINDOW), share)
    validation, test = (cut(corpus, bouts, length, length // 2, share) for bouts in (parts.validation, parts.test))
    labels = [corpus.labels[label] for label in np.flatnonzero(np.bincount(train.labels))]
    if unlearnt := [label for label in corpus.labels if label not in labels]:
        log.warning("No training window has the label %s, so the model and its scores lack it.", names.listed(unlearnt))
    train, validation, test = (_relabelled(windows, corpus.labels, labels) for windows in (train, validation, test))
    for name, windows in (("training", train), ("validation", validation), ("test", test)):
        if not len(windows):
            raise InputError(
                f"There is too little data for one {name} window of {length / corpus.rate_hz:g} s ({parts.held_out}).",
                "Record more, or shorten --window.",
            )
    if len(labels) < 2:
        raise InputError(f"The training data has one label only, {labels[0]!r}.", "Add recordings of another activity.")

    # They are gathered from all over the samples, which nothing else here touches.
    key = key_of(corpus.digest, _hashed([parts.train.starts, parts.train.ends]))
    mean, std = workspace.remembered("cache/statistics", key, lambda: _statistics(corpus, parts.train))
    signature = Signature(
        labels=tuple(labels),
        channels=tuple(corpus.channels),
        units=tuple(corpus.likely_units),
        channel_mean=tuple(mean),
        channel_std=tuple(std),
        rate_hz=corpus.rate_hz,
        window_samples=length,
        devices=devices_of(corpus.channels),
    )
    digests = [_digest(windows) for windows in (train, validation, test)]
    content = [corpus.digest, [recording.subject for recording in corpus.recordings]]
    fingerprint = key_of(signature.model_dump(), content, digests)
    origins = [corpus.recordings[number] for number in np.unique(parts.train.recordings)]
    recorded_hz = usual_rate((origin.rate_hz, origin.rows) for origin in origins)
    return Prepared(signature, train, validation, test, fingerprint, parts.held_out, recorded_hz)


def corpus_of(profile: Profile, workspace: Workspace) -> Corpus:
    """The rows that `prepare` cuts this profile's windows from."""
    return _corpus_and_window(profile, workspace)[0]


def _corpus_and_window(profile: Profile, workspace: Workspace) -> tuple[Corpus, int]:
    """A first cut shows which recordings are for testing. The default rate and window come from the others."""
    window = profile.window
    corpus = load_corpus(profile.data, window.rate, workspace)
    length = _window_rows(window, corpus, corpus.bouts)
    seen = ~only_tested(corpus, _usable(corpus, length, window.labelled_share), _split_spec(profile, corpus), length)
    if seen.any() and not window.rate:
        rate_hz = usual_rate((origin.rate_hz, origin.rows) for origin in compress(corpus.recordings, seen))
        corpus = corpus if rate_hz == corpus.rate_hz else load_corpus(profile.data, rate_hz, workspace)
    return corpus, _window_rows(window, corpus, corpus.bouts[seen[corpus.bouts.recordings]])


def folds(profile: Profile, workspace: Workspace, count: int | str | None = None) -> list[Profile]:
    """The profile once per fold. `count` is a number, or "each" to leave out one subject at a time.

    By default it is the profile's `split.folds`; a profile without folds is its own only fold.
    """
    count = count or profile.split.folds
    if count is None:
        return [profile]
    corpus = load_corpus(profile.data, profile.window.rate, workspace)
    bouts = _usable(corpus, _window_rows(profile.window, corpus, corpus.bouts), profile.window.labelled_share)
    numbers = range(1, fold_count(subjects_in(corpus, bouts), count) + 1)
    return [profile.changed({"split.folds": count, "split.fold": number}) for number in numbers]


def windows_for(
    signature: Signature,
    data: DataSpec | Path,
    workspace: Workspace,
    *,
    step: int | None = None,
    labelled_share: float = 1.0,
    skip_unknown: bool = False,
) -> Windows:
    """Windows of other recordings as a model takes them, every `step` samples (by default half-overlapping).

    A label that the model lacks is refused, or with `skip_unknown` left out, as long as any window remains.
    """
    spec = data if isinstance(data, DataSpec) else DataSpec(path=data.resolve())
    corpus = load_corpus(spec.changed({"channels": signature.channels}), signature.rate_hz, workspace)
    mapping = names.match(signature.channels, signature.units, corpus.channels, corpus.units, str(spec.path))
    if (mapping.factors != 1).any():
        corpus = replace(corpus, samples=corpus.samples * mapping.factors)
    length = signature.window_samples
    windows = cut(corpus, _usable(corpus, length, labelled_share), length, step or length // 2, labelled_share)
    windows = _relabelled(windows, corpus.labels, list(signature.labels))
    known = {same_text(label) for label in signature.labels}
    if unknown := [label for label in corpus.labels if same_text(label) not in known]:
        lack = f"The model lacks the label {names.listed(unknown)}"
        if not (skip_unknown and len(windows)):
            raise InputError(
                f"{lack}. It knows {names.listed(signature.labels, 40)}.",
                "Correct the labels in the data, or train a model on it.",
            )
        log.warning("%s, so those recordings are left out; `stella enrol` adds a new activity.", lack)
    scale = ScaleCheck(
        signature.channels, signature.units, signature.channel_mean, signature.channel_std, mapping.stated
    )
    scale.add(windows.take(slice(None, None, len(windows) // 512 + 1)), str(spec.path))
    return windows


def _asked_rows(window: WindowSpec, corpus: Corpus) -> int:
    return round(min(window.length * corpus.rate_hz, 1e15))


def _window_rows(window: WindowSpec, corpus: Corpus, bouts: Bouts) -> int:
    rows = _asked_rows(window, corpus)
    if not (window.shrink and window.length == WindowSpec().length):
        return rows
    bouts, first, last = spans(bouts, window.labelled_share)
    longest = np.zeros(len(corpus.labels) + 1, dtype=np.int64)  # the last entry is for unlabelled rows
    np.maximum.at(longest, bouts.labels, np.repeat(bouts.ends[last] - bouts.starts[first], last - first + 1))
    return int(longest[:-1][longest[:-1] >= rows / 4].min(initial=rows))


def _usable(corpus: Corpus, length: int, labelled_share: float) -> Bouts:
    """The bouts of recordings that hold at least one labelled window."""
    seconds = length / corpus.rate_hz
    if length < _FEWEST_WINDOW_SAMPLES:
        raise InputError(
            f"A window needs {_FEWEST_WINDOW_SAMPLES} samples; at {corpus.rate_hz:g} Hz it would have {length}.",
            "Lengthen --window, or check the rate with `stella data inspect`.",
        )
    if (corpus.bouts.labels == UNLABELLED).all():
        raise InputError(
            "The data has no labels.",
            "Add a `label` column, put each activity in a folder of its name, or add an index file. If another column "
            "holds them: stella data inspect PATH --rename NAME=label --write-profile my.toml",
        )
    bouts, first, last = spans(corpus.bouts, labelled_share)
    sizes = bouts.ends[last] - bouts.starts[first]
    if int(sizes.max()) < length:
        raise InputError(
            f"The window of {seconds:g} s is longer than every recording: "
            f"the longest labelled stretch without a gap lasts {sizes.max() / corpus.rate_hz:g} s.",
            "Shorten --window, or check the rate and the gaps with `stella data inspect`.",
        )
    usable = np.intersect1d(bouts.recordings[first[sizes >= length]], bouts.recordings[bouts.labels != UNLABELLED])
    return corpus.bouts[np.isin(corpus.bouts.recordings, usable)]


def _report_unusable(corpus: Corpus, usable: Bouts, length: int) -> None:
    if len(others := np.setdiff1d(corpus.bouts.recordings, usable.recordings)):
        log.warning(
            "Left out %d of %d recordings, which have no labelled %g s without a gap: %s.",
            *(len(others), len(corpus.recordings), length / corpus.rate_hz),
            names.listed([corpus.recordings[number].name for number in others], 3),
        )


def _is_other_data(profile: Profile, corpus: Corpus) -> bool:
    return profile.data.reader not in ("auto", "files", corpus.reader) and profile.name in shipped("profiles")


def _split_spec(profile: Profile, corpus: Corpus) -> SplitSpec:
    """A built-in profile's subjects mean nothing in other people's data; those that the user named still do."""
    if not _is_other_data(profile, corpus):
        return profile.split
    built_in = load_profile(profile.name).split
    return SplitSpec(**{key: value for key, value in profile.split if value != getattr(built_in, key)})


def _relabelled(windows: Windows, old: list[str], new: list[str]) -> Windows:
    index = {same_text(label): number for number, label in enumerate(new)}
    labels = np.array([index.get(same_text(label), UNLABELLED) for label in old])[windows.labels]
    windows = replace(windows, labels=labels)
    return windows.subset(labels != UNLABELLED) if (labels == UNLABELLED).any() else windows


def _statistics(corpus: Corpus, bouts: Bouts) -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation, from evenly spaced labelled rows. A constant channel's deviation is 1."""
    bouts = bouts[bouts.labels != UNLABELLED]
    ends = bouts.sizes.cumsum()
    picks = np.linspace(0, ends[-1] - 1, min(ends[-1], _MOST_STATISTICS_VALUES // len(corpus.channels))).astype(
        np.int64
    )
    rows = corpus.samples.take(picks + (bouts.ends - ends)[np.searchsorted(ends, picks, side="right")], axis=0)
    columns = np.ascontiguousarray(rows.T, dtype=np.float64)
    mean, std = columns.mean(axis=1), columns.std(axis=1)
    return mean.tolist(), np.where(std > 1e-6 * np.abs(mean), std, 1.0).tolist()


def devices_of(channels: list[str]) -> tuple[tuple[tuple[int, int, int], ...], ...]:
    """Only known vector sensors count: x, y and z may as well be angles or part of a quaternion."""
    groups = names.triples(channels)
    devices: dict[str, list[tuple[int, int, int]]] = {}
    for (place, sensor), columns in sorted(groups.items(), key=lambda group: group[0][1] != "acc"):
        if sensor or (not place and len(channels) == 3):
            devices.setdefault(place, []).append(columns)
    return tuple(map(tuple, devices.values()))


def _digest(windows: Windows) -> str:
    parts, context = [windows.starts, windows.labels], windows.context
    if context and (context.scenarios or (context.confidence < 1).any()):
        parts += [context.confidence, context.scenario, np.array(context.scenarios)]
    return _hashed(parts)


def _hashed(arrays: list[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
