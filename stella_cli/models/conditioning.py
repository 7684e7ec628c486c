"""From raw sensor units to what a tokenizer reads. It is part of the graph, so callers pass raw windows.

Shapes: B batch, C channels, T samples, V vector sensors.
"""

import torch
from torch import Tensor, nn

from stella_cli.data.prepare import Signature

_FLOOR = 1e-4  # keeps square roots differentiable, and is still a normal number in fp16


class Conditioning(nn.Module):
    """Standardises channels and, if asked, derives more.

    Each vector sensor gains its component along gravity and its size across it, which do not change when the device
    is worn at another angle. Every channel also gains a copy with its loudness compressed, so that the faint motion
    that tells still activities apart is not lost beside running. HiT-HAR's `norms` adds only each vector's length.
    """

    mean: Tensor
    spread: Tensor
    vector_axes: Tensor
    accelerometers: Tensor
    vector_spread: Tensor

    def __init__(self, signature: Signature, derive: bool, norms: bool = False) -> None:
        super().__init__()
        self.derive, self.norms = derive, norms and bool(signature.devices)
        mean, spread = torch.tensor(signature.channel_mean), torch.tensor(signature.channel_std)
        spread = torch.where(spread > 0, spread, 1.0)
        order = [axes for device in signature.devices for axes in device]
        accelerometers = [order.index(device[0]) for device in signature.devices for _ in device]
        vectors = torch.tensor(order, dtype=torch.long).view(-1, 3)
        constants = {
            "mean": mean[:, None],
            "spread": spread[:, None],
            "vector_axes": vectors.flatten(),
            "accelerometers": torch.tensor(accelerometers, dtype=torch.long),
            "vector_spread": spread[vectors].square().mean(1).sqrt()[:, None, None],
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        self.channels = 2 * (len(mean) + 2 * len(vectors)) if derive else len(mean) + norms * len(vectors)

    def forward(self, window: Tensor) -> Tensor:
        signal = (window - self.mean) / self.spread
        if self.norms:
            vectors = self._vectors(window)
            return torch.cat([signal, ((vectors * vectors).sum(2) + _FLOOR).sqrt()], 1)
        if not self.derive:
            return signal
        if len(self.vector_axes):
            signal = torch.cat([signal, *self._along_and_across_gravity(window)], 1)
        motion = signal - signal.mean(-1, keepdim=True)
        power = (motion * motion).mean(-1, keepdim=True)
        return torch.cat([signal, motion * (power + _FLOOR) ** -0.375], 1)

    def _vectors(self, window: Tensor) -> Tensor:
        return window.index_select(1, self.vector_axes).unflatten(1, (-1, 3)) / self.vector_spread  # B V 3 T

    def _along_and_across_gravity(self, window: Tensor) -> tuple[Tensor, Tensor]:
        vectors = self._vectors(window)
        down = vectors.mean(-1, keepdim=True).index_select(1, self.accelerometers)  # B V 3 1
        down = down / ((down * down).sum(2, keepdim=True) + _FLOOR).sqrt()
        along = (vectors * down).sum(2, keepdim=True)
        across = vectors - along * down
        return along.squeeze(2), ((across * across).sum(2) + _FLOOR).sqrt()
