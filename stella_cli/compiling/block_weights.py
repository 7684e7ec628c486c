"""A Linear layer as ONNX Runtime's MatMulNBits: 4- or 8-bit weights, in blocks that share a scale.

The kernel rounds activations to 8 bits per row and block, so no window's result depends on its batch mates, and its
products cannot saturate on x86 without VNNI.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch
from onnxruntime.capi._pybind_state import quantize_matmul_4bits, quantize_matmul_8bits
from torch import Tensor, nn

from stella_cli.compiling.calibration import Inputs
from stella_cli.compiling.compensation import compensated
from stella_cli.compiling.graph import MICROSOFT, insert, replace
from stella_cli.compiling.narrowed import SimulatedLinear, own_bias

_INT8_ACTIVATIONS = 4  # MatMulNBits' accuracy_level
_BLOCKS = (256, 128, 64, 32)  # larger is smaller on disk and faster
_TOWER_BLOCK = 32  # its few weights cost little, and feel every rounding


@dataclass(frozen=True)
class BlockWeights:
    bits: int
    block: int
    width: int  # of the input
    packed: np.ndarray  # [outputs, blocks, bytes]
    scales: np.ndarray  # [outputs, blocks]
    correction: np.ndarray  # [rows or 1, outputs]: cancels the mean error on calibration windows

    @classmethod
    def quantize(cls, path: str, layer: nn.Linear, inputs: Inputs, bits: int) -> "BlockWeights":
        weight = np.ascontiguousarray(layer.weight.detach().numpy().T)
        width, outputs = weight.shape
        in_tower = path.startswith("tower")
        block = _TOWER_BLOCK if in_tower and bits == 4 else next((b for b in _BLOCKS if width % b == 0), _BLOCKS[-1])
        blocks = -(-width // block)
        packed = np.zeros((outputs, blocks, block * bits // 8), np.uint8)
        scales = np.zeros((outputs, blocks), np.float32)
        unused_zero_points = np.zeros((outputs, -(-blocks * bits // 8)), np.uint8)
        pack = quantize_matmul_4bits if bits == 4 else quantize_matmul_8bits
        padded = np.pad(weight, ((0, blocks * block - width), (0, 0))) if width % block else weight
        pack(packed, padded, scales, unused_zero_points, block, outputs, width, True)
        if bits == 4:  # Arm's KleidiAI kernels cut scales to bfloat16, so they get scales that lose nothing by it
            scales = torch.from_numpy(scales).bfloat16().float().numpy()
        if bits == 4 and inputs.covariance is not None:
            steps = torch.from_numpy(scales).repeat_interleave(block, 1)[:, :width].T.contiguous()
            integers = compensated(torch.from_numpy(weight), steps, inputs.covariance, -8, 7).T + 8
            pairs = nn.functional.pad(integers, (0, -width % block)).byte().reshape(*packed.shape, 2).numpy()
            packed = pairs[..., 0] | pairs[..., 1] << 4
        # An LLM's rows have fixed roles (sensor, prompt, label), each with its own mean; a tower's rows are alike.
        by_row = bits == 4 and path.startswith("llm")
        mean = inputs.mean if by_row else inputs.mean.mean(0, keepdims=True)
        error = weight - _unpacked(packed, scales, bits, width).numpy().T
        return cls(bits, block, width, packed, scales, mean @ error)

    def simulated(self, layer: nn.Linear) -> SimulatedLinear:
        weight = _unpacked(self.packed, self.scales, self.bits, self.width)
        return SimulatedLinear(weight, layer.bias, torch.from_numpy(self.correction), self._rounded)

    def _rounded(self, x: Tensor) -> Tensor:
        blocks = nn.functional.pad(x, (0, -self.width % self.block)).unflatten(-1, (-1, self.block))
        step = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
        return ((blocks / step).round() * step).flatten(-2)[..., : self.width]

    def replace(self, matmul: ir.Node) -> None:
        output, bias = own_bias(matmul)
        bias = bias + self.correction
        fused = len(bias) == 1
        result = insert(
            matmul,
            "MatMulNBits",
            [matmul.inputs[0], self.packed, self.scales, *([None, None, bias[0]] if fused else [])],
            output,
            MICROSOFT,
            K=self.width,
            N=len(self.packed),
            bits=self.bits,
            block_size=self.block,
            accuracy_level=_INT8_ACTIVATIONS,
        )
        replace(output, result if fused else insert(matmul, "Add", [result, bias[None]], output))


def _unpacked(packed: np.ndarray, scales: np.ndarray, bits: int, width: int) -> Tensor:
    """The float matrix [outputs, inputs] that the integers stand for. Of two 4-bit values the low one is first."""
    integers = torch.from_numpy(packed)
    if bits == 4:
        integers = torch.stack([integers & 15, integers >> 4], -1).flatten(-2)
    return integers.float().sub_(2 ** (bits - 1)).mul_(torch.from_numpy(scales)[..., None]).flatten(1)[:, :width]
