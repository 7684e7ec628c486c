"""One measure for every window length and rate: the same moments of validation time.

Each moment takes the prediction of the nearest window. One with no window near it, as in a recording shorter than the
window, counts as wrong, so a long window gains nothing by dropping what is short or hard.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stella_cli.config.profile import Profile
from stella_cli.data.prepare import Prepared, corpus_of
from stella_cli.data.windows import Windows
from stella_cli.runtime.errors import InputError
from stella_cli.training.metrics import confusion_matrix
from stella_cli.workspace import Workspace

_APART_S = 1e8  # recordings are laid on one clock, this far apart
_RESAMPLES = 1000
_FEWEST_BLOCKS, _MOST_BLOCKS = 20, 1000


@dataclass(frozen=True)
class Score:
    macro_f1: float
    accuracy: float
    covered: float  # share of the moments that had a prediction
    resampled: np.ndarray  # macro F1 under each bootstrap draw; all scores of one yardstick share the draws
    predicted: np.ndarray

    @cached_property
    def interval(self) -> list[float]:
        low, high = np.percentile(self.resampled, (2.5, 97.5)).tolist()
        return [min(low, self.macro_f1), max(high, self.macro_f1)]

    def lead_over(self, other: "Score") -> list[float]:
        """The 95% interval of the difference, paired on the same moments."""
        return np.percentile(self.resampled - other.resampled, (2.5, 97.5)).tolist()


class Yardstick:
    """The moments are the middles of the shortest windows, less any that some other window length tests on."""

    def __init__(self, workspace: Workspace, cuts: Sequence[tuple[Profile, Prepared]]) -> None:
        self._middles: dict[str, np.ndarray] = {}
        tests = []
        for profile, data in {data.fingerprint: (profile, data) for profile, data in cuts}.values():
            validation, test = _middles(workspace, profile, data.validation, data.test)
            self._middles[data.fingerprint] = validation
            tests.append((test, _seconds(data) / 2))
        finest = min((data for _, data in cuts), key=_seconds)
        moments = self._middles[finest.fingerprint]
        kept = np.all([_nearest(test, moments)[1] > reach for test, reach in tests], axis=0)
        if not kept.any():
            raise InputError(
                "These window lengths split the data so differently that they share no validation time.",
                "Name the validation and test subjects in the profile, or give one --window.",
            )
        self.moments, self.windows, self.labels = moments[kept], finest.validation.subset(kept), finest.signature.labels
        self._blocks = _blocks(self.windows)
        # Exponential weights (the Bayesian bootstrap) never drop a rare label altogether.
        draws = np.random.default_rng(0).exponential(size=(_RESAMPLES, self._blocks[-1] + 1))
        self._weights = np.vstack([np.ones(draws.shape[1]), draws])

    def score(self, data: Prepared, predicted: Sequence[int]) -> Score:
        truth, none = self.windows.labels, len(self.labels)
        renamed = np.array([self.labels.index(name) if name in self.labels else none for name in data.signature.labels])
        nearest, distance = _nearest(self._middles[data.fingerprint], self.moments)
        covered = distance <= _seconds(data)
        said = np.where(covered, renamed[np.asarray(predicted)[nearest]], none)

        def counted(labels: np.ndarray) -> np.ndarray:
            by_block = np.zeros((self._weights.shape[1], none + 1))
            np.add.at(by_block, (self._blocks, labels), 1)
            return self._weights @ by_block[:, :none]

        hits, involved = counted(np.where(said == truth, truth, none)), counted(truth) + counted(said)
        f1 = (2 * hits[:, involved[0] > 0] / involved[:, involved[0] > 0]).mean(1)
        return Score(float(f1[0]), float(np.mean(said == truth)), float(covered.mean()), f1[1:], said)

    def confusion(self, score: Score) -> list[list[int]]:
        """A row per true label; the last column counts moments with no prediction."""
        return confusion_matrix(self.windows.labels, score.predicted, len(self.labels) + 1)[:-1].tolist()

    def per_subject(self, score: Score) -> dict[str, dict[str, float]]:
        scores = {}
        for subject in dict.fromkeys(self.windows.subjects):
            own = self.windows.subjects == subject
            truth, said = self.windows.labels[own], score.predicted[own]
            confusion = confusion_matrix(truth, said, len(self.labels) + 1)
            involved = (confusion.sum(0) + confusion.sum(1))[:-1]
            f1 = np.mean(2 * np.diag(confusion)[:-1][involved > 0] / involved[involved > 0])
            scores[str(subject)] = {
                "macro_f1": float(f1),
                "accuracy": float(np.mean(truth == said)),
                "windows": len(truth),
            }
        return scores


def _seconds(data: Prepared) -> float:
    return data.signature.window_samples / data.signature.rate_hz


def _middles(workspace: Workspace, profile: Profile, *splits: Windows) -> list[np.ndarray]:
    corpus = corpus_of(profile, workspace)
    bouts, times = corpus.bouts, []
    for windows in splits:
        recordings = bouts.recordings[np.searchsorted(bouts.ends, windows.starts, side="right")]
        rows = windows.starts - bouts.starts[np.searchsorted(bouts.recordings, recordings)]
        times.append(recordings * _APART_S + (rows + windows.length / 2) / corpus.rate_hz)
    return times


def _nearest(times: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, moments)
    return nearest, np.abs(times[nearest] - moments)


def _blocks(windows: Windows) -> np.ndarray:
    """Neighbouring moments share their luck, so whole bouts are resampled; a very long one is cut into pieces."""
    begins = np.append(True, (np.diff(windows.stretches) != 0) | (np.diff(windows.labels) != 0))
    each = np.arange(len(windows))
    into_bout = each - np.maximum.accumulate(np.where(begins, each, 0))
    blocks = np.cumsum(into_bout % max(1, len(windows) // _FEWEST_BLOCKS) == 0) - 1
    return blocks // (blocks[-1] // _MOST_BLOCKS + 1)
