"""Which layers' rounding moves decisions most, and widening those first."""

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


def widened(plan: Plan, harm: dict[str, float], extra_bytes: Callable[[str], int], allowance: float) -> Plan:
    """`plan`, a step wider for the layers that remove the most harm per byte, within `allowance` bytes."""
    plan = dict(plan)
    for layer in sorted(harm, key=lambda name: harm[name] / max(extra_bytes(name), 1), reverse=True):
        if (cost := extra_bytes(layer)) <= allowance:
            plan[layer] = WIDER[plan[layer]]
            allowance -= cost
    return plan
