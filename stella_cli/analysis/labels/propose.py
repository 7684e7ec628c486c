"""A language model proposes a class for each narration. Every answer is kept as it arrives, so work resumes."""

import json
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from stella_cli import progress
from stella_cli.analysis.labels.narrations import MODEL_LABELLED, read_narrations, untagged, write_proposals
from stella_cli.analysis.labels.outputs import Outputs
from stella_cli.analysis.labels.taxonomy import Taxonomy, question
from stella_cli.data.recording import same_text
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, key_of

_HOPELESS_AFTER = 25  # answers, none of which named a class


class Answer(NamedTuple):
    label: str  # "" if the reply named no class
    reasoning: str


class Labeller(Protocol):
    name: str
    identity: object  # whatever shapes its answers; holds no secret

    def answers(self, questions: list[str]) -> Generator[tuple[int, Answer], None, None]:
        """Each question's position and its answer, in any order."""


def propose(
    workspace: Workspace,
    source: Path,
    out: Path,
    taxonomy: Taxonomy,
    open_labeller: Callable[[], Labeller],
    overwrite: bool = False,
) -> dict[str, Any]:
    narrations = read_narrations(source)
    outputs = Outputs.claim(workspace, [out], [source], overwrite)
    keys = [f"{narration.wording}\n{same_text(narration.scenario)}" for narration in narrations]
    asked: dict[str, str] = {}
    for key, narration in zip(keys, narrations, strict=True):
        if key not in asked:
            asked[key] = question(untagged(narration.text), narration.scenario)

    labeller = open_labeller()  # may download gigabytes, so the files are checked first
    name = key_of(labeller.identity)
    with workspace.lock(f"proposals/{name}"):
        journal = workspace.folder("cache", "proposals") / f"{name}.jsonl"
        answers = _recalled(journal)
        waiting = [key for key in asked if key not in answers]
        if waiting:
            answers |= _ask(labeller, {key: asked[key] for key in waiting}, journal, len(waiting) < len(asked))
    proposals = [
        narration._replace(proposed=answers[key].label, reasoning=answers[key].reasoning)
        for key, narration in zip(keys, narrations, strict=True)
    ]
    with outputs.writing(out) as draft:
        write_proposals(draft, proposals, labeller.name)
    counts = Counter(proposal.proposed for proposal in proposals)
    if counts[""]:
        progress.log.warning("The model named no class for %d narrations. Run this again to retry them.", counts[""])
    return {
        "proposals": str(out),
        "source": MODEL_LABELLED,
        "model": labeller.name,
        "narrations": len(narrations),
        "distinct": len(asked),
        "asked": len(waiting),
        "unanswered": counts[""],
        "per_class": {name: counts[name] for name in taxonomy.names},
    }


def _recalled(journal: Path) -> dict[str, Answer]:
    answers = {}
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        with suppress(ValueError, TypeError):  # a line that is torn or changed is asked again
            key, label, reasoning, checksum = json.loads(line)
            if checksum == key_of(key, label, reasoning):
                answers[key] = Answer(label, reasoning)
    return answers


def _ask(labeller: Labeller, questions: dict[str, str], journal: Path, has_answered: bool) -> dict[str, Answer]:
    keys, answers = list(questions), dict[str, Answer]()
    with (
        journal.open("a", encoding="utf-8") as file,
        progress.task(f"Asking {labeller.name} about {len(keys):,} narrations", len(keys)) as update,
        closing(labeller.answers(list(questions.values()))) as arriving,
    ):
        for position, answer in arriving:
            answers[keys[position]] = answer
            if answer.label:
                has_answered = True
                entry = keys[position], *answer
                print("\n" + json.dumps([*entry, key_of(*entry)]), end="", file=file, flush=True)
            elif not has_answered and len(answers) == min(len(keys), _HOPELESS_AFTER):
                raise InputError(
                    f"None of {labeller.name}'s first {len(answers)} replies names a class: {answer.reasoning[:200]!r}",
                    "Choose a model that follows instructions.",
                )
            update(len(answers))
    return answers
