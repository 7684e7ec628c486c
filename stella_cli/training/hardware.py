"""Where training runs, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from stella_cli.runtime.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    if name.lower() == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.lower().partition(":")
    if kind == "cpu" and not index:
        return torch.device("cpu")
    if kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count())):
        return torch.device(name.lower())
    raise InputError(f"PyTorch has no device {name!r} here.", "Use --device cpu, or install a CUDA build of torch.")


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


@contextmanager
def true_float32() -> Iterator[None]:
    """cuDNN would otherwise convolve in TF32, and exported files are checked against these scores."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


@contextmanager
def frozen_weights_narrowed(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Hold frozen matrices in bfloat16 for the while; autocast would otherwise convert them at every step."""
    frozen = [
        module.weight
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and not module.weight.requires_grad and not name.endswith("label_rows")
    ]
    originals = [(weight, weight.data) for weight in frozen if has_fast_bfloat16(device)]
    for weight, original in originals:
        weight.data = original.bfloat16()
    try:
        yield
    finally:
        for weight, original in originals:
            weight.data = original
