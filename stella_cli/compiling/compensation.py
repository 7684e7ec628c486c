"""Rounding in which later weights make up for the error of earlier ones: GPTQ, in the form that needs no inverse.

ONNX Runtime ships a GPTQ, but it reads the zero half of its triangular factor and so spreads no error.
"""

import torch
from torch import Tensor

_DAMPING = 0.05  # of the mean variance; calibration has about as many rows as the widest layer has inputs
_STRIP = 64  # inputs rounded between two updates of all the rest


def compensated(weight: Tensor, steps: Tensor, covariance: Tensor, lowest: int, highest: int) -> Tensor:
    """Whole numbers q, with `q * steps` near to `weight` as the layer's outputs see it. All are [inputs, outputs]."""
    count = len(weight)
    damped = covariance + (
        _DAMPING * covariance.diagonal().median() + 1e-4 * covariance.diagonal().max() + 1e-12
    ) * torch.eye(count)
    factor = torch.linalg.cholesky(damped.flip(0, 1)).flip(0, 1)
    feedback = (factor / factor.diagonal()).T.contiguous()  # row k: how earlier inputs' errors bear on input k
    steps = torch.where(steps == 0, 1e-12, steps)
    wanted, errors, integers = weight.clone(), torch.empty_like(weight), torch.empty_like(weight)
    for first in range(0, count, _STRIP):
        end = min(first + _STRIP, count)
        wanted[first:end].addmm_(feedback[first:end, :first], errors[:first])
        for k in range(first, end):
            target = wanted[k].addmv_(errors[first:k].T, feedback[k, first:k])
            torch.clamp(target.div_(steps[k]).round_(), lowest, highest, out=integers[k])
            torch.addcmul(weight[k], integers[k], steps[k], value=-1, out=errors[k])
    return integers
