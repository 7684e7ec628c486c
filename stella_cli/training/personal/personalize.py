"""From a population run and one wearer's recordings to a personal run. Loads torch only when there is work for it."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stella_cli import progress
from stella_cli.artifacts import RUNS
from stella_cli.config.data import DataSpec
from stella_cli.runtime.errors import ConstraintError, InputError
from stella_cli.training.metrics import confusion_matrix, headline
from stella_cli.training.personal.options import Options
from stella_cli.training.personal.wearer import Wearer, find_wearer
from stella_cli.training.personal.windows import cropped, digests, split
from stella_cli.training.runs import Run
from stella_cli.workspace import Workspace, key_of

if TYPE_CHECKING:
    from stella_cli.training.personal.session import Session

CURVE_SHARES = (0.125, 0.25, 0.5)  # of the context and tuning windows
BASELINES = ("KNN", "MLP", "XGBoost", "CNN-1D", "Transformer")
_FIRST_SHARE = 0.5  # of the budget, at most, for the model that is kept
_LEAST_SHARE = 0.1  # a comparison is begun only while this much of the budget is left


def personalize(
    workspace: Workspace,
    reference: str | None,
    data: DataSpec,
    subject: str | None = None,
    options: Options | None = None,
    compare: bool = True,
) -> dict[str, Any]:
    """The run that is kept is that of the split by time, so its test windows are ones that it never saw."""
    options = options or Options()
    deadline = time.monotonic() + options.budget
    work = _Work(workspace, find_wearer(workspace, reference, data, subject), options, deadline)
    wearer, names = work.wearer, work.wearer.population.signature.labels
    with workspace.machine():
        outcome, run = work.kept()
        result = {
            "run": run.id,
            "population_run": wearer.population.id,
            "subject": wearer.subject,
            **options.model_dump(exclude={"budget"}),
            "unrecorded": [name for number, name in enumerate(names) if number not in wearer.windows.labels],
            **outcome,
            "random_split": work.remembered("random split", work.random_split),
        }
        return result | work.comparisons(outcome) if compare else result


def require_adopted(result: dict[str, Any]) -> None:
    if not result["adopted"]:
        raise ConstraintError(
            f"Nothing was adopted, so run {result['run']} stays in use. {' '.join(result['refusals'])}",
            "Check the labels, or record more and personalize again.",
        )


@contextmanager
def _one_task(title: str) -> Iterator[None]:
    """One line or bar in place of those of its many small steps. Warnings still show."""
    level = progress.log.level
    with progress.task(title):
        progress.log.setLevel(logging.WARNING)
        try:
            yield
        finally:
            progress.log.setLevel(level)


class _NotAdopted(Exception):
    """Carries the outcome of an attempt that must leave no run."""


class _Work:
    def __init__(self, workspace: Workspace, wearer: Wearer, options: Options, deadline: float) -> None:
        self.workspace, self.wearer, self.options, self.deadline = workspace, wearer, options, deadline
        windows, population = wearer.windows, wearer.population
        if options.method == "paper" and not population.profile.model.uses_llm:
            raise InputError(f"Run {population.id} has no LLM to show examples to.", "Leave out --method paper.")
        self.by_time = split(windows.labels, options.test_share)
        if not (len(self.by_time.held_back) and len(self.by_time.test)):
            seconds = windows.length / population.signature.rate_hz
            raise InputError(
                f"There are too few windows of {seconds:g} s to tune, check and test on: "
                f"{np.bincount(windows.labels).max()} of any one activity at most.",
                "Record each activity for longer, or use `stella enrol`, which needs a single window.",
            )
        content = [digests(windows), windows.labels.tolist(), wearer.subject]
        self.key = key_of(population.id, population.record["weights_sha256"], content, options.model_dump())

    @functools.cached_property
    def session(self) -> "Session":
        from stella_cli.training.personal.session import Session

        return Session(self.workspace, self.wearer, self.options)

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()

    def remembered(self, part: str, compute: Callable[[], Any]) -> Any:
        """Scores alone are kept this way, and nothing of the wearer's recordings."""
        return self.workspace.remembered("cache/scores", key_of(self.key, part), compute)

    def kept(self) -> tuple[dict[str, Any], Run]:
        """The outcome on the split by time, and the run to use, which becomes the newest."""

        def build(draft: Path) -> None:
            session = self.session
            with _one_task("Personalizing on the split by time"):
                outcome = session.attempt(self.by_time, _FIRST_SHARE * self.left_s, for_use=True)
                if not outcome["adopted"]:
                    raise _NotAdopted(outcome)
                session.write(draft, self.key, self.by_time, outcome)

        try:
            run = self.workspace.opened(RUNS, self.key, build, Run.verified, private=True)
        except _NotAdopted as refused:
            return refused.args[0], self.wearer.earlier or self.wearer.population
        run.folder.touch()
        return run.record["personal"]["outcome"], run

    def random_split(self) -> dict[str, Any]:
        parts, session = split(self.wearer.windows.labels, self.options.test_share, self.options.seed), self.session
        with _one_task("Personalizing on a random draw, as in the paper"):
            return session.attempt(parts, max(0.9 * self.left_s, _LEAST_SHARE * self.options.budget))

    def comparisons(self, outcome: dict[str, Any]) -> dict[str, Any]:
        """On the split by time. What the budget leaves no room for is named, and is done when it is asked again."""
        skipped = []

        def affordable(name: str, compute: Callable[[], Any]) -> Any:
            def checked() -> Any:
                if self.left_s < _LEAST_SHARE * self.options.budget:
                    raise TimeoutError("out of time")
                with _one_task(f"Comparing: {name}"):
                    return compute()

            try:
                return self.remembered(name, checked)
            except (TimeoutError, ModuleNotFoundError) as error:
                skipped.append(f"{name} ({error if isinstance(error, TimeoutError) else 'needs the baselines extra'})")
                return None

        baselines = {name: affordable(name, functools.partial(self._baseline, name)) for name in BASELINES}
        points = [affordable(f"{s:.1%} of the tuning data", functools.partial(self._point, s)) for s in CURVE_SHARES]
        ends = [self._place(0, outcome["before"]), self._place(len(self.by_time.learnt), outcome["after"])]
        curve = {point["windows"]: point for point in (ends[0], *filter(None, points), ends[1])}
        return {
            "baselines": {name: scores for name, scores in baselines.items() if scores},
            "learning_curve": list(curve.values()),
            "skipped": skipped,
        }

    def _place(self, count: int, scores: dict[str, Any]) -> dict[str, Any]:
        windows = self.wearer.windows
        seconds = count * windows.length / self.wearer.population.signature.rate_hz
        return {"windows": count, "seconds": seconds, "share": count / len(windows), "macro_f1": scores["macro_f1"]}

    def _point(self, share: float) -> dict[str, Any]:
        from stella_cli.training.personal.session import scored

        windows = self.wearer.windows
        parts = split(windows.labels, self.options.test_share, share=share)
        if self.session.learn(parts, 0.7 * self.left_s):
            raise TimeoutError("out of time")
        return self._place(len(parts.learnt), scored(self.session.model, windows.subset(parts.test)))

    def _baseline(self, name: str) -> dict[str, float]:
        """Given every label that is not for testing, the held-back ones too."""
        from stella_cli.training.personal import baselines

        windows, signature = self.wearer.windows, self.wearer.population.signature
        train = cropped(windows.subset(np.union1d(self.by_time.learnt, self.by_time.held_back)))
        test = windows.subset(self.by_time.test)
        predicted = baselines.BY_NAME[name](train, test, signature, self.options.seed)
        return headline(confusion_matrix(test.labels, predicted, len(signature.labels)))
