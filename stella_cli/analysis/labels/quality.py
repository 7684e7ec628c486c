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


def coverage(labelled: list[Narration], everything: list[Narration]) -> dict[str, float]:
    """Shares of the narrations, and of the time from each video's first narration to its last."""
    narrated_s = sum(times[-1] - times[0] + LABEL_S for times in _times_by_video(everything))
    labelled_s = sum(np.minimum(np.diff(times), LABEL_S).sum() + LABEL_S for times in _times_by_video(labelled))
    return {
        "rows": len(labelled),
        "narrations": len(labelled) / len(everything),
        "time": float(labelled_s / narrated_s),
    }


def _times_by_video(narrations: list[Narration]) -> Iterable[list[float]]:
    times: dict[str, list[float]] = {}
    for narration in narrations:
        times.setdefault(narration.video, []).append(narration.time_s)
    return map(sorted, times.values())
