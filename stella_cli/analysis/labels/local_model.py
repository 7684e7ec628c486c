"""A Hugging Face language model on this machine. It scores the class names, so its answer is always one of them."""

import copy
import itertools
from collections.abc import Generator
from typing import Any

import numpy as np

from stella_cli.analysis.labels.propose import Answer
from stella_cli.analysis.labels.taxonomy import Taxonomy, question
from stella_cli.models.backbone_source import NO_OUTSIDE_CODE, locate_backbone
from stella_cli.models.label_trie import LabelTrie
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import key_of

_BATCH = 16
_SORTED_AT_ONCE = 4096
_FLOAT32_UP_TO_BYTES = 4 * 10**9  # of stored weights; a larger model keeps its own precision on a CPU
_SLOT = "\0"  # stands for the question while the chat template is filled in
_LEAD_IN = "Class:"
_NEXT_STEP = "Give --model a hub name such as Qwen/Qwen3-8B or a folder that holds a causal language model."


class LocalModel:
    def __init__(self, name: str, taxonomy: Taxonomy) -> None:
        try:
            self._source = locate_backbone(name, None)
        except InputError as error:
            raise InputError(error.cause.replace("backbone", "model"), _NEXT_STEP) from error
        self.name, self._names = name, taxonomy.names
        self._messages = [{"role": "system", "content": taxonomy.instructions()}]
        # The classes take turns, since a small model leans towards whichever it saw last.
        turns = itertools.zip_longest(*([(text, own.name) for text in own.examples] for own in taxonomy.classes))
        for text, label in filter(None, itertools.chain.from_iterable(turns)):
            self._messages += [
                {"role": "user", "content": question(text)},
                {"role": "assistant", "content": f"{_LEAD_IN} {label}"},
            ]
        self._messages.append({"role": "user", "content": _SLOT})
        self.identity: object = key_of(self._source.revision, self._messages)

    def answers(self, questions: list[str]) -> Generator[tuple[int, Answer], None, None]:
        scorer = _Scorer(*self._load(), self._messages, self._names)
        for start in range(0, len(questions), _SORTED_AT_ONCE):
            tokens = dict(enumerate(map(scorer.tokens, questions[start : start + _SORTED_AT_ONCE]), start))
            by_length = sorted(tokens, key=lambda position: len(tokens[position]))
            for _, group in itertools.groupby(by_length, key=lambda position: len(tokens[position])):
                while batch := list(itertools.islice(group, _BATCH)):
                    for position, chances in zip(batch, scorer.chances([tokens[n] for n in batch]), strict=True):
                        best = np.argsort(-chances)[:2]
                        reasoning = ", ".join(f"{self._names[n]} {chances[n]:.0%}" for n in best)
                        yield position, Answer(self._names[best[0]], reasoning)

    def _load(self) -> tuple[Any, Any]:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder, device = self._source.folder, "cuda" if torch.cuda.is_available() else "cpu"
        small = sum(file.stat().st_size for file in folder.iterdir()) <= _FLOAT32_UP_TO_BYTES
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=torch.float32 if small and device == "cpu" else "auto", **NO_OUTSIDE_CODE
            )
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load {self.name}: {str(error).splitlines()[0]}", _NEXT_STEP) from error
        return model.to(device).eval().requires_grad_(False), tokenizer


class _Scorer:
    """Reads the instructions once. A question then costs only its own tokens."""

    def __init__(self, model: Any, tokenizer: Any, messages: list[dict[str, str]], names: list[str]) -> None:
        self._model, self._tokenizer = model, tokenizer
        before, _, after = _prompt(tokenizer, messages).rpartition(_SLOT)
        self._ending = tokenizer.encode(after + _LEAD_IN, add_special_tokens=False)
        # The end token tells "Walk" from "Walk Fast".
        labels = [(*tokenizer.encode(f" {name}", add_special_tokens=False), tokenizer.eos_token_id) for name in names]
        self._trie = LabelTrie.build(labels, branches_only=True)
        opening = tokenizer.encode(before, add_special_tokens=not tokenizer.chat_template)
        self._room = getattr(model.config, "max_position_embeddings", 1 << 20) - len(opening) - max(map(len, labels))
        self._require_room(self._ending)
        self._opening = self._run([opening], None).cache

    def tokens(self, question: str) -> list[int]:
        own = self._tokenizer.encode(question, add_special_tokens=False, split_special_tokens=True)
        return self._require_room(own + self._ending)

    def chances(self, rows: list[list[int]]) -> np.ndarray:
        """[rows, classes], for rows of one length."""
        import torch

        steps: dict[object, Any] = {}
        for node in self._trie.read:
            cache = copy.deepcopy(self._opening)
            cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long))
            logits = self._run([[*row, *node] for row in rows], cache).logits[:, -1].float()
            ways = [token for parent, token in self._trie.edges if parent == node]
            steps |= dict(zip(((node, token) for token in ways), logits[:, ways].log_softmax(1).cpu().T, strict=True))
        return np.exp(np.column_stack([steps[edge] for edge in self._trie.edges]) @ np.array(self._trie.uses()))

    def _run(self, rows: list[list[int]], cache: Any) -> Any:
        import torch

        tokens = torch.tensor(rows, device=self._model.device)
        return self._model(tokens, cache=cache, use_cache=True, logits_to_keep=1)

    def _require_room(self, tokens: list[int]) -> list[int]:
        if len(tokens) > self._room:
            raise InputError(
                "The taxonomy and a narration are longer than this model can read.",
                "Shorten the taxonomy's definitions and examples, or choose a model with a longer context.",
            )
        return tokens


def _prompt(tokenizer: Any, messages: list[dict[str, str]]) -> str:
    if not tokenizer.chat_template:
        return "".join(message["content"] + "\n" for message in messages)
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, enable_thinking=False)
