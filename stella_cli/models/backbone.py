"""Loading a causal language model through Transformers, by hub name or from a folder."""

import pickle
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from stella_cli.config.model import ModelSpec
from stella_cli.models.backbone_source import NO_OUTSIDE_CODE, RANDOM_PREFIX, locate_backbone
from stella_cli.models.label_trie import Encode
from stella_cli.runtime.errors import InputError


@dataclass(frozen=True)
class Backbone:
    decoder: Any  # the Transformers model without its output head
    output_table: torch.Tensor  # [vocabulary, width]
    encode: Encode
    end_token: int

    @property
    def blocks(self) -> nn.ModuleList:
        return max((m for m in self.decoder.modules() if isinstance(m, nn.ModuleList)), key=len)


def load_backbone(spec: ModelSpec) -> Backbone:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, encode, end_token = _random(spec) if spec.backbone.startswith(RANDOM_PREFIX) else _pretrained(spec)
    except (OSError, ValueError, SafetensorError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{spec.backbone} is not a causal language model that Transformers can load: {str(error).splitlines()[0]}",
            "Give --backbone a hub name such as openai-community/gpt2, or a folder with a saved model and tokenizer.",
        ) from error
    head = model.get_output_embeddings()
    if getattr(head, "bias", None) is not None:
        raise InputError(f"{spec.backbone} has a biased output head, which is not supported.", "Use another backbone.")
    model.requires_grad_(False).eval()
    _use_standard_layers(model)
    backbone = Backbone(model.base_model, head.weight, encode, end_token)
    if spec.llm_depth is not None:
        if spec.llm_depth > len(backbone.blocks):
            raise InputError(f"{spec.backbone} has only {len(backbone.blocks)} blocks.", "Lower --llm-depth.")
        del backbone.blocks[spec.llm_depth :]
    return backbone


def _pretrained(spec: ModelSpec) -> tuple[Any, Encode, int]:
    folder: Path = locate_backbone(spec.backbone, spec.revision).folder
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if not tokenizer.encode(" A", add_special_tokens=False):
        raise ValueError("it has no tokenizer files")
    load: Any = AutoModelForCausalLM.from_pretrained
    model, loaded = load(folder, dtype=torch.float32, output_loading_info=True, **NO_OUTSIDE_CODE)
    if loaded["missing_keys"]:  # Transformers would make them up, differently at each load
        raise ValueError(f"its files lack {min(loaded['missing_keys'])}")
    end_token = tokenizer.eos_token_id
    return model, lambda text: tokenizer.encode(text, add_special_tokens=False), end_token or 0


def _random(spec: ModelSpec) -> tuple[Any, Encode, int]:
    """An architecture at its default size, for timing with no download. A word or a mark is one token."""
    config = AutoConfig.for_model(spec.backbone.removeprefix(RANDOM_PREFIX))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config)

    def encode(text: str) -> list[int]:
        return [1 + zlib.crc32(piece.encode()) % (config.vocab_size - 1) for piece in re.findall(r"\w+|[^\w ]", text)]

    return model, encode, 0


def _use_standard_layers(model: nn.Module) -> None:
    """Swap Transformers' own spellings of Linear and GELU for torch's: same function, one operator each."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, Conv1D):
                linear = nn.Linear(child.nx, child.nf, device="meta")
                linear.weight, linear.bias = nn.Parameter(child.weight.T, requires_grad=False), child.bias
                setattr(parent, name, linear)
            elif isinstance(child, NewGELUActivation):
                setattr(parent, name, nn.GELU(approximate="tanh"))
