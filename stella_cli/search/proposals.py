"""Optuna picks what to try next, among options that are known beforehand."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

_RANDOM_TRIALS = 4


class Proposals:
    """Seeded, so an interrupted search retraces its steps through the stored trials and goes on where it stopped."""

    def __init__(self, options: dict[str, dict[str, Any]], seed: int, first: list[str]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._options, self._first = options, first
        self._asked: set[str] = set()
        self._knobs: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(list(dict.fromkeys(option[name] for option in options.values())))
            for name in next(iter(options.values()), {})
        }

    def ask(self, among: list[str]) -> str | None:
        """An option that was not asked for before: a `first` one, else the nearest to the sampler's suggestion."""
        left = [key for key in among if key not in self._asked]
        if not left:
            return None
        key = next((key for key in self._first if key in left), None)
        if key is None:
            trial = self._study.ask(self._knobs)
            self._study.tell(trial, state=TrialState.FAIL)  # the option that is really tried is told in its place
            key = min(left, key=lambda key: sum(trial.params[n] != value for n, value in self._options[key].items()))
        self._asked.add(key)
        return key

    def tell(self, key: str, value: float) -> None:
        trial = optuna.trial.create_trial(params=self._options[key], distributions=self._knobs, value=value)
        self._study.add_trial(trial)
