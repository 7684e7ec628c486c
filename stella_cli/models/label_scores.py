"""From the hidden states of trie nodes to one score per label (Eq. 15)."""

import torch
from torch import Tensor, nn

from stella_cli.models.label_trie import LabelTrie
from stella_cli.models.layers import HIDDEN


def _fixed_linear(rows: Tensor) -> nn.Linear:
    linear = nn.Linear(rows.shape[1], rows.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(rows, requires_grad=False)
    return linear


class LabelScores(nn.Module):
    """With `whole_vocabulary`, the paper's mean log-likelihood per token; without, the log-probability of the label
    when each node may only choose among its own children.

    The labels' rows of the output table are held apart from the rest, which only feeds the normaliser. Quantizing
    the rest therefore cannot reorder labels the way that it does in the paper's Table 5.
    """

    children_only: Tensor
    edge_cells: Tensor
    paths: Tensor

    def __init__(self, table: Tensor, trie: LabelTrie, whole_vocabulary: bool) -> None:
        super().__init__()
        tokens = list(dict.fromkeys(token for _, token in trie.edges))
        cells = [(trie.read.index(node), tokens.index(token)) for node, token in trie.edges]
        # Softmax ignores what all rows share, and in GPT-2 that part is large enough to swamp 8 or 16 bits.
        centre = (table if whole_vocabulary else table[tokens]).mean(0)
        self.label_rows = _fixed_linear(table[tokens] - centre)
        self.vocabulary = None
        paths = torch.tensor(trie.uses(), dtype=torch.float32)
        children_only = torch.full((len(trie.read), len(tokens)), HIDDEN)
        children_only[tuple(zip(*cells, strict=True))] = 0
        columns = len(tokens)
        if whole_vocabulary:
            others = torch.ones(len(table), dtype=torch.bool).index_fill(0, torch.tensor(tokens), False)
            self.vocabulary = _fixed_linear(table[others] - centre)
            paths, columns = paths / paths.sum(0), len(table)
        self.one_token_each = not whole_vocabulary and len(trie.read) == 1
        constants = {
            "children_only": children_only,
            "edge_cells": torch.tensor([node * columns + token for node, token in cells]),
            "paths": paths,
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        others = None if self.vocabulary is None else self.vocabulary(hidden)
        with torch.autocast(hidden.device.type, enabled=False):
            logits = self.label_rows(hidden.float())
            if self.one_token_each:
                return logits.squeeze(1).log_softmax(-1)
            logits = logits + self.children_only if others is None else torch.cat([logits, others.float()], -1)
            return logits.log_softmax(-1).flatten(1).index_select(1, self.edge_cells) @ self.paths
