"""The operating space: knobs, the values to try, and the points that they span."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from stella_cli.compiling.loadable import nearest_schemes, require_scheme
from stella_cli.compiling.schemes import Request, default_scheme, usable_schemes
from stella_cli.config.model import HEADS, ModelSpec, TowerSpec
from stella_cli.config.profile import Profile
from stella_cli.config.target import Target
from stella_cli.data.prepare import Signature
from stella_cli.runtime import channels as names
from stella_cli.runtime.engines import default_threads
from stella_cli.runtime.errors import InputError
from stella_cli.training.train import first_stage
from stella_cli.workspace import key_of

Knobs = Mapping[str, Sequence[Any]]

FAMILIES: tuple[str, ...] = get_args(ModelSpec.model_fields["family"].annotation)
LINEAR, ALL_CHANNELS = "linear", "all"
TOWER_WIDTHS = {"small": 0.5, "base": 1, "large": 2}  # times the profile's
SENSOR_KNOBS = ("window", "rate", "hold", "channels", "tower")
LLM_KNOBS = ("backbone", "llm_depth", "layout", "tokens")
MOST_POINTS = 5000
_FEWEST_SAMPLES, _LOWEST_RATE_HZ = 25, 20  # of what a search proposes by itself


@dataclass(frozen=True, eq=False)
class Point:
    profile: Profile
    knobs: dict[str, Any]  # every knob's value; None where it does not apply
    spare: bool = False  # a search builds it only if no other scheme of its model keeps the accuracy

    @property
    def scheme(self) -> str:
        return self.knobs["scheme"]

    @property
    def stride_s(self) -> float:
        return self.profile.window.stride

    @cached_property
    def key(self) -> str:
        return key_of(self.knobs)

    @cached_property
    def model(self) -> str:
        """Names the trained model that it runs."""
        return key_of([self.knobs[name] for name in ("model", *SENSOR_KNOBS, *LLM_KNOBS)])

    @cached_property
    def opening(self) -> Profile:
        """What is trained first, and may be shared with other points."""
        return first_stage(self.profile) if is_aligned(self.profile) else self.profile

    @cached_property
    def side(self) -> str:
        """Names that opening."""
        return key_of(self.opening.model.family, *(self.knobs[name] for name in SENSOR_KNOBS), self._own_llm())

    def _own_llm(self) -> list[Any]:
        return [self.knobs[name] for name in LLM_KNOBS] if self.opening.model.uses_llm else []


def is_aligned(profile: Profile) -> bool:
    return profile.model.uses_llm and profile.recipe.two_stage


def points(base: Profile, signature: Signature, target: Target, knobs: Knobs, *, search: bool = False) -> list[Point]:
    """Every combination of the knobs' values; a knob that is not given keeps the profile's.

    A `search` tries several schemes and thread counts where none are named.
    """
    spec = base.model
    own = {
        **{"model": spec.family, "window": signature.window_samples / signature.rate_hz, "rate": signature.rate_hz},
        **{"hold": "duration", "channels": ALL_CHANNELS, "tower": "base", "backbone": spec.backbone},
        **{"llm_depth": spec.llm_depth, "layout": spec.layout, "tokens": spec.tokens},
    }
    values = {name: list(dict.fromkeys(knobs.get(name) or [value])) for name, value in own.items()}
    count = math.prod(len(given) for given in (values | dict(knobs)).values() if given)
    if count > MOST_POINTS:
        raise InputError(f"These values make {count:,} points; the limit is {MOST_POINTS:,}.", "List fewer values.")
    found: dict[str, Point] = {}
    for combination in itertools.product(*values.values()):
        profile, settled = _model(base, signature, dict(zip(values, combination, strict=True)))
        schemes = _schemes(knobs.get("scheme"), target, profile.model.uses_llm, search)
        for scheme, (provider, threads) in itertools.product(schemes, _engines(knobs, target, search)):
            spare = scheme == "fp32" and profile.model.uses_llm and len(schemes) > 1 and not knobs.get("scheme")
            point = Point(profile, settled | {"scheme": scheme, "provider": provider, "threads": threads}, spare)
            found.setdefault(point.key, point)
    return list(found.values())


def around(base: Profile, signature: Signature, longest_s: float | None) -> dict[str, list[Any]]:
    """What a search tries unless told otherwise. The profile's own value comes first."""
    rate, samples = signature.rate_hz, signature.window_samples
    windows = [round(samples * factor) / rate for factor in (1, 1.5, 0.5) if samples * factor >= _FEWEST_SAMPLES]
    windows = windows or [samples / rate]
    if longest_s and min(windows) > longest_s:
        windows.append(window_within(longest_s, rate))
    sensors = {names.meaning(name).sensor for name in signature.channels}
    tokens = base.model.token_count
    return {
        "window": windows,
        "rate": [rate, rate / 2] if rate / 2 >= _LOWEST_RATE_HZ and samples / 2 >= _FEWEST_SAMPLES else [rate],
        "channels": [ALL_CHANNELS, "acc"] if "acc" in sensors and len(sensors) > 1 else [ALL_CHANNELS],
        "tokens": [tokens, 4 if tokens < 4 else tokens // 4],
    }


def window_within(seconds: float, rate_hz: float) -> float:
    """The longest that holds a whole number of samples, and at least one."""
    return max(1, math.floor(seconds * rate_hz + 1e-6)) / rate_hz


def on_engine(target: Target, provider: str) -> Target:
    """`provider` may be spelt as users type it."""
    if provider == _own_provider(target) or (provider := _provider(provider)) == _own_provider(target):
        return target
    return target.model_copy(update={"engine": "onnxruntime", "provider": provider, "provider_options": {}})


def _model(base: Profile, signature: Signature, knobs: dict[str, Any]) -> tuple[Profile, dict[str, Any]]:
    if knobs["hold"] not in ("duration", "samples"):
        raise InputError(f"A lower rate cannot hold {knobs['hold']!r}.", "Give --hold duration, samples or both.")
    window = knobs["window"] * (signature.rate_hz / knobs["rate"] if knobs["hold"] == "samples" else 1)
    profile = base.changed(
        {
            "window": {"length": window, "shrink": False},
            "window.rate": None if knobs["rate"] == signature.rate_hz else knobs["rate"],
            "data.channels": _channels(knobs["channels"], signature.channels),
            "model.family": knobs["model"],
            "model.tower.widths": _widths(knobs["tower"], base.model.tower),
            **{f"model.{name}": knobs[name] for name in LLM_KNOBS},
        }
    )
    if profile.model.has_memory:  # it predicts once a window
        window = max(1, round(window * knobs["rate"])) / knobs["rate"]
        profile = profile.changed({"window.stride": window})
        knobs = knobs | {"tower": None}  # it has an encoder of its own
    llm = {"tokens": profile.model.token_count} if profile.model.uses_llm else dict.fromkeys(LLM_KNOBS)
    return first_stage(profile) if knobs["model"] == LINEAR else profile, knobs | llm | {"window": window}


def _channels(choice: str, channels: Sequence[str]) -> list[str] | None:
    """`choice` joins sensors, places or channels with +, as in acc+gyro_z."""
    if choice.lower() == ALL_CHANNELS:
        return None
    chosen: set[int] = set()
    meanings = [names.meaning(name) for name in channels]
    for part in choice.split("+"):
        exact, wanted = names.find(part, channels), names.meaning(part)
        alike = [
            index
            for index, meaning in enumerate(meanings)
            if any(wanted) and all(word in ("", own) for word, own in zip(wanted, meaning, strict=True))
        ]
        if exact is None and not alike:
            raise InputError(
                f"No channel matches {part!r}. The channels are {names.listed(channels, 40)}.",
                "Write --channels like all,acc,acc+gyro_z.",
            )
        chosen.update(alike if exact is None else [exact])
    return [channels[index] for index in sorted(chosen)]


def _widths(size: str, tower: TowerSpec) -> list[int]:
    if size not in TOWER_WIDTHS:
        raise InputError(f"There is no tower size {size!r}.", f"Choose from {', '.join(TOWER_WIDTHS)}.")
    return [HEADS * math.ceil(width * TOWER_WIDTHS[size] / HEADS) for width in tower.widths]


def _schemes(given: Sequence[str] | None, target: Target, uses_llm: bool, search: bool) -> list[str]:
    if given:
        given = [each for name in given for each in (usable_schemes(target, uses_llm) if name == "all" else [name])]
        schemes = [Request(scheme if uses_llm else scheme.removesuffix("-llm")).scheme for scheme in given]
        for scheme in schemes:
            require_scheme(scheme, target, uses_llm)
        return schemes
    usable = nearest_schemes(default_scheme(target, uses_llm), target, uses_llm)
    if not search:
        return usable[:1]
    first_of_each_width: dict[str, str] = {}
    for scheme in usable:
        first_of_each_width.setdefault(scheme.removesuffix("-llm"), scheme)
    return list(first_of_each_width.values())


def _engines(knobs: Knobs, target: Target, search: bool) -> list[tuple[str, int | None]]:
    most = target.threads or default_threads()
    counts = knobs.get("threads") or (sorted({1, most}) if search else [most])
    providers = [_provider(name) for name in knobs.get("provider") or [_own_provider(target)]]
    return [(name, threads) for name in providers for threads in (counts if on_engine(target, name).on_cpu else [None])]


def _own_provider(target: Target) -> str:
    return "TensorRT" if target.engine == "tensorrt" else target.provider


def _provider(name: str) -> str:
    """ONNX Runtime's name for a provider, from that name or its first word in any case."""
    if name == "TensorRT":
        return name
    import onnxruntime

    known = {full.lower().removesuffix("executionprovider"): full for full in onnxruntime.get_all_providers()}
    if (short := name.lower().removesuffix("executionprovider")) not in known:
        raise InputError(f"There is no execution provider {name!r}.", f"Choose from {', '.join(known)}.")
    return known[short]
