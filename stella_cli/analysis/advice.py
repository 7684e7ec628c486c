"""Which classes to merge, what that gains, and the sentences that say so."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stella_cli.analysis.ceiling import Votes, f1_scores
from stella_cli.data.recording import same_text
from stella_cli.runtime.channels import listed

CONFUSED = 0.25  # half way from perfect to a coin toss
_DISTINCT = 0.1
_FEWEST_WINDOWS = 10  # of a class, to judge it by
_SMALLEST_SHARE = 0.1  # of one class's windows that must land in the other; fewer are strays
JOINER = " or "


def pair_errors(confusion: np.ndarray) -> np.ndarray:
    """How often each of two classes is taken for the other when it is taken for either, averaged over both.

    0.5 is a coin toss, whatever the classes' sizes. NaN where one of them has too few windows.
    """
    mistaken = confusion / np.maximum(confusion + np.diag(confusion)[:, None], 1)
    errors = (mistaken + mistaken.T) / 2
    few = confusion.sum(1) < _FEWEST_WINDOWS
    errors[few] = errors[:, few] = np.nan
    return errors


def confused_pairs(confusions: Sequence[np.ndarray]) -> np.ndarray:
    """The error of the best judge for each pair that every judge confuses, above the diagonal; elsewhere 0."""
    errors = []
    for confusion in confusions:
        shares = confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
        errors.append(pair_errors(confusion) * (np.maximum(shares, shares.T) >= _SMALLEST_SHARE))
    best = np.triu(np.nan_to_num(np.fmin.reduce(errors)), 1)
    return best * (best >= CONFUSED)


def merge_ladder(judges: dict[str, Votes], labels: Sequence[str]) -> list[dict[str, Any]]:
    """The labels as they are, then after merging the most confused pair, and so on while one is left."""
    groups = [[label] for label in range(len(labels))]
    steps: list[dict[str, Any]] = []
    step: dict[str, Any] = {"merged": [], "error": None}
    distinct = np.any([pair_errors(votes.confusion(groups)) < _DISTINCT for votes in judges.values()], axis=0)
    while judges:
        confusions = {name: votes.confusion(groups) for name, votes in judges.items()}
        scores = {name: float(np.nanmean(f1_scores(confusion))) for name, confusion in confusions.items()}
        merged = [[labels[label] for label in group] for group in groups if len(group) > 1]
        steps.append(step | {"classes": len(groups), "groups": merged, "macro_f1": scores})
        errors = confused_pairs(list(confusions.values()))
        for a, b in np.argwhere(errors):  # a chain of confusions must not join two classes that are plainly distinct
            errors[a, b] *= not distinct[np.ix_(groups[a], groups[b])].any()
        if len(groups) == 2 or not errors.any():
            break
        kept, gone = np.unravel_index(errors.argmax(), errors.shape)
        groups[kept] = sorted(groups[kept] + groups.pop(gone))
        step = {"merged": [labels[label] for label in groups[kept]], "error": float(errors.max())}
    return steps


def merged_labels(groups: list[list[str]], renamed: dict[str, str]) -> dict[str, str]:
    """A profile's `[data.labels]` with the groups merged. Its keys are the labels as the files spell them."""
    names = {label: JOINER.join(group) for group in groups for label in group}
    by_text = {same_text(label): name for label, name in names.items()}
    taken = {same_text(old) for old in renamed}
    return {old: by_text.get(same_text(new), new) for old, new in renamed.items()} | {
        label: name for label, name in names.items() if same_text(label) not in taken
    }


def advice(result: dict[str, Any]) -> list[str]:
    if not result["merges"]:
        return ["There are too few windows to judge any class. Record more, or shorten --window."]
    sentences = _on_merging(result) + _on_the_model(result)
    ceiling = result["ceiling"]
    if ceiling and ceiling["grouped_by"] != "subject":
        sentences.append(
            f"The folds hold out {'recordings' if ceiling['grouped_by'] == 'recording' else 'stretches of time'}, "
            "not people, so expect lower scores for a new wearer."
        )
    if unjudged := [label for label, own in result["per_class"].items() if not _judged(own)]:
        sentences.append(f"Too little data to judge {listed(unjudged)}. Record more, with more people.")
    return sentences


def _judged(label: dict[str, Any]) -> bool:
    return label["windows"] >= _FEWEST_WINDOWS and (label["knn_f1"], label["model_f1"]) != (None, None)


def _on_merging(result: dict[str, Any]) -> list[str]:
    first, last = result["merges"][0], result["merges"][-1]
    confused = [pair for pair in result["pairs"] if pair["confused"]]
    if not confused:
        judged = [pair for pair in result["pairs"] if (pair["knn_error"], pair["model_error"]) != (None, None)]
        return [
            f"There is nothing to merge. The closest classes, {' and '.join(pair['labels'])}, are mixed up "
            f"{_error(pair):.0%} of the time; chance is 50%."
            for pair in sorted(judged, key=_error)[-1:]
        ]
    judge = "neither window statistics nor the model can" if result["model"] else "window statistics cannot"
    sentences = []
    for group in last["groups"] or [confused[0]["labels"]]:
        worst = max((pair for pair in confused if set(pair["labels"]) <= set(group)), key=_error, default=None)
        who = "They" if len(group) == 2 or not worst else f"The worst two, {' and '.join(worst['labels'])},"
        sentences.append(
            f"With this sensor and {result['window_s']:g} s windows, {judge} tell apart {listed(group[:-1], 40)} and "
            f"{group[-1]}." + (f" {who} are mixed up {_error(worst):.0%} of the time; chance is 50%." if worst else "")
        )
    if last["groups"]:
        names = {"knn": "window statistics", "model": "the model, without retraining"}
        gains = [f"{first['macro_f1'][key]:.3f} to {f1:.3f} ({names[key]})" for key, f1 in last["macro_f1"].items()]
        sentences.append(
            f"Merged into {last['classes']} classes from {first['classes']}, macro F1 goes from {' and '.join(gains)}. "
            "Fewer classes are an easier task, so merge only those that your product can treat alike."
        )
    sentences.append("To keep them apart, try a longer --window, a model with context, or another sensor or place.")
    return sentences


def _on_the_model(result: dict[str, Any]) -> list[str]:
    if not result["model"]:
        hard = any(pair["confused"] for pair in result["pairs"])
        return ["A trained model may separate more. Train one and analyze again before you merge."] if hard else []
    sentences = []
    for better, worse, sentence in (
        ("model_error", "knn_error", "The model separates what window statistics confuse, so keep these apart: {}."),
        ("knn_error", "model_error", "The model confuses what window statistics separate, so train longer: {}."),
    ):
        pairs = [pair for pair in result["pairs"] if None not in (pair[better], pair[worse])]
        clear = [pair for pair in pairs if pair[better] + 0.1 <= pair[worse] and pair[better] < CONFUSED <= pair[worse]]
        if clear:
            sentences.append(sentence.format(listed([" and ".join(pair["labels"]) for pair in clear], 6)))
    return sentences


def _error(pair: dict[str, Any]) -> float:
    return min(pair[key] for key in ("knn_error", "model_error") if pair[key] is not None)
