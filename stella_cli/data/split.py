"""Who and what is held out. Rows are divided before any window is cut, so no sample reaches two splits."""

from dataclasses import dataclass
from fnmatch import fnmatch

import numpy as np

from stella_cli.config.data import SplitSpec
from stella_cli.data.corpus import Bouts, Corpus
from stella_cli.data.recording import UNLABELLED, natural, same_text
from stella_cli.progress import log
from stella_cli.runtime.channels import listed
from stella_cli.runtime.errors import InputError


@dataclass(frozen=True)
class Split:
    train: Bouts
    validation: Bouts
    test: Bouts
    held_out: str


@dataclass(frozen=True)
class _Cut:
    kept: Bouts
    held: Bouts
    words: str


def split(corpus: Corpus, bouts: Bouts, spec: SplitSpec, window_rows: int) -> Split:
    cutter = _Cutter(corpus, spec.by, window_rows)
    bouts = _without_own_copies(corpus, bouts)
    subjects = subjects_in(corpus, bouts)
    test = _test_cut(cutter, bouts, spec)
    rest = test.kept
    if not len(rest):
        raise InputError(f"Testing on {test.words} leaves nothing to train on.", "Hold out less with --test-subjects.")

    left = subjects_in(corpus, rest)
    named = [found for name in spec.validation_subjects if (found := find_subject(name, left))]
    share = min(0.5, len(spec.validation_subjects) / len(left) or spec.validation_share / (1 - spec.test_share))
    if named and len(set(named)) < len(left):
        validation = cutter.subjects(rest, named)
    elif spec.validation_recordings and not (spec.folds or spec.test_subjects):
        validation = cutter.patterns(rest, spec.validation_recordings)
    else:
        validation = cutter.marked(rest, "validation") or cutter.share(rest, share, 0, [])
    if absent := [name for name in spec.validation_subjects if not find_subject(name, subjects)]:
        log.warning("There is no validation subject %s; validating on %s.", listed(absent), validation.words)

    same_way = validation.words == test.words
    held_out = f"validation: {'what precedes the test data' if same_way else validation.words}; test: {test.words}"
    if set(subjects_in(corpus, test.held)) & set(left):
        who = "one subject" if len(subjects) == 1 and subjects[0] else "what may be the same people"
        held_out += f". Training and test data come from {who}, so the score does not speak for other people"
        log.warning("Held out, %s.", held_out)
    kept = _without_copies(corpus, validation.held, [test.held], "validation")
    return Split(_without_copies(corpus, validation.kept, [kept, test.held], "training"), kept, test.held, held_out)


def only_tested(corpus: Corpus, bouts: Bouts, spec: SplitSpec, window_rows: int) -> np.ndarray:
    """For each recording, whether `split` would put it or its subject in the test split and in no other."""
    test = _test_cut(_Cutter(corpus, spec.by, window_rows), bouts, spec)
    subjects, held, kept = np.array([origin.subject for origin in corpus.recordings]), test.held, test.kept
    theirs = np.isin(subjects, np.setdiff1d(subjects[held.recordings], [*subjects[kept.recordings], ""]))
    theirs[np.setdiff1d(held.recordings, kept.recordings)] = True
    return theirs


def _test_cut(cutter: "_Cutter", bouts: Bouts, spec: SplitSpec) -> _Cut:
    corpus = cutter.corpus
    subjects = subjects_in(corpus, bouts)
    if len(subjects) > 1 and "" in subjects:
        nameless = corpus.recordings[bouts.recordings[corpus.subjects_of(bouts) == ""][0]].name
        raise InputError(f"Some rows of {nameless} have no subject, while others do.", "Give every row its subject.")
    if spec.folds:
        return cutter.subjects(bouts, _fold(subjects, spec))
    if spec.test_subjects:
        return cutter.subjects(bouts, [_required(name, subjects) for name in spec.test_subjects])
    if spec.test_recordings:
        return cutter.patterns(bouts, spec.test_recordings)
    reserved = [found for name in spec.validation_subjects if (found := find_subject(name, subjects))]
    return cutter.marked(bouts, "test") or cutter.share(bouts, spec.test_share, spec.validation_share, reserved)


def _without_own_copies(corpus: Corpus, bouts: Bouts) -> Bouts:
    """A subject's recording counts once, before that subject's time can be divided."""
    origins, present = corpus.recordings, set(bouts.recordings.tolist())
    pairs = [
        (first, copy)
        for first, copy in corpus.copies
        if first in present and copy in present and origins[first].subject == origins[copy].subject
    ]
    # Where the files mark one of the two as held out, that one stays.
    pairs = [pair[::-1] if origins[pair[1]].part in ("test", "validation") else pair for pair in pairs]
    dropped: dict[int, int] = {}
    for first, copy in pairs:  # where overlapping windows each resemble the next, what one repeats must remain
        if first not in dropped:
            dropped.setdefault(copy, first)
    return _without(corpus, bouts, [(first, copy) for copy, first in dropped.items()], "the data") if pairs else bouts


def _without_copies(corpus: Corpus, bouts: Bouts, held_out: list[Bouts], name: str) -> Bouts:
    held, own = {n for part in held_out for n in part.recordings.tolist()}, set(bouts.recordings.tolist())
    pairs = [(a, b) for pair in corpus.copies for a, b in (pair, pair[::-1]) if a in held and b in own]
    return _without(corpus, bouts, pairs, name) if pairs else bouts


def _without(corpus: Corpus, bouts: Bouts, pairs: list[tuple[int, int]], name: str) -> Bouts:
    copies = {copy for _, copy in pairs}
    example = " duplicates ".join(corpus.recordings[number].name for number in reversed(pairs[0]))
    kept = bouts[~np.isin(bouts.recordings, list(copies))]
    if not len(kept) or (name != "validation" and set(kept.labels.tolist()) != set(bouts.labels.tolist())):
        raise InputError(
            f"{example}, and without such duplicates some labels have no recordings left in {name}.",
            "Remove the copies, or correct their subjects and labels.",
        )
    log.warning("%s. Left out of %s: %d duplicate recordings.", example, name, len(copies))
    return kept


def subjects_in(corpus: Corpus, bouts: Bouts) -> list[str]:
    return sorted({corpus.recordings[number].subject for number in np.unique(bouts.recordings)}, key=natural)


def find_subject(name: str, subjects: list[str]) -> str | None:
    """`7` also finds `s07` and `Subject7`, if only one subject has that number."""
    wanted = same_text(name)
    found = [subject for subject in subjects if same_text(subject) == wanted]
    found = found or [subject for subject in subjects if _number(subject) and _number(subject) == wanted]
    found = found or [subject for subject in subjects if _number(name) and _number(name) == same_text(subject)]
    return found[0] if len(found) == 1 else None


def _number(name: str) -> str:
    return same_text(name).lstrip("abcdefghijklmnopqrstuvwxyz -")


def _required(name: str, subjects: list[str]) -> str:
    if found := find_subject(name, subjects):
        return found
    known = f"The subjects are {listed(subjects, 40)}" if any(subjects) else "It does not say who was recorded"
    raise InputError(f"The data has no subject {name!r}. {known}.", "Correct --test-subjects or the profile's [split].")


def fold_count(subjects: list[str], folds: int | str) -> int:
    count = len(subjects) if isinstance(folds, str) else folds
    if not 2 <= count <= len(subjects):
        raise InputError(
            f"Folds by subject need at least {max(count, 2)} subjects, and the data has {len(subjects)}.",
            "Lower split.folds, or leave it out.",
        )
    return count


def _fold(subjects: list[str], spec: SplitSpec) -> list[str]:
    assert spec.folds
    count = fold_count(subjects, spec.folds)
    if spec.fold > count:
        raise InputError(f"There is no fold {spec.fold}.", f"Set split.fold between 1 and {count}.")
    return subjects[spec.fold - 1 :: count]


@dataclass(frozen=True)
class _Cutter:
    corpus: Corpus
    by: str
    window_rows: int

    def _cut(self, bouts: Bouts, held: np.ndarray, words: str) -> _Cut:
        return _Cut(bouts[~held], bouts[held], words)

    def subjects(self, bouts: Bouts, names: list[str]) -> _Cut:
        names = sorted(set(names), key=natural)
        words = f"subject{'s' * (len(names) > 1)} {listed(names)}"
        return self._cut(bouts, np.isin(self.corpus.subjects_of(bouts), names), words)

    def patterns(self, bouts: Bouts, patterns: tuple[str, ...]) -> _Cut:
        names = [recording.name for recording in self.corpus.recordings]
        matches = np.array([any(fnmatch(name.lower(), pattern.lower()) for pattern in patterns) for name in names])
        if not matches[bouts.recordings].any():
            raise InputError(
                f"No recording matches {listed(patterns)}. The recordings are {listed(names)}.",
                "Correct the profile's [split].",
            )
        return self._cut(bouts, matches[bouts.recordings], f"recordings {listed(patterns)}")

    def marked(self, bouts: Bouts, part: str) -> _Cut | None:
        held = np.array([recording.part == part for recording in self.corpus.recordings])[bouts.recordings]
        if self.by != "auto" or held.all() or not held.any():
            return None
        return self._cut(bouts, held, f"the recordings that the files mark as {part}")

    def share(self, bouts: Bouts, share: float, later_share: float, reserved: list[str]) -> _Cut:
        """The last subjects; failing that the last recordings; failing that the end of each activity."""
        cut = None
        if self.by in ("auto", "subject"):
            cut = self._last_subjects(bouts, share, reserved)
        if cut is None and self.by != "time":
            cut = self._last_recordings(bouts, share, copies_kept=2 if later_share else 1)
        if cut is None and later_share and self.by in ("subject", "recording"):
            raise InputError(
                f"There are too few {self.by}s to hold one out and still train on every label.",
                'Record more, or set split.by = "time".',
            )
        return cut or self._ends(bouts, share)

    def _labels_of(self, bouts: Bouts, groups: np.ndarray | None) -> dict:
        """The labels that each group has, leaving out scraps where a label also comes in whole windows."""
        groups = np.zeros(len(bouts)) if groups is None else groups
        whole = bouts.sizes >= self.window_rows
        useful = (bouts.labels != UNLABELLED) & (whole | ~np.isin(bouts.labels, bouts.labels[whole]))
        labels: dict = {}
        for group, label in zip(groups[useful].tolist(), bouts.labels[useful].tolist(), strict=True):
            labels.setdefault(group, set()).add(label)
        return labels

    def _last_subjects(self, bouts: Bouts, share: float, reserved: list[str]) -> _Cut | None:
        labels = self._labels_of(bouts, self.corpus.subjects_of(bouts))
        copies = np.bincount([label for own in labels.values() for label in own])
        chosen: list[str] = []
        for subject in sorted(labels, key=natural, reverse=True):
            own = list(labels[subject])
            if len(chosen) < max(1, round(share * len(labels))) and subject not in reserved and copies[own].min() > 1:
                copies[own] -= 1
                chosen.append(subject)
        return self.subjects(bouts, chosen) if chosen else None

    def _last_recordings(self, bouts: Bouts, share: float, copies_kept: int) -> _Cut | None:
        labels = self._labels_of(bouts, bouts.recordings)
        copies = np.bincount([label for own in labels.values() for label in own])
        quota = np.where(copies > 0, np.maximum(1, np.round(share * copies)), 0)
        held = np.zeros_like(copies)
        chosen = []
        for recording in reversed(labels):
            own = list(labels[recording])
            if (held[own] < quota[own]).any() and (copies[own] - held[own]).min() > 1:
                held[own] += 1
                chosen.append(recording)
        if (held[copies > 0] == 0).any() or (self.by == "auto" and copies[copies > 0].min() < copies_kept):
            return None
        words = f"{len(chosen)} of {len(labels)} recordings, the last of each label"
        return self._cut(bouts, np.isin(bouts.recordings, chosen), words)

    def _ends(self, bouts: Bouts, share: float) -> _Cut:
        """The end of each subject's time; or of each activity's, where they were recorded one after another."""
        subjects = np.unique(self.corpus.subjects_of(bouts), return_inverse=True)[1]
        cut = self._last_rows(bouts, subjects, share, "the end of the recorded time")
        labels = [self._labels_of(part[part.sizes >= self.window_rows], None) for part in (cut.kept, cut.held)]
        if labels[0] == labels[1] == self._labels_of(bouts, None):
            return cut
        groups = subjects * (len(self.corpus.labels) + 1) + bouts.labels + 1
        return self._last_rows(bouts, groups, share, "the end of each activity's time")

    def _last_rows(self, bouts: Bouts, groups: np.ndarray, share: float, words: str) -> _Cut:
        cuts = bouts.ends.copy()
        for group in np.unique(groups[bouts.labels != UNLABELLED]):
            members = np.flatnonzero(groups == group)
            sizes = bouts.sizes[members]
            held_rows = max(round(share * sizes.sum()), min(self.window_rows, sizes.sum() // 3))
            after = sizes.sum() - sizes.cumsum()
            cuts[members] -= np.clip(held_rows - after, 0, sizes)
        for pause in np.flatnonzero(bouts.labels == UNLABELLED):  # goes with what precedes it
            if pause and cuts[pause - 1] < bouts.ends[pause - 1]:
                cuts[pause] = bouts.starts[pause]
        return _Cut(bouts.clipped(bouts.starts, cuts), bouts.clipped(cuts, bouts.ends), words)
