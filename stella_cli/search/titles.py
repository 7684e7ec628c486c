"""Naming points by the knobs that differ between them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stella_cli.search.space import SENSOR_KNOBS, Point


def knob_text(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name in ("window", "rate"):
        return f"{value:.4g} {'s' if name == 'window' else 'Hz'}"
    if name in ("threads", "tokens", "llm_depth"):
        return f"{value} {'block' if name == 'llm_depth' else name[:-1]}{'s' * (value > 1)}"
    if name == "backbone":
        return Path(value).name
    wording = {"hold": "same {}", "tower": "{} tower", "channels": "{} channels"}.get(name, "{}")
    return wording.format(str(value).removesuffix("ExecutionProvider"))


class Titles:
    def __init__(self, points: Sequence[Point]) -> None:
        with_llm = [point for point in points if point.profile.model.uses_llm]
        self.varied = [
            name
            for name in points[0].knobs
            if len({p.knobs[name] for p in (with_llm if name == "llm_depth" else points)} - {None})
            + (name == "llm_depth" and any(p.knobs[name] is None for p in with_llm))
            > 1
        ]

    def _words(self, point: Point, names: Sequence[str]) -> list[str]:
        return [text for name in names if name in self.varied and (text := knob_text(name, point.knobs[name]))]

    def sensing(self, point: Point) -> str:
        return ", ".join(self._words(point, SENSOR_KNOBS))

    def model(self, point: Point) -> str:
        return ", ".join([point.profile.model.title, *self._words(point, ("backbone", "llm_depth", *SENSOR_KNOBS))])

    def point(self, point: Point) -> str:
        return ", ".join([self.model(point), point.scheme, *self._words(point, ("provider", "threads"))])
