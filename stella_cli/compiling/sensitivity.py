"""Which layers' rounding moves decisions most, and widening those first."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from stella_cli.compiling.calibration import BATCH, watching
from stella_cli.compiling.narrowed import Narrowed
from stella_cli.compiling.schemes import WIDER, Plan
from stella_cli.models.classifier import Classifier


def sensitivities(
    model: Classifier, layers: dict[str, nn.Linear], narrowed: dict[str, Narrowed], windows: Tensor
) -> dict[str, float]:
    """Per layer, the mean squared change that its rounding makes to the lead of the best label, to first order."""
    simulated = {name: layer.simulated(layers[name]) for name, layer in narrowed.items()}
    totals = dict.fromkeys(narrowed, 0.0)

    def see(name: str, x: Tensor, output: Tensor) -> None:
        def add(gradient: Tensor) -> None:
            error = simulated[name](x.detach()) - output.detach()
            totals[name] += float((gradient * error).reshape(len(batch), -1).sum(1).square().sum()) / len(windows)

        output.register_hook(add)

    for batch in windows.split(BATCH):
        with watching({name: layers[name] for name in narrowed}, see):
            best = model(batch.requires_grad_()).scores.topk(2).values
        torch.autograd.grad((best[:, 0] - best[:, 1]).sum(), batch)
    return totals


def widened(
    plan: Plan, harm: dict[int, dict[str, float]], extra_bytes: Callable[[str, int], int], allowance: float
) -> Plan:
    """`plan` after the widenings that remove the most harm per byte, within `allowance` bytes.

    `harm[bits][layer]` is what the layer does at that width; `extra_bytes(layer, bits)` is the cost of leaving it.
    """
    plan = dict(plan)

    def gain(layer: str) -> float:
        bits = plan[layer]
        # A step that helps little may open the way to one that helps much.
        costs = itertools.accumulate(extra_bytes(layer, step) for step in harm if step >= bits)
        remains = (harm.get(WIDER[step], {}).get(layer, 0) for step in harm if step >= bits)
        return max((harm[bits][layer] - left) / max(cost, 1) for cost, left in zip(costs, remains, strict=True))

    while affordable := [n for n, bits in plan.items() if bits in harm and extra_bytes(n, bits) <= allowance]:
        layer = max(affordable, key=gain)
        allowance -= extra_bytes(layer, plan[layer])
        plan[layer] = WIDER[plan[layer]]
    return plan
