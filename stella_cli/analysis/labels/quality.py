"""How far a set of merged labels can be trusted: agreement, conflicts and coverage (appendix B)."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from stella_cli.analysis.labels.narrations import Narration
from stella_cli.analysis.labels.review import Verdict
from stella_cli.analysis.labels.taxonomy import Taxonomy
from stella_cli.analysis.labels.tiers import Decision

LABEL_S = 1.0  # the time that a label at a moment stands for


def agreement(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The share of pairs that agree, and Cohen's kappa, which is None where chance alone would give all of it."""
    both = list(pairs)
    if not both:
        return {"count": 0, "share": None, "kappa": None}
    firsts, seconds = Counter(a for a, _ in both), Counter(b for _, b in both)
    share = sum(a == b for a, b in both) / len(both)
    chance = sum(count * seconds[label] for label, count in firsts.items()) / len(both) ** 2
    return {"count": len(both), "share": share, "kappa": (share - chance) / (1 - chance) if chance < 1 else None}


def agreements(
    items: dict[str, list[Narration]],
    verdicts: dict[str, list[Verdict]],
    decisions: dict[str, Decision],
    nearest: dict[str, str],
    taxonomy: Taxonomy,
) -> dict[str, Any]:
    """A proposal that was rejected with no correction counts against the model; one that was skipped does not."""
    votes = {item: [verdict.label for verdict in own if not verdict.skipped] for item, own in verdicts.items()}
    judged = [(items[item][0].proposed, decisions[item].label) for item in verdicts if votes[item]]
    judged = [pair for pair in judged if pair[0]]
    neighbours = [(decisions[a].label, decisions[b].label) for a, b in nearest.items() if a in decisions]
    return {
        "model": agreement(judged),
        "per_class": {name: agreement(pair for pair in judged if pair[0] == name)["share"] for name in taxonomy.names},
        "reviewers": agreement(pair for own in votes.values() for pair in itertools.combinations(own[:20], 2)),
        "propagation": agreement(pair for pair in neighbours if all(pair)),
    }


def conflicts(
    items: dict[str, list[Narration]], verdicts: dict[str, list[Verdict]], taxonomy: Taxonomy
) -> dict[str, Any]:
    """Wordings that reviewers gave more than one class."""
    classes: dict[str, set[str]] = {}
    for item, own in verdicts.items():
        classes.setdefault(items[item][0].wording, set()).update(verdict.label for verdict in own if verdict.label)
    found = {wording: sorted(labels) for wording, labels in sorted(classes.items()) if len(labels) > 1}
    pairs = Counter(pair for labels in found.values() for pair in itertools.combinations(labels, 2))
    return {
        "count": len(found),
        "pairs": [
            {"labels": pair, "count": count, "confusable": taxonomy.are_confusable(*pair)}
            for pair, count in pairs.most_common()
        ],
        "narrations": found,
    }


def coverage(narrations: list[Narration], selections: dict[str, list[bool]]) -> dict[str, dict[str, float]]:
    """Each selection's share of the narrations, which are in order of video and time, and of the time from each
    video's first narration to its last."""
    times = np.array([narration.time_s for narration in narrations])
    videos = np.cumsum([False, *(a.video != b.video for a, b in itertools.pairwise(narrations))])

    def seconds(chosen: np.ndarray, longest_step_s: float) -> float:
        begins = np.diff(videos[chosen], prepend=-1) > 0
        return float(np.where(begins, LABEL_S, np.diff(times[chosen], prepend=0).clip(max=longest_step_s)).sum())

    narrated_s = seconds(np.arange(len(times)), np.inf)
    rows = {name: np.flatnonzero(chosen) for name, chosen in selections.items()}
    return {
        name: {"rows": len(own), "narrations": len(own) / len(times), "time": seconds(own, LABEL_S) / narrated_s}
        for name, own in rows.items()
    }
