"""What every form of quantized Linear layer offers to the compiler."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import onnx_ir as ir
from torch import Tensor, nn


class SimulatedLinear(nn.Linear):
    """What the runtime will compute, in PyTorch. Gradients pass through the rounding of the input."""

    def __init__(self, weight: Tensor, bias: Tensor | None, correction: Tensor, rounded: Callable[[Tensor], Tensor]):
        super().__init__(weight.shape[1], weight.shape[0], bias=False, device="meta")
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.offset = correction if bias is None else correction + bias.detach()
        self.rounded = rounded

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x + (self.rounded(x.detach()) - x.detach())) + self.offset


class Narrowed(Protocol):
    def simulated(self, layer: nn.Linear) -> SimulatedLinear: ...

    def replace(self, matmul: ir.Node) -> None:
        """Take the place of the layer's float MatMul in its graph."""


def own_bias(matmul: ir.Node) -> tuple[ir.Value, np.ndarray]:
    """A layer's final output, and the bias that the Add after its MatMul (or a Gemm itself) puts into it."""
    output = matmul.outputs[0]
    readers = output.consumers()
    adder = readers[0] if matmul.op_type == "MatMul" and [node.op_type for node in readers] == ["Add"] else matmul
    bias = adder.inputs[-1]
    if bias is None or bias.const_value is None or len(bias.const_value.shape) != 1:
        return output, np.zeros(1, np.float32)
    return adder.outputs[0], bias.const_value.numpy()
