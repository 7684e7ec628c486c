"""The whole analysis of a data set, and of a model's view of it, as one JSON document."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.manifold import TSNE
from sklearn.preprocessing import StandardScaler

from stella_cli import progress
from stella_cli.analysis import advice, features, separability
from stella_cli.analysis.ceiling import NEIGHBOURS, Votes, f1_scores, knn_ceiling
from stella_cli.analysis.observations import Observations, at_most, observe
from stella_cli.analysis.transitions import transitions
from stella_cli.data.corpus import Corpus
from stella_cli.data.prepare import Prepared, Signature
from stella_cli.data.windows import Windows
from stella_cli.runtime.errors import InputError

MOST_LABELS = 100
_MOST_WINDOWS = 40_000
_RECORDINGS_PER_LABEL = 250
_KERNEL_WINDOWS_PER_LABEL = 750
_GAUSSIAN_VALUES_PER_LABEL = 2_000_000
_MAP_POINTS = 1500


@dataclass(frozen=True)
class ModelView:
    facts: dict[str, Any]  # says which model it is
    scores: np.ndarray  # for every validation window
    embed: Callable[[Windows], np.ndarray]


def analyze(
    prepared: Prepared,
    corpus: Corpus,
    model: ModelView | None = None,
    permutations: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Nothing here reads `prepared.test`."""
    signature, labels, random = prepared.signature, prepared.signature.labels, np.random.default_rng(seed)
    if len(labels) > MOST_LABELS:
        raise InputError(
            f"The data has {len(labels)} labels, and an analysis compares every pair of at most {MOST_LABELS}.",
            "Merge some, or leave them out, under [data.labels] in a profile.",
        )
    everything = observe(prepared, corpus)
    count = len(everything.windows)
    seen = everything.subset(np.sort(random.permutation(count)[:_MOST_WINDOWS]))
    windows = seen.windows
    with progress.task("Finding the ceiling of window statistics"):
        statistics = features.statistics(windows, signature)
        ceiling = knn_ceiling(statistics, windows.labels, len(labels), windows.subjects, seen.recordings)
    standardised = StandardScaler().fit_transform(statistics).astype(np.float32)

    judges = {"knn": ceiling.votes} if ceiling else {}
    if model:
        judges["model"] = Votes(prepared.validation.labels, softmax(model.scores, axis=1))
    confusions = {name: votes.confusion([[n] for n in range(len(labels))]) for name, votes in judges.items()}
    scores = {name: f1_scores(confusion) for name, confusion in confusions.items()}
    summaries = {
        name: {"macro_f1": float(np.nanmean(scores[name])), "windows": int(own.sum()), "confusion": own.tolist()}
        for name, own in confusions.items()
    }
    sizes = np.bincount(everything.windows.labels, minlength=len(labels))
    permutations = permutations or separability.permutations_for(math.comb(len(labels), 2))
    pairs = _distances(seen, standardised, signature, permutations, random)
    _add_errors(pairs, confusions)
    mapped = prepared.validation if model else windows
    shown = at_most(mapped.labels, _MAP_POINTS // len(labels), random)
    points = model.embed(mapped.subset(shown)) if model else standardised[shown]
    homes = corpus.bouts.recordings[np.searchsorted(corpus.bouts.ends, mapped.starts[shown], side="right")]
    result = {
        "labels": list(labels),
        "subjects": list(dict.fromkeys(everything.windows.subjects.tolist())),
        "held_out": prepared.held_out,
        "recordings": len(np.unique(everything.recordings)),
        "windows": count,
        "window_s": signature.window_samples / signature.rate_hz,
        "seed": seed,
        "permutations": permutations,
        "alpha": separability.ALPHA,
        "ceiling": ceiling
        and summaries["knn"]
        | {"neighbours": NEIGHBOURS, "features": statistics.shape[1]}
        | {"grouped_by": ceiling.grouped_by, "folds": ceiling.folds},
        "model": model and model.facts | summaries["model"],
        "per_class": {
            label: {"windows": int(sizes[n])} | {f"{name}_f1": _at(scores.get(name), n) for name in ("knn", "model")}
            for n, label in enumerate(labels)
        },
        "pairs": list(pairs.values()),
        "merges": advice.merge_ladder(judges, labels),
        "transitions": transitions(everything, len(labels), signature.rate_hz),
        "tsne": {
            "of": "embeddings" if model else "window statistics",
            "points": _tsne(points, seed),
            "labels": mapped.labels[shown].tolist(),
            "scenarios": [corpus.recordings[home].scenario for home in homes],
        },
    }
    return result | {"advice": advice.advice(result)}


def _distances(
    seen: Observations, points: np.ndarray, signature: Signature, permutations: int, random: np.random.Generator
) -> dict[tuple[int, int], dict[str, Any]]:
    windows, gamma = seen.windows, separability.kernel_gamma(points)
    # Every label prefers the same recordings, so those that hold several labels stay paired.
    turn = random.permutation(seen.recordings.max() + 1)[seen.recordings]
    samples, members = {}, {}
    for label in np.unique(windows.labels).tolist():
        own = np.flatnonzero(windows.labels == label)
        some = random.permutation(own)[: _GAUSSIAN_VALUES_PER_LABEL // (windows.length * len(signature.channels)) + 1]
        samples[label] = features.with_norms(windows.take(some), signature)
        kept = np.unique(turn[own])[:_RECORDINGS_PER_LABEL]
        own = own[np.isin(turn[own], kept)]
        members[label] = own[at_most(turn[own], _KERNEL_WINDOWS_PER_LABEL // len(kept), random)]
    spread = np.max([own.std(axis=(0, 2), dtype=np.float64) for own in samples.values()], axis=0)
    gaussians = {
        label: separability.Gaussian.fit(own.mT.reshape(-1, len(spread)) / np.where(spread > 0, spread, 1))
        for label, own in samples.items()
    }

    pairs, count = {}, math.comb(len(members), 2)
    with progress.task("Testing each pair of classes", count) as update:
        for a, b in itertools.combinations(members, 2):
            both = np.concatenate([members[a], members[b]])
            groups = seen.recordings[both], windows.subjects[both]
            test = separability.compare(points[both], windows.labels[both] == a, *groups, gamma, permutations, random)
            testable = test.smallest_p * count < separability.ALPHA
            pairs[a, b] = {
                "labels": [signature.labels[a], signature.labels[b]],
                "bhattacharyya": separability.bhattacharyya(gaussians[a], gaussians[b]),
                "mmd2": test.mmd2,
                "p": test.p,
                "p_bonferroni": min(1.0, test.p * count),
                "significant": test.p * count < separability.ALPHA if testable else None,
            }
            update(len(pairs))
    return pairs


def _add_errors(pairs: dict[tuple[int, int], dict[str, Any]], confusions: dict[str, np.ndarray]) -> None:
    errors = {name: advice.pair_errors(confusion) for name, confusion in confusions.items()}
    confused = advice.confused_pairs(list(confusions.values())) if confusions else None
    for cell, pair in pairs.items():
        pair |= {f"{name}_error": _at(errors.get(name), cell) for name in ("knn", "model")}
        pair["confused"] = bool(_at(confused, cell))


def _at(values: np.ndarray | None, index: int | tuple[int, int]) -> float | None:
    return None if values is None or np.isnan(values[index]) else float(values[index])


def _tsne(points: np.ndarray, seed: int) -> list[list[float]]:
    if len(np.unique(points, axis=0)) < 5:
        return []
    with progress.task("Laying out the t-SNE map"):
        layout = TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=500, random_state=seed)
        places = layout.fit_transform(points).astype(np.float64)
    return places.round(2).tolist()
