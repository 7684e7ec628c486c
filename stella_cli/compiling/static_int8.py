"""A Linear layer as a MatMul between Q/DQ pairs: symmetric int8 with static scales, which accelerators fuse.

One static scale serves a whole input, and GPT-2's inputs have channels and rows hundreds of times larger than the rest.
Most of that does not depend on the window, so each row's mean is taken out before rounding and its product added
back in float. What is left is evened out over rows, and shared between input and weights as in SmoothQuant (Xiao et
al. 2023).
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from stella_cli.compiling.calibration import BATCH, watching
from stella_cli.compiling.graph import insert, replace
from stella_cli.compiling.narrowed import SimulatedLinear, own_bias

_LEVELS = 127
_HEADROOM = 1.25  # for windows beyond those of the calibration
_STEP = np.array(_HEADROOM / _LEVELS, np.float32)
_FLOOR = 1e-3  # of the largest, for rows and channels that hardly move


@dataclass(frozen=True)
class Span:
    """A layer's input over calibration windows, [rows, channels]."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def over_rows(self) -> "Span":
        return Span(self.mean.mean(0)[None], self.low.min(0)[None], self.high.max(0)[None])


@torch.inference_mode()
def spans(model: nn.Module, layers: dict[str, nn.Linear], windows: Tensor) -> dict[str, Span]:
    seen: dict[str, list[Tensor]] = {name: [] for name in layers}
    for batch in windows.split(BATCH):

        def see(name: str, x: Tensor, _: Tensor, size: int = len(batch)) -> None:
            x = x.reshape(size, -1, x.shape[-1])
            seen[name].append(torch.stack([x.sum(0) / len(windows), x.amin(0), x.amax(0)]))

        with watching(layers, see):
            model(batch)
    stacked = {name: torch.stack(parts, 1).numpy() for name, parts in seen.items()}
    return {name: Span(mean.sum(0), low.min(0), high.max(0)) for name, (mean, low, high) in stacked.items()}


@dataclass(frozen=True)
class StaticInt8:
    """y = quantized((x - mean) * channel_gain / row_size) @ weights * row_size + offset"""

    mean: np.ndarray  # [rows or 1, inputs]
    channel_gain: np.ndarray  # [inputs]
    row_size: np.ndarray  # [rows or 1, 1]
    integers: np.ndarray  # [inputs, outputs]
    scales: np.ndarray  # [outputs]
    offset: np.ndarray  # [rows or 1, outputs]
    stored_as_float: bool

    @classmethod
    def quantize(cls, layer: nn.Linear, span: Span, stored_as_float: bool) -> "StaticInt8":
        weight = np.ascontiguousarray(layer.weight.detach().numpy().T)
        reach = np.maximum(span.high - span.mean, span.mean - span.low)
        channel_reach = _floored((reach / _floored(reach.max(1, keepdims=True))).max(0))
        gain = np.sqrt(_floored(np.abs(weight).max(1)) / channel_reach)
        row_size = _floored((reach * gain).max(1, keepdims=True))
        smoothed = weight / gain[:, None]
        scales = _floored(np.abs(smoothed).max(0)) / _LEVELS
        integers = np.rint(smoothed / scales).astype(np.int8)
        return cls(span.mean, gain, row_size, integers, scales, span.mean @ weight, stored_as_float)

    def simulated(self, layer: nn.Linear) -> SimulatedLinear:
        weight = self.integers * self.scales * self.channel_gain[:, None]
        correction = self.offset - self.mean @ weight
        return SimulatedLinear(torch.from_numpy(weight.T), layer.bias, torch.from_numpy(correction), self._rounded)

    def _rounded(self, x: Tensor) -> Tensor:
        mean, step = torch.from_numpy(self.mean), torch.from_numpy(_STEP * self.row_size / self.channel_gain)
        return mean + ((x - mean) / step).round().clamp(-_LEVELS - 1, _LEVELS) * step

    def replace(self, matmul: ir.Node) -> None:
        output, bias = own_bias(matmul)
        x, by_row = matmul.inputs[0], len(self.mean) > 1

        def shaped(rows: np.ndarray) -> np.ndarray:
            return rows[None] if by_row else rows[0]

        x = insert(matmul, "Sub", [x, shaped(self.mean)], x)
        for gain in (self.channel_gain, 1 / self.row_size[None]) if by_row else (self.channel_gain / self.row_size[0],):
            x = insert(matmul, "Mul", [x, gain], x)
        zero = np.zeros((), np.int8)
        rounded = insert(matmul, "QuantizeLinear", [x, _STEP, zero], x)
        rounded.type = ir.TensorType(ir.DataType.INT8)
        x = insert(matmul, "DequantizeLinear", [rounded, _STEP, zero], x)
        y = insert(matmul, "MatMul", [x, self._weights(matmul)], output)
        # Even for one row: ONNX Runtime would make MatMul and Add a Gemm, and unpack its weights at every run.
        y = insert(matmul, "Mul", [y, shaped(self.row_size)], output)
        replace(output, insert(matmul, "Add", [y, shaped(self.offset + bias)], output))

    def _weights(self, matmul: ir.Node) -> ir.Value:
        grid = [self.scales, np.zeros(len(self.scales), np.int8)]
        integers: ir.Value | np.ndarray = self.integers
        if self.stored_as_float:
            integers = insert(matmul, "QuantizeLinear", [self.integers * self.scales, *grid], axis=1)
        return insert(matmul, "DequantizeLinear", [integers, *grid], axis=1)


def _floored(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes, _FLOOR * sizes.max() or 1)
