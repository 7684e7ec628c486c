"""One pass of a Transformers decoder over sensor tokens and a label trie.

Shapes: B batch, N sensor tokens, R rows that are run, P rows of a constant prefix, H heads, w the LLM's width.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from stella_cli.config.model import ModelSpec
from stella_cli.models.backbone import Backbone
from stella_cli.models.label_trie import LabelTrie
from stella_cli.models.layers import HIDDEN
from stella_cli.runtime.errors import InputError

_ATTENTION = "stella"


@dataclass
class Attending:
    """What each block's attention sees, passed through the decoder's keyword arguments."""

    mask: Tensor | None  # [R, R]; none for a single row
    prefix: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # per block: keys and values, [H, P, w/H]
    seen: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # the same for this pass's own rows


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: object, *, attending: Attending, **options: Any
) -> tuple[Tensor, None]:
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    block = len(attending.seen)
    attending.seen.append((key, value))
    query = query * (options.get("scaling") or query.shape[-1] ** -0.5)
    logits = query @ key.mT if key.shape[2] == 1 else _products(query, key)
    if attending.mask is not None:
        logits = logits + attending.mask
    if not attending.prefix:
        return (logits.softmax(-1) @ value).transpose(1, 2), None
    # The prefix is never copied per window: its products broadcast over the batch.
    prefix_keys, prefix_values = attending.prefix[block]
    weights = torch.cat([query @ prefix_keys.transpose(-1, -2), logits], -1).softmax(-1)
    on_prefix, on_rows = weights.split([prefix_keys.shape[1], key.shape[2]], -1)
    own = on_rows * value if key.shape[2] == 1 else on_rows @ value
    return (on_prefix @ prefix_values + own).transpose(1, 2), None


def _products(query: Tensor, key: Tensor) -> Tensor:
    """With heads in the batch, ONNX Runtime reads the keys in place. Its threads contend when they transpose them."""
    return (query.flatten(0, 1) @ key.flatten(0, 1).mT).unflatten(0, (-1, query.shape[1]))


AttentionInterface.register(_ATTENTION, _attention)


class TriePass(nn.Module):
    """Sensor embeddings [B, N, w] to the hidden state of each trie node that is read, [B, nodes, w].

    Paper layout: [sensor; prompt; trie]. Prefix layout: [prompt; sensor; trie], where the prompt's keys and values
    do not depend on the window and so are constants. A node takes its depth as position and sees only its ancestors.
    """

    prompt: Tensor
    suffix: Tensor
    positions: Tensor
    mask: Tensor
    read_rows: Tensor

    def __init__(self, backbone: Backbone, spec: ModelSpec, trie: LabelTrie) -> None:
        super().__init__()
        self.decoder = backbone.decoder
        self.tuned = spec.llm_tuning != "frozen"
        if self.tuned:
            for weight in backbone.blocks[-2 if spec.llm_tuning == "last-two" else 0 :].parameters():
                # Fused AdamW reads raw memory, so a transposed view would not match its restored moments.
                weight.data = weight.requires_grad_(True).data.contiguous()
        prompt = backbone.encode(spec.prompt)
        before, after = ([], prompt) if spec.layout == "paper" else (prompt, [])
        shared = spec.token_count + len(after)
        row_of = {(): shared - 1} | {node: shared + index for index, node in enumerate(trie.run)}
        positions = [*range(shared), *(shared - 1 + len(node) for node in trie.run)]
        if len(before) + max(positions) >= self.decoder.config.max_position_embeddings:
            raise InputError("The prompt, sensor tokens and labels are too long for this LLM.", "Use fewer --tokens.")
        visible = torch.ones(len(positions), len(positions), dtype=torch.bool).tril()
        visible[shared:, shared:] = False
        for node in trie.run:
            visible[row_of[node], [row_of[node[:depth]] for depth in range(1, len(node) + 1)]] = True

        def embed(tokens: list[int]) -> Tensor:
            return self.decoder.get_input_embeddings()(torch.tensor([tokens], dtype=torch.long))

        constants = {
            "prompt": embed(before),
            "suffix": embed(after + [node[-1] for node in trie.run]),
            "positions": torch.tensor([positions]) + len(before),
            "mask": torch.where(visible, 0.0, HIDDEN),
            "read_rows": torch.tensor([row_of[node] for node in trie.read]),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        self.width = self.prompt.shape[-1]
        self._take_over_attention(embed(backbone.encode("Answer: one, two")), spec.backbone)
        self.register_buffer("prefix_keys", None, persistent=False)
        self.register_buffer("prefix_values", None, persistent=False)
        self.refresh()

    def forward(self, sensor: Tensor, examples: Tensor | None = None, padding: Tensor | None = None) -> Tensor:
        """`examples` [B, E, w] go before the sensor tokens. `padding` [B, E] is 1 at those rows that do not count."""
        rows = sensor
        if self.suffix.shape[1]:
            rows = torch.cat([sensor, self.suffix.expand(sensor.shape[0], -1, -1)], 1)
        prefix: list[tuple[Tensor, Tensor]] = []
        if self.prefix_keys is not None:
            live = self.tuned and self.training
            prefix = self._prefix() if live else list(zip(self.prefix_keys, self.prefix_values, strict=True))
        if examples is not None:
            positions, mask = self._after_examples(examples.shape[1], padding)
            hidden = self._run(torch.cat([examples, rows], 1), positions, Attending(mask, prefix))
            return hidden.index_select(1, self.read_rows + examples.shape[1])
        if rows.shape[1] == 1:
            return self._run(rows, self.positions, Attending(None, prefix))
        return self._run(rows, self.positions, Attending(self.mask, prefix)).index_select(1, self.read_rows)

    def train(self, mode: bool = True) -> Self:
        """The decoder's dropout stays off."""
        self.training = mode
        if self.tuned and not mode:
            self.refresh()
        return self

    @torch.no_grad()
    def refresh(self) -> None:
        """Recompute the prompt's keys and values from the decoder's present weights."""
        if self.prompt.shape[1]:
            self.prefix_keys, self.prefix_values = (torch.stack(part) for part in zip(*self._prefix(), strict=True))

    def _after_examples(self, count: int, padding: Tensor | None) -> tuple[Tensor, Tensor]:
        own, device = len(self.mask), self.mask.device
        later = torch.ones(count + own, count + own, device=device).triu(1)
        mask = torch.minimum(nn.functional.pad(self.mask, (count, 0, count, 0)), HIDDEN * later)
        first = torch.arange(count, device=device)[None] + self.prompt.shape[1]
        positions = torch.cat([first, self.positions + count], 1)
        if padding is None:
            return positions, mask
        padding = nn.functional.pad(padding, (0, own))
        return positions - padding.cumsum(1).long(), mask + HIDDEN * padding[:, None, None]

    def _prefix(self) -> list[tuple[Tensor, Tensor]]:
        return [(key[0], value[0]) for key, value in self._run_in_order(self.prompt)[1].seen]

    def _run_in_order(self, rows: Tensor) -> tuple[Tensor, Attending]:
        count = rows.shape[1]
        attending = Attending(torch.full((count, count), HIDDEN, device=rows.device).triu(1))
        return self._run(rows, torch.arange(count, device=rows.device)[None], attending), attending

    def _run(self, rows: Tensor, positions: Tensor, attending: Attending) -> Tensor:
        return self.decoder(inputs_embeds=rows, position_ids=positions, use_cache=False, attending=attending)[0]

    @torch.no_grad()
    def _take_over_attention(self, probe: Tensor, name: str) -> None:
        """Refuse an architecture whose attention does more than ours, rather than compute something else."""
        stock = self.decoder(inputs_embeds=probe, use_cache=False)[0]
        self.decoder.set_attn_implementation(_ATTENTION)
        ours, attending = self._run_in_order(probe)
        if not attending.seen or (ours - stock).abs().max() > 1e-3 * stock.abs().max():
            raise InputError(
                f"{name} uses a kind of attention that stella cannot run in one pass.",
                "Use a backbone of the GPT-2, OPT, Llama or Qwen2 family.",
            )
