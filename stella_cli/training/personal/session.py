"""One wearer's model through one personalization: tuning it on a split, checking it, and scoring it."""

import time
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stella_cli.data.prepare import Prepared
from stella_cli.data.windows import Windows
from stella_cli.models.classifier import Classifier
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.training import metrics
from stella_cli.training.inference import load_model, predict
from stella_cli.training.personal import tuning
from stella_cli.training.personal.model import shaped_like
from stella_cli.training.personal.options import Options
from stella_cli.training.personal.retrieval import retrieval_table
from stella_cli.training.personal.wearer import Wearer
from stella_cli.training.personal.windows import Split, cropped, digests, load, packed, sample_by_label, save, split
from stella_cli.training.run_writer import write_run
from stella_cli.training.runs import PERSONAL_PARTS, RECORDED_FILE
from stella_cli.workspace import Workspace

MOST_FORGOTTEN = 0.03  # of the recall of unrecorded activities, on other people's validation windows
_MOST_ENTRIES = 4000
_ENTRIES_PER_WINDOW = 5
_CHECKED_WINDOWS = 240  # of held-back crops, and again of other people's
_TUNING_SHARE = 0.7  # of an attempt's time; the rest is for scoring


class Session:
    def __init__(self, workspace: Workspace, wearer: Wearer, options: Options) -> None:
        self.workspace, self.wearer, self.options = workspace, wearer, options
        self.windows, self.signature = wearer.windows, wearer.population.signature
        self.recorded = np.unique(self.windows.labels)
        self.unrecorded = np.setdiff1d(np.arange(len(self.signature.labels)), self.recorded)
        self.before = load_model(wearer.population)
        self.model = shaped_like(wearer.population, options.method, options.k).eval()

    @cached_property
    def others(self) -> Prepared | None:
        """The population's windows, if the wearer left some activity out and they are still at hand."""
        try:
            return self.wearer.population.data(self.workspace) if len(self.unrecorded) else None
        except InputError as error:
            if self.options.method == "paper":
                raise
            log.warning("%s Unrecorded activities cannot be rehearsed without them, so nothing is tuned.", error.cause)
            return None

    @property
    def can_tune(self) -> bool:
        return not len(self.unrecorded) or self.others is not None

    def learn(self, parts: Split, budget_s: float, tune: bool = True) -> bool:
        """Start again from the population's weights. Returns whether the budget cut the tuning short."""
        self.model.load_state_dict(self.before.learned_state(), strict=False)
        self.model.eval()
        own = self.windows.subset(parts.learnt)
        entries = cropped(own, _ENTRIES_PER_WINDOW)
        if paper := self.options.method == "paper":
            entries = self.windows.subset(parts.context)
            own = self.windows.subset(parts.tuning) if len(parts.tuning) else own
        kept = self._some(entries, self.recorded, _MOST_ENTRIES)
        if not (tune and self.can_tune):
            tuning.remember(self.model, kept)
            return False
        population = self.others.train if self.others else None
        lesson = tuning.Lesson(self.signature, cropped(own), kept, population, self.options.seed)
        return (tuning.tune_in_context if paper else tuning.tune_for_vote)(self.model, lesson, budget_s)

    def attempt(self, parts: Split, budget_s: float, *, for_use: bool = False) -> dict[str, Any]:
        """Leaves in `model` the first candidate that passes the checks. Only then are the test windows scored."""
        deadline, hurried, refusals = time.monotonic() + budget_s, False, []
        rivals = [("the population model", self.before, self._for_checking(self.windows.subset(parts.held_back)))]
        rivals += self._earlier_run(parts) if for_use else []
        bars = [(name, windows, scored(model, windows)["macro_f1"]) for name, model, windows in rivals]
        recall = self._recall_of_unrecorded(self.before)
        for tuned in [True] * self.can_tune + [False] * (self.options.method == "vote"):
            hurried |= self.learn(parts, _TUNING_SHARE * (deadline - time.monotonic()), tuned)
            if not (refusal := self._refusal(bars, recall)):
                break
            refusals.append(f"{'The tuned model' if tuned else 'The vote without tuning'} {refusal}.")
        test = self.windows.subset(parts.test)
        before = scored(self.before, test)
        return {
            "adopted": not refusal,
            "tuned": tuned and not refusal,
            "refusals": refusals,
            "hurried": hurried,
            "windows": {name: len(own) for name, own in vars(parts).items()},
            "before": before,
            "after": before if refusal else self._per_class(test),
            "retrieval": [] if refusal else retrieval_table(self.before, before, self.model, test, deadline),
        }

    def write(self, folder: Path, run_id: str, parts: Split, outcome: dict[str, Any]) -> None:
        """A run like any other, which also holds the windows that compiling and scoring need."""
        train, held_back = (cropped(self.windows.subset(part)) for part in (parts.learnt, parts.held_back))
        validation = self._some(held_back, self.recorded, _CHECKED_WINDOWS)
        if self.others:
            train = packed(train, self._some(self.others.train, self.unrecorded, _CHECKED_WINDOWS))
            validation = packed(validation, self._some(self.others.validation, self.unrecorded, _CHECKED_WINDOWS))
        held_out = f"validation: held-back windows; test: the last {self.options.test_share:.0%} of each activity"
        test, recorded_hz = self.windows.subset(parts.test), self.wearer.population.record.get("recorded_hz")
        data = Prepared(self.signature, train, validation, test, run_id, held_out, recorded_hz)
        for part in PERSONAL_PARTS:
            save(folder / f"{part}.npz", getattr(data, part))
        save(folder / RECORDED_FILE, self.windows)
        facts = {"method": self.options.method, "k": self.options.k, "entries": len(self.model.knowledge.keys)}
        own = {"subject": self.wearer.subject, "test_share": self.options.test_share, "outcome": outcome}
        record = {"id": run_id, "parent": self.wearer.population.id, "device": "cpu", "hurried": outcome["hurried"]}
        record |= {"personal": facts | own, "model_facts": {"personal": facts}}
        write_run(folder, self.model, self.wearer.population.profile, data, record)

    def _earlier_run(self, parts: Split) -> list[tuple[str, Classifier, Windows]]:
        """The wearer's present model, with the held-back windows that it never learnt from."""
        if (run := self.wearer.earlier) is None:
            return []
        recorded, held_back = load(run.folder / RECORDED_FILE), self.windows.subset(parts.held_back)
        learnt = recorded.subset(split(recorded.labels, run.record["personal"]["test_share"]).learnt)
        unseen = held_back.subset(~np.isin(digests(held_back), digests(learnt)))
        if not len(unseen):
            return []
        return [(f"run {run.id}", load_model(run), self._for_checking(unseen))]

    def _for_checking(self, windows: Windows) -> Windows:
        return self._some(cropped(windows, per_window=2), self.recorded, _CHECKED_WINDOWS)

    def _refusal(self, bars: list[tuple[str, Windows, float]], recall_before: float) -> str:
        for name, windows, bar in bars:
            if (f1 := scored(self.model, windows)["macro_f1"]) < bar:
                return f"has an F1 of {f1:.3f} on held-back windows, where {name} has {bar:.3f}"
        if (recall := self._recall_of_unrecorded(self.model)) < recall_before - MOST_FORGOTTEN:
            return (
                f"recalls {recall:.3f} of the unrecorded activities, where the population model had {recall_before:.3f}"
            )
        return ""

    def _recall_of_unrecorded(self, model: Classifier) -> float:
        windows = self.others and self._some(self.others.validation, self.unrecorded, _CHECKED_WINDOWS)
        return scored(model, windows)["accuracy"] if windows else 1.0

    def _per_class(self, test: Windows) -> dict[str, Any]:
        scores = metrics.breakdown(test, predict(self.model, test), self.signature.labels)
        return {key: value for key, value in scores.items() if key not in ("per_subject", "confusion")}

    @staticmethod
    def _some(windows: Windows, labels: np.ndarray, most: int) -> Windows:
        return sample_by_label(windows, max(1, most // len(labels)), labels)


def scored(model: Classifier, windows: Windows) -> dict[str, float]:
    return metrics.summary(windows, predict(model, windows))
