"""A target is a device: its runtime, what that can load, and the rates that an estimate starts from."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from stella_cli.config.quantities import Bytes, Watts
from stella_cli.config.strict import Strict, locate, read_with_parents

LOCAL = "local"
Scheme = Literal["fp32", "fp16", "int8", "int4", "int8-llm", "int4-llm"]


class Rates(Strict):
    """Peak rates with every core of `threads` in use. A multiply-add counts as two operations."""

    fp32_gflops: PositiveFloat
    fp16_gflops: PositiveFloat | None = None  # the fp32 rate when unset, as for int8
    int8_gops: PositiveFloat | None = None
    memory_gb_s: PositiveFloat
    attained: float = Field(default=0.6, gt=0, le=1)  # the share of these peaks that a model reaches
    node_us: PositiveFloat  # what one operator costs before it computes anything
    runtime_memory: Bytes = 60e6  # the process before it loads a model


class Published(Strict):
    """Someone else's timing of a dense transformer on this device. It calibrates estimates."""

    source: str
    latency_ms: PositiveFloat
    gflops: PositiveFloat
    weights: Bytes
    nodes: PositiveInt
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
    threads: PositiveInt | None = None


class Sensor(Strict):
    """Draws `base_mw + mw_per_hz * rate` when a channel's name contains one of `channels`."""

    channels: tuple[str, ...]
    base_mw: NonNegativeFloat = 0
    mw_per_hz: NonNegativeFloat = 0


class Power(Strict):
    idle: Watts | None = None
    busy: Watts | None = None  # while a prediction runs
    battery_wh: PositiveFloat | None = None
    sensors: dict[str, Sensor] = Field(default_factory=dict)


class Target(Strict):
    name: str
    description: str = ""
    is_local: bool = False  # this machine: measured without --host

    engine: Literal["onnxruntime", "tensorrt"] = "onnxruntime"
    provider: str = "CPUExecutionProvider"  # for the onnxruntime engine
    provider_options: dict[str, str] = Field(default_factory=dict)
    threads: PositiveInt | None = None  # the best count for the CPU; up to four cores when unset
    python: str = "python3"  # the device's interpreter, for ssh://
    memory: Bytes | None = None

    max_opset: PositiveInt = 21
    max_ir_version: PositiveInt = 10
    static_shapes: bool = False  # the batch must be fixed at 1
    domains: tuple[str, ...] = ("", "com.microsoft")  # "" is standard ONNX
    unsupported_ops: tuple[str, ...] = ()
    conv_2d_only: bool = False
    schemes: tuple[Scheme, ...] = Field(("int4-llm", "int8-llm", "int8", "int4", "fp32"), min_length=1)  # best first
    int8_format: Literal["dynamic", "qdq"] = "dynamic"  # qdq: static scales in Q/DQ pairs, zero point 0
    fast_fp16: bool = False

    rates: Rates | None = None
    published: tuple[Published, ...] = ()
    power: Power = Power()

    @property
    def on_cpu(self) -> bool:
        return self.engine == "onnxruntime" and self.provider in ("CPUExecutionProvider", "XnnpackExecutionProvider")

    def loads(self, op_type: str, domain: str = "") -> bool:
        return domain.removeprefix("ai.onnx") in self.domains and op_type not in self.unsupported_ops


def load_target(name_or_path: str | None = None) -> Target:
    path = locate("targets", name_or_path or LOCAL)
    return Target.checked(read_with_parents("targets", path) | {"name": path.stem}, f"the target {path}")
