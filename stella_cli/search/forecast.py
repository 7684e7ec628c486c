"""How long a trial will take: a rough count of its work, scaled by how long finished trials took here."""

import math
from collections import defaultdict
from pathlib import Path
from statistics import median

from stella_cli.config.profile import Profile
from stella_cli.config.recipe import INTERFERENCES, Stage
from stella_cli.search.space import is_aligned
from stella_cli.search.trials import Trials
from stella_cli.training.train import first_stage

TIMING_S = 1.2
# Seconds on two laptop cores, for the default tower and GPT-2.
_TOWER_WINDOW_S, _LLM_TOKEN_S, _TRACE_S, _LLM_TRACE_S, _SCHEME_S, _LLM_SCHEME_S = 2.2e-4, 1.5e-3, 4.0, 6.0, 0.5, 2.5
_SEQUENCE_WINDOW_S = 8e-4  # for HiT-HAR
_TOWER_WIDTH, _GPT2_BLOCKS, _GPT2_BYTES = 288, 12, 5.5e8
_OTHER_TOKENS = {"prefix": 0, "paper": 25}  # that run beside the sensor's


class Forecast:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._ratios: dict[str, dict[str, float]] = defaultdict(dict)

    @property
    def calibrated(self) -> bool:
        return any(self._ratios.values())

    def learn(self, profile: Profile, schemes: list[str]) -> None:
        key = self._trials.key(profile)
        if (trained := self._trials.find(profile)) and not trained.hurried:
            self._ratios[_kind("train", profile)][key] = trained.seconds / self._training(profile)
        if files := [trial for scheme in schemes if (trial := self._trials.find(profile, scheme))]:
            seconds = sum(trial.seconds for trial in files)
            self._ratios[_kind("compile", profile)][key] = seconds / _compiling(profile, len(files))

    def training_s(self, profile: Profile) -> float:
        """Of this stage alone; 0 once it is done."""
        if self._trials.find(profile):
            return 0
        spent = min(self.training_s(first_stage(profile)), profile.recipe.budget / 2) if is_aligned(profile) else 0
        return min(self._scaled("train", profile, self._training(profile)), profile.recipe.budget - spent)

    def compiling_s(self, profile: Profile, schemes: list[str]) -> float:
        missing = [scheme for scheme in set(schemes) if not self._trials.find(profile, scheme)]
        return self._scaled("compile", profile, _compiling(profile, len(missing))) if missing else 0

    def _scaled(self, step: str, profile: Profile, seconds: float) -> float:
        alike = list(self._ratios[_kind(step, profile)].values())
        others = [ratio for ratios in self._ratios.values() for ratio in ratios.values()]
        return seconds * median(alike or others or [1])

    def _training(self, profile: Profile) -> float:
        spec, data = profile.model, self._trials.data(profile)
        if spec.has_memory:
            sequence, sequences = profile.recipe.sequence, len(data.train) / 10 / profile.recipe.sequence.stride
            drawn = _drawn(sequence, sequence.batch_size or 64, sequences) * spec.context.windows
            if profile.recipe.two_stage:  # the encoder then only runs forward on the sequences
                drawn = drawn / 3 + _drawn(profile.recipe.encoder, 64, len(data.train) / 10)
            return 0.5 + _SEQUENCE_WINDOW_S * (drawn + len(data.validation) / 2)
        each_s = _TOWER_WINDOW_S * sum(spec.tower.widths) / _TOWER_WIDTH
        rows = spec.token_count + _OTHER_TOKENS[spec.layout] if spec.uses_llm else 1
        if spec.uses_llm:
            each_s += _LLM_TOKEN_S * _llm_size(profile) * rows
        stage = profile.recipe.align if spec.uses_llm else profile.recipe.tower
        batch = stage.batch_size or max(16, 64 / math.sqrt(rows))
        epoch = len(data.train) / 5  # training windows lie a tenth of their length apart, and an epoch's a half
        if not spec.uses_llm and profile.recipe.augmentation.interference is None:
            each_s *= len(INTERFERENCES)
        return 0.5 + each_s * (_drawn(stage, batch, epoch) + len(data.validation) / 2)


def _drawn(stage: Stage, batch: float, epoch: float) -> float:
    """How many examples a stage trains on."""
    return batch * min(stage.max_steps, max(stage.min_steps, stage.epochs * epoch / batch))


def _kind(step: str, profile: Profile) -> str:
    spec = profile.model
    return f"{step} {spec.backbone if spec.uses_llm else spec.family}"


def _compiling(profile: Profile, schemes: int) -> float:
    size = _llm_size(profile) if profile.model.uses_llm else 0
    return _TRACE_S + _LLM_TRACE_S * size + schemes * (_SCHEME_S + _LLM_SCHEME_S * size)


def _llm_size(profile: Profile) -> float:
    """In GPT-2s. A backbone that is named, not a folder, counts as one until a trial shows otherwise."""
    folder = Path(profile.model.backbone).expanduser()
    stored = sum(path.stat().st_size for path in folder.glob("*.safetensors")) if folder.is_dir() else 0
    return (stored or _GPT2_BYTES) / _GPT2_BYTES * min(1, (profile.model.llm_depth or _GPT2_BLOCKS) / _GPT2_BLOCKS)
