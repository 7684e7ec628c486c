"""What a file costs on the target, measured or estimated once and remembered for every stride and limit."""

from dataclasses import replace
from typing import Any

from stella_cli.config.target import Target
from stella_cli.profiling.energy import energy
from stella_cli.profiling.measure import MEASUREMENTS, RECORD_FILE, this_machine
from stella_cli.profiling.plan import Plan
from stella_cli.profiling.profile import REAL_TIME_DUTY, is_measured, profile_model
from stella_cli.runtime.bundle import Bundle
from stella_cli.search.space import Point, on_engine
from stella_cli.workspace import Workspace, key_of, read_json

Cost = dict[str, Any]  # the document of `stella profile`, and the figures that limits bound
_COSTS = "cache/costs"


class Costs:
    def __init__(self, workspace: Workspace, target: Target, plan: Plan, meter: bool = False) -> None:
        """`meter` reads the device's power sensors, which takes longer than a quick timing."""
        self.workspace, self.target = workspace, target
        self.measured = is_measured(target, plan)
        self._full = plan
        self._quick = replace(self._full, quick=not meter, paced_runs=0)
        device = [plan.host, plan.python] if plan.host else this_machine()
        self._conditions = key_of(target.model_dump(), device if self.measured else self._evidence(), meter)
        if plan.allow_fallback:  # such a timing must not answer a search that forbids it
            self._conditions += "+cpu"

    def known(self, bundle: str, point: Point, paced: bool = False) -> Cost | None:
        """`bundle` is a path from the workspace's root."""
        noted = self.workspace.recall(_COSTS, self._key(bundle, point, paced))
        return self._at_stride(noted, point) if noted else None

    def take(self, model: Bundle, point: Point, paced: bool = False) -> Cost:
        bundle = model.folder.relative_to(self.workspace.root).as_posix()
        if cost := self.known(bundle, point, paced):
            return cost
        target = on_engine(self.target, point.knobs["provider"])
        plan = self._full if paced else self._quick
        plan = replace(plan, threads=point.knobs["threads"], stride_s=point.stride_s)
        result = profile_model(self.workspace, model, target, plan)
        sensed = result.get("power") if result.get("power", {}).get("source") == "measured" else None
        draw = energy(sensed, target, model.manifest, 0, point.stride_s, battery_wh=1)
        if "power" in draw:  # what the board and its sensors draw between predictions
            result["standing_w"] = 1 / draw["battery"]["hours"] if "battery" in draw else draw["power"]["idle_w"]
        result.pop("battery", None)
        self.workspace.note(_COSTS, self._key(bundle, point, paced), result)
        return self._at_stride(result, point)

    def forget(self, bundle: str, point: Point) -> None:
        for paced in (False, True):
            (self.workspace.root / _COSTS / f"{self._key(bundle, point, paced)}.json").unlink(missing_ok=True)

    def _key(self, bundle: str, point: Point, paced: bool) -> str:
        engine = [point.knobs["provider"], point.knobs["threads"]]
        return key_of(self._conditions, bundle, engine, paced and point.stride_s)

    @staticmethod
    def _at_stride(result: Cost, point: Point) -> Cost:
        worst_s = result["worst_duty_cycle"] * result["stride_s"]
        duty, power_w = worst_s / point.stride_s, None
        if power := result.get("power"):
            power_w = result["standing_w"] + max(0, power["busy_w"] - power["idle_w"]) * min(1, duty)
        return result | {
            "stride_s": point.stride_s,
            "duty_cycle": result["latency_ms"]["p50"] / 1e3 / point.stride_s,
            "worst_duty_cycle": duty,
            "worst_latency_s": worst_s,
            "real_time": duty < REAL_TIME_DUTY,
            "power_w": power_w,
        }

    def _evidence(self) -> list[str]:
        """An estimate is made again once the device has been measured."""
        targets = self.workspace.readable(MEASUREMENTS, lambda own: (own.name, read_json(own / RECORD_FILE)["target"]))
        return sorted(name for name, target in targets if target == self.target.name)
