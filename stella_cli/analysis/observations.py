"""The windows that an analysis looks at: training and validation only, side by side instead of overlapping."""

from dataclasses import dataclass

import numpy as np

from stella_cli.data.corpus import Corpus
from stella_cli.data.prepare import Prepared
from stella_cli.data.windows import Windows


@dataclass(frozen=True)
class Observations:
    windows: Windows  # in order of time
    recordings: np.ndarray  # [windows]
    scenarios: np.ndarray  # str [windows]; "" where the data names none

    def subset(self, which: np.ndarray) -> "Observations":
        return Observations(self.windows.subset(which), self.recordings[which], self.scenarios[which])


def observe(prepared: Prepared, corpus: Corpus) -> Observations:
    """One window for each window's length of a bout, so a label at a point in time counts once."""
    parts, length, bouts = (prepared.train, prepared.validation), prepared.train.length, corpus.bouts
    columns = ("starts", "labels", "subjects", "stretches")
    joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
    windows = Windows(corpus.samples, length, context=None, **joined)

    centres = windows.starts + length // 2
    home = np.searchsorted(bouts.ends, centres, side="right")
    slot, within = np.divmod(centres - bouts.starts[home], length)
    off_centre = np.abs(within - length // 2)
    in_corpus = np.array([corpus.labels.index(label) for label in prepared.signature.labels])
    whole_slot = (slot == 0) | ((slot + 0.75) * length <= bouts.sizes[home])
    usable = np.flatnonzero((bouts.labels[home] == in_corpus[windows.labels]) & whole_slot)
    usable = usable[np.argsort(off_centre[usable], kind="stable")]
    chosen = usable[np.unique((bouts.starts[home] + slot * length)[usable], return_index=True)[1]]

    recordings = bouts.recordings[home[chosen]]
    scenarios = np.array([recording.scenario for recording in corpus.recordings])
    return Observations(windows.subset(chosen), recordings, scenarios[recordings])


def at_most(labels: np.ndarray, each: int, random: np.random.Generator) -> np.ndarray:
    """Sorted positions of up to `each` random members of every group."""
    order = np.lexsort((random.random(len(labels)), labels))
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[ranks < each])
