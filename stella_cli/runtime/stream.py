"""Live recognition: push samples in, get predictions out.

    stream = Stream("my-bundle", channels=["ax", "ay", "az"], units={"acc": "g"})
    for time, sample in sensor:
        for prediction in stream.push(sample, time):
            print(prediction.label, prediction.confidence)

Predictions do not depend on how the samples are divided among pushes, so a whole file is just one large push.
"""

from __future__ import annotations

import logging
import math
import operator
from pathlib import Path
from typing import Any, Iterator, Sequence, TypeVar

import numpy as np

from .bundle import Bundle, Manifest
from .channels import match, name_and_unit
from .columns import with_units
from .decisions import Decider, Prediction, Rules
from .engines import Engine, open_engine
from .errors import InputError
from .knowledge import Knowledge
from .neighbours import Neighbours
from .scale import ScaleCheck
from .scorer import Scorer
from .windower import Window, Windower

_Self = TypeVar("_Self", bound="Stream")
_CHUNK_ROWS = 8192
_WILD = 1e12  # no sensor gives a value, and no clock a second, this large; squares of more would overflow
_FEW_ROWS = 32  # a push of no more is cheaper taken a sample at a time


def _plain(values: Any) -> Any:
    return values.tolist() if isinstance(values, np.ndarray) else values


def _tamed(values: np.ndarray) -> np.ndarray:
    """With what cannot be a reading marked as missing."""
    return values if np.abs(values).max(initial=0) < _WILD else np.where(np.abs(values) < _WILD, values, np.nan)


def _one_each(times: Any, samples: Any) -> bool:
    return hasattr(times, "__len__") and len(times) == len(samples) and not hasattr(times[0], "__len__")


def _checked_stride(manifest: Manifest, stride_s: float | None) -> float:
    if manifest.model.get("state_shape"):
        if stride_s is not None and not abs(stride_s - manifest.window_s) * manifest.rate_hz < 0.5:
            raise InputError(
                f"This model remembers back-to-back windows, so its stride can only be {manifest.window_s:g} s.",
                "Leave out --stride, or train it with another --window.",
            )
        return manifest.window_s
    stride_s = manifest.stride_s if stride_s is None else stride_s
    if not 1 <= stride_s * manifest.rate_hz * 1.001 < 1e12:
        raise InputError(
            f"A stride of {stride_s:g} s does not fit samples that come every {1 / manifest.rate_hz:g} s.",
            "Give a --stride of at least one sample.",
        )
    return stride_s


class Stream:
    def __init__(
        self,
        bundle: Bundle | str | Path,
        *,
        channels: Sequence[str] | None = None,
        units: dict[str, str] | None = None,
        rate_hz: float | None = None,
        stride_s: float | None = None,
        rules: Rules | None = None,
        knowledge: str | Path | None = None,
        check_scale: bool = True,
        threads: int | None = None,
        engine: Engine | None = None,
    ) -> None:
        """`channels` name a sample's values (by default the model's), and `units` go by channel or sensor.

        `rate_hz` is that of samples pushed without times (by default the model's). `knowledge` is the folder of
        enrolments (by default in the bundle).
        """
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        self.manifest = manifest = self.bundle.manifest
        self.stride_s = _checked_stride(manifest, stride_s)
        self.rules = rules = rules or Rules()
        if rules.reject_unfamiliar and not manifest.familiar:
            raise InputError(
                "This bundle does not record where its training data lies, so nothing can be called unfamiliar.",
                "Use --min-confidence, or a bundle from `stella quantize`.",
            )
        if manifest.model.get("random_weights"):
            logging.getLogger("stella").warning("This bundle is for timing only: its weights and labels are random.")
        self._check_scale = check_scale
        self._windower = Windower(manifest.rate_hz, manifest.window_samples, self.stride_s)
        self._values: list[float] = []  # samples wait here, end to end, until a window may be due: it is far cheaper
        self._times: list[float] = []
        self._latest = self._due = -math.inf
        self._untimed = 0
        named = [name_and_unit(name) for name in (manifest.channels if channels is None else channels)]
        names = [name for name, _ in named]
        self.expect(names, with_units(names, [unit for _, unit in named], units or {}), rate_hz)
        self.engine = engine or open_engine(self.bundle.model_path, threads=threads)
        self._scorer = Scorer(self.bundle, self.engine)
        self._decider = Decider(rules, self.stride_s, manifest.familiar.get("least_similarity", -1.0))
        self.knowledge = Knowledge(self.bundle, knowledge)
        self._neighbours, self._knowledge_version = Neighbours(manifest, []), 0

    @property
    def labels(self) -> list[str]:
        """The model's, and then any new activities that have been enrolled."""
        return self._current_neighbours().labels

    def expect(
        self, channels: Sequence[str], units: Sequence[str], rate_hz: float | None = None, origin: str = "the stream"
    ) -> None:
        """Describe the samples to come, before the first push or after `finish`."""
        manifest = self.manifest
        if rate_hz is not None and not 0 < rate_hz < math.inf:
            raise InputError(f"{rate_hz} is not a sampling rate.", "Give a positive number of samples a second.")
        self._mapping = match(manifest.channels, manifest.units, channels, units, origin)
        self._scale = ScaleCheck(
            manifest.channels, manifest.units, manifest.channel_mean, manifest.channel_std, self._mapping.stated
        )
        self._width, self._rate_hz, self._origin = len(channels), rate_hz or manifest.rate_hz, origin

    def push(self, samples: Any, times: Any = None) -> list[Prediction]:
        """One sample and its time in seconds, or [rows, channels] and their times. Returns the windows completed."""
        if not len(samples):
            return []
        if type(samples[0]) is float:
            return self._push_one(samples, times)
        if not hasattr(samples[0], "__len__"):
            return self._push_one(_plain(samples), times)
        if len(samples) > _FEW_ROWS or (times is not None and not _one_each(times, samples)):
            return self._drain() + self._push_block(samples, times)
        times = [None] * len(samples) if times is None else _plain(times)
        if isinstance(samples, np.ndarray) and samples.shape[1:] == (self._width,) and self._can_wait(times):
            self._values += samples.ravel().tolist()
            self._times += times
            self._latest = times[-1]
            return []
        predictions = []
        for row, time in zip(_plain(samples), times):
            predictions += self._push_one(row, time)
        return predictions

    def finish(self) -> list[Prediction]:
        """End the recording. Later samples begin another, and no window spans the two."""
        predictions = self._drain() + self._predict(self._windower.finish())
        self._due = -math.inf
        if self._check_scale:
            self._scale.judge(self._origin)
        return predictions

    def restart_clock(self) -> None:
        """After `finish`: count `start_s` from the next sample."""
        self._windower = Windower(self.manifest.rate_hz, self.manifest.window_samples, self.stride_s)

    def close(self) -> None:
        self.engine.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wrong_shape(self) -> InputError:
        return InputError(
            f"Each sample must have {self._width} values, and one time if times are given.",
            "Push [rows, channels], and name the channels when opening the stream.",
        )

    def _can_wait(self, times: Any) -> bool:
        """Whether these times go forward, and complete no window."""
        room = times[0] is not None and len(self._times) < _CHUNK_ROWS
        return room and all(map(operator.lt, (self._latest, *times), (*times, self._due)))

    def _push_one(self, sample: Any, time: float | None) -> list[Prediction]:
        if len(sample) != self._width:
            raise self._wrong_shape()
        if time is None:
            self._windower.source_hz = self._rate_hz
            time = self._untimed / self._rate_hz
            self._untimed += 1
        self._values.extend(sample)
        self._times.append(time)
        waiting = self._latest < time < self._due and len(self._times) < _CHUNK_ROWS
        self._latest = time
        return [] if waiting else self._drain()

    def _drain(self) -> list[Prediction]:
        values, times, self._values, self._times = self._values, self._times, [], []
        try:
            rows = np.fromiter(values, np.float64, len(values)).reshape(-1, self._width)
        except (TypeError, ValueError) as error:
            raise self._wrong_shape() from error
        return self._push_block(rows, times) if times else []

    def _push_block(self, samples: Any, times: Any) -> list[Prediction]:
        try:
            values = samples if getattr(samples, "dtype", None) == np.float32 else np.asarray(samples, np.float64)
            if times is None:
                self._windower.source_hz = self._rate_hz
                times = np.arange(self._untimed, self._untimed + len(values)) / self._rate_hz
                self._untimed += len(values)
            times = np.asarray(times, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise self._wrong_shape() from error
        if values.shape[1:] != (self._width,) or times.shape != values.shape[:1]:
            raise self._wrong_shape()
        predictions = []
        for first in range(0, len(values), _CHUNK_ROWS):
            chunk = slice(first, first + _CHUNK_ROWS)
            mapped = self._mapping.apply(_tamed(values[chunk]).astype(np.float32, copy=False))
            predictions += self._predict(self._windower.push(_tamed(times[chunk]), mapped))
        self._latest, self._due = float(times[-1]), self._windower.due
        return predictions

    def _predict(self, windows: Iterator[Window]) -> list[Prediction]:
        predictions: list[Prediction] = []
        batch = []
        for window in windows:
            batch.append(window)
            if len(batch) == self._scorer.batch:
                predictions += self._run(batch)
                batch = []
        return predictions + self._run(batch) if batch else predictions

    def _current_neighbours(self) -> Neighbours:
        """An enrolment takes effect at the next window, even if another process made it."""
        if (version := self.knowledge.version()) != self._knowledge_version:
            self._knowledge_version = version
            self._neighbours = Neighbours(self.manifest, self.knowledge.read(self._scorer.embed))
            self._decider.forget()
        return self._neighbours

    def _checked(self, batch: list[Window]) -> np.ndarray:
        windows = np.empty((len(batch), *batch[0].samples.shape), dtype=np.float32)
        for row, window in enumerate(batch):
            windows[row] = window.samples
        if self._check_scale:
            self._scale.add(windows, self._origin)
        return windows

    def _run(self, batch: list[Window]) -> list[Prediction]:
        outputs = self._scorer.run(self._checked(batch), [window.first for window in batch])
        scores, embeddings, scenarios = outputs["scores"], outputs.get("embedding"), outputs.get("scenario_scores")
        if not np.isfinite(scores).all():
            raise InputError(
                f"The model's scores overflow for {self._origin}, from {batch[0].start_s:.1f} s on.",
                "Check the size of the samples there, or use a bundle of a wider scheme.",
            )
        probabilities = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        neighbours, names = self._current_neighbours(), self.manifest.model.get("scenarios")
        searching = neighbours.entries or self.rules.reject_unfamiliar
        predictions = []
        for row, (start_s, _, first) in enumerate(batch):
            odds, similarity, embedding = probabilities[row], 1.0, None if embeddings is None else embeddings[row]
            if searching and embedding is not None:
                odds, similarity = neighbours.consult(odds, embedding)
            if first:
                self._decider.forget()
            decision = self._decider.decide(neighbours.labels, odds, similarity)
            scenario = names[scenarios[row, : len(names)].argmax()] if names and scenarios is not None else None
            end_s = start_s + self.manifest.window_s
            predictions.append(Prediction(start_s, end_s, *decision, embedding, first, scenario))
        return predictions
