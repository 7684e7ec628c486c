"""STELLA for one wearer: with the neighbours' vote, or with the neighbours in the LLM's input as in the paper."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stella_cli.config.model import ModelSpec
from stella_cli.data.prepare import Signature
from stella_cli.models.knowledge import Knowledge, Personal, Voting
from stella_cli.models.stella import Stella
from stella_cli.runtime.errors import InputError

PERSONAL_PROMPT = (  # the paper's Appendix C
    "The following are labeled sensor examples. Using them as reference, classify the current sensor window.\nAnswer:"
)
_NOT_RETRIEVED = -100.0  # added to a score: rules the label out, and keeps the scores' range finite


class VotingStella(Voting, Stella):
    pass


class InContextStella(Personal, Stella):
    """The LLM reads each retrieved window and its label, nearest first, and then the query (sections 4 and 6.2)."""

    label_rows: Tensor  # [labels, longest label, w]
    label_padding: Tensor

    def __init__(self, spec: ModelSpec, signature: Signature, entries: int, k: int) -> None:
        super().__init__(spec.model_copy(update={"prompt": PERSONAL_PROMPT}), signature)
        self.knowledge = Knowledge(entries, k, self.tower.width, len(signature.labels), spec.token_count)
        lengths = torch.tensor([len(tokens) for tokens in self.label_tokens])
        longest = int(lengths.max())
        padded = torch.tensor([[*tokens, *[0] * (longest - len(tokens))] for tokens in self.label_tokens])
        self.register_buffer("label_rows", self.llm.decoder.get_input_embeddings()(padded).detach(), persistent=False)
        padding = F.pad((torch.arange(longest) >= lengths[:, None]).float(), (spec.token_count, 0))
        self.register_buffer("label_padding", padding, persistent=False)
        self.ragged, self.example_rows = bool(padding.any()), spec.token_count + longest
        self.llm_rows += k * self.example_rows
        if k > self.most_examples:
            raise InputError(f"This LLM's input has room for {self.most_examples} examples.", "Lower --k.")

    @property
    def most_examples(self) -> int:
        room = self.llm.decoder.config.max_position_embeddings - 1 - int(self.llm.positions.max())
        return room // self.example_rows

    def score(self, tokens: Tensor, embedding: Tensor) -> Tensor:
        knowledge = self.knowledge
        entries = knowledge.nearest(knowledge.k, embedding)[1]
        labels = knowledge.labels[entries]  # B K labels
        windows = torch.cat([knowledge.tokens[entries].flatten(1, 2), tokens], 1)
        retrieved, query = (
            self.projector(windows).float().split([windows.shape[1] - tokens.shape[1], tokens.shape[1]], 1)
        )
        names = (labels @ self.label_rows.flatten(1)).float().unflatten(2, self.label_rows.shape[1:])
        examples = torch.cat([retrieved.unflatten(1, (-1, tokens.shape[1])), names], 2).flatten(1, 2)
        padding = (labels @ self.label_padding).float().flatten(1) if self.ragged else None
        scores = self.head(self.llm(query, examples, padding))
        if self.training:
            return scores
        # An activity that the wearer never recorded cannot be retrieved, and must stay possible.
        return scores + (1 - labels.sum(1).clamp(max=1)) * (knowledge.recorded * _NOT_RETRIEVED)
