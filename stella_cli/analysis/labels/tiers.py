"""From verdicts to a label with a quality tier and a weight (section 3.3), and on to near-duplicate narrations."""

from collections import Counter
from dataclasses import dataclass

from stella_cli.analysis.labels.narrations import Narration, verb
from stella_cli.analysis.labels.review import Verdict
from stella_cli.analysis.labels.similarity import most_alike, trigram_vectors
from stella_cli.analysis.labels.taxonomy import Taxonomy

_AMBIGUOUS_FROM = 3  # classes that reviewers have put one verb in
# Small words that turn a narration round, however alike the rest is.
_TURNING_WORDS = frozenset(("not", "no", "never", "without", "up", "down", "for", "at", "around", "off", "out", "back"))


@dataclass(frozen=True)
class Decision:
    label: str
    tier: int
    weight: float


EXCLUDED = Decision("", 4, 0.0)


def decide(
    verdicts: dict[str, list[Verdict]], items: dict[str, list[Narration]], taxonomy: Taxonomy
) -> dict[str, Decision]:
    labels = {item: _majority(own) for item, own in verdicts.items()}
    classes_per_verb = Counter(
        word for word, _ in {(verb(items[item][0].wording), label) for item, label in labels.items() if label}
    )
    ambiguous = {word for word, count in classes_per_verb.items() if count >= _AMBIGUOUS_FROM}
    ambiguous |= {word.casefold() for word in taxonomy.ambiguous_verbs}

    def decision(narration: Narration, label: str, own: list[Verdict]) -> Decision:
        if not label:
            return EXCLUDED
        disputed = any(verdict.label != label and not verdict.skipped for verdict in own)
        if label != narration.proposed:
            return Decision(label, 3, 0.5 if disputed or taxonomy.are_confusable(label, narration.proposed) else 0.7)
        doubted = disputed or any(verdict.secondary or verdict.skipped for verdict in own)
        return Decision(label, 2, 0.8) if doubted or verb(narration.wording) in ambiguous else Decision(label, 1, 1.0)

    return {item: decision(items[item][0], label, verdicts[item]) for item, label in labels.items()}


def _majority(verdicts: list[Verdict]) -> str:
    """The label of more than half of those who did not skip."""
    votes = Counter(verdict.label for verdict in verdicts if not verdict.skipped)
    return next((label for label, count in votes.items() if count > votes.total() / 2), "")


def nearest_reviewed(items: dict[str, list[Narration]], reviewed: set[str], similarity: float) -> dict[str, str]:
    """For each item that has one, the most alike other item with a verdict, the same verb and the same proposal."""
    if similarity >= 1 or not reviewed:
        return {}
    names = sorted(items)
    wordings = [items[name][0].wording for name in names]
    vectors = trigram_vectors(wordings)
    families: dict[object, list[int]] = {}
    for number, (name, wording) in enumerate(zip(names, wordings, strict=True)):
        family = items[name][0].proposed, verb(wording), _TURNING_WORDS.intersection(wording.split())
        families.setdefault(family, []).append(number)
    nearest: dict[str, str] = {}
    for members in families.values():
        sources = [number for number in members if names[number] in reviewed]
        if sources and len(members) > 1:
            nearest |= {names[a]: names[b] for a, b in most_alike(vectors, members, sources, similarity)}
    return nearest
