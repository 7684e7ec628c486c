"""Labels as token sequences, and the trie that lets one LLM pass score them all."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from stella_cli.runtime.errors import InputError

Tokens = tuple[int, ...]
Encode = Callable[[str], list[int]]


def label_tokens(labels: Sequence[str], style: str, encode: Encode, end_token: int, vocabulary: int) -> list[Tokens]:
    """One sequence per label, none equal to another or a prefix of one."""
    texts = [f"class {i + 1}" if style == "generic" else _as_words(label) for i, label in enumerate(labels)]
    sequences = [tuple(encode(" " + text)) for text in texts]
    if style == "alias":
        return _aliases(sequences, encode, vocabulary)
    counts = Counter(sequences)
    sequences = [s if counts[s] == 1 else (*s, *encode(f" #{i + 1}")) for i, s in enumerate(sequences)]
    if len(set(sequences)) < len(sequences):
        raise InputError("The LLM's tokenizer cannot tell the labels apart.", 'Set label_text = "alias" under [model].')
    # Without an end token, nothing would teach the model that "walk" stops where "walk fast" goes on.
    inner = {s[:depth] for s in sequences for depth in range(len(s))}
    return [(*s, end_token) if s in inner else s for s in sequences]


def _as_words(label: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label).lower().split())


def _aliases(sequences: list[Tokens], encode: Encode, vocabulary: int) -> list[Tokens]:
    """A token of the label's own that no other label has, else one that no label has."""
    owners = Counter(token for sequence in sequences for token in set(sequence))

    def spares() -> Iterator[int]:
        letters = (encode(f" {letter}")[-1] for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
        for token in itertools.chain(letters, range(vocabulary)):
            if token not in owners:
                owners[token] = 0
                yield token
        raise InputError("There are more labels than the LLM has tokens.", "Merge labels, or use another backbone.")

    unused = spares()
    return [(next(itertools.chain((t for t in sequence if owners[t] == 1), unused)),) for sequence in sequences]


@dataclass(frozen=True)
class LabelTrie:
    """A node is the tokens so far; the root is empty. An edge is a node and the token that follows it."""

    sequences: list[Tokens]
    run: list[Tokens]  # nodes that go through the LLM, ancestors first, without the root
    read: list[Tokens]  # nodes whose next-token distribution is used
    edges: list[tuple[Tokens, int]]

    @classmethod
    def build(cls, sequences: list[Tokens], branches_only: bool) -> "LabelTrie":
        """With `branches_only`, a node with one way on is certain of it, and is not read."""
        edges = list(dict.fromkeys((s[:depth], s[depth]) for s in sequences for depth in range(len(s))))
        ways = Counter(node for node, _ in edges)
        read = sorted(node for node in ways if ways[node] > 1 or not branches_only)
        run = sorted({node[:depth] for node in read for depth in range(1, len(node) + 1)})
        kept = set(read)
        return cls(sequences, run, read, [edge for edge in edges if edge[0] in kept])

    def uses(self) -> list[list[bool]]:
        """[edges][labels]: whether the label's path takes the edge."""
        return [[s[: len(node) + 1] == (*node, token) for s in self.sequences] for node, token in self.edges]
