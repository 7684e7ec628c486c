"""Proposals and verdicts become training labels, in the files and columns of HiT-HAR's authors."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stella_cli.analysis.labels import quality
from stella_cli.analysis.labels.narrations import MODEL_LABELLED, Narration, read_proposals
from stella_cli.analysis.labels.outputs import Outputs
from stella_cli.analysis.labels.review import items_of, read_verdicts
from stella_cli.analysis.labels.taxonomy import Taxonomy
from stella_cli.analysis.labels.tiers import Decision, decide, nearest_reviewed
from stella_cli.data.sheets import write_sheet
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, key_of

REVIEWED, PROPAGATED = "reviewed", "propagated"
_SOURCES = (REVIEWED, PROPAGATED, MODEL_LABELLED)
_HEADER = (
    *("video_uid", "timestamp_sec", "narration_text", "scenario", "action"),
    *("source", "confidence", "tier", "action_id"),
)
_FILES = {"train": "train.csv", "validation": "val.csv", "test": "test.csv"}
# Videos are dealt out in this order, which gives the paper's 70/15/15 and serves all three from three videos on.
_DEAL = (["train", "test", "validation", *["train"] * 4] * 3)[:20]


def merge(
    workspace: Workspace,
    source: Path,
    sheets: Sequence[Path],
    out: Path,
    taxonomy: Taxonomy,
    similarity: float = 0.8,
    unreviewed_weight: float = 0.0,
    overwrite: bool = False,
) -> dict[str, Any]:
    items = items_of(read_proposals(source, taxonomy))
    verdicts = read_verdicts(sheets, items, taxonomy)
    decisions = decide(verdicts, items, taxonomy)
    nearest = nearest_reviewed(items, set(decisions), similarity)

    proposals, outcomes = _outcomes(items, decisions, nearest, unreviewed_weight)
    labelled = [(narration, *outcome) for narration, outcome in zip(proposals, outcomes, strict=True) if outcome]
    if not labelled:
        raise InputError(
            "No narration has an accepted or corrected label.",
            "Fill in a sheet's verdict column and give that sheet, or keep the model's labels with --unreviewed 0.5.",
        )

    scenarios = _scenarios(proposals)
    parts = _parts(proposals, scenarios, source)
    tables = {part: out / "processed_clean" / name for part, name in _FILES.items()}
    scenario_table = out / "labels" / "scenario_labels.csv"
    outputs = Outputs.claim(workspace, [*tables.values(), scenario_table], [source, *sheets], overwrite)
    numbers = {name: number for number, name in enumerate(taxonomy.names)}
    for part, path in tables.items():
        rows = (
            (n.video, n.time_s, n.text, n.scenario, own.label, origin, own.weight, own.tier or "", numbers[own.label])
            for n, own, origin in labelled
            if parts[n.video] == part
        )
        with outputs.writing(path) as draft:
            write_sheet(draft, _HEADER, rows, encoding="utf-8")
    with outputs.writing(scenario_table) as draft:
        write_sheet(draft, ("video_uid", "scenario"), sorted(scenarios.items()), encoding="utf-8")

    origins = [outcome and outcome[1] for outcome in outcomes]
    stages = {REVIEWED: _SOURCES[:1], PROPAGATED: _SOURCES[:2], "all": _SOURCES}
    covered = {stage: [origin in sources for origin in origins] for stage, sources in stages.items()}
    tiers, classes = Counter(own.tier for own in decisions.values()), Counter(own.label for _, own, _ in labelled)
    sizes = Counter(parts[narration.video] for narration, _, _ in labelled)
    return {
        "folder": str(out),
        "files": {part: {"path": str(path), "rows": sizes[part]} for part, path in tables.items()},
        "narrations": len(proposals),
        "reviewed": len(decisions),
        "rows": len(labelled),
        "sources": {source: origins.count(source) for source in _SOURCES},
        "tiers": {str(tier): tiers[tier] for tier in (1, 2, 3, 4)},
        "per_class": {name: classes[name] for name in taxonomy.names},
        "agreement": quality.agreements(items, verdicts, decisions, nearest, taxonomy),
        "conflicts": quality.conflicts(items, verdicts, taxonomy),
        "coverage": quality.coverage(proposals, covered),
    }


def _outcomes(
    items: dict[str, list[Narration]], decisions: dict[str, Decision], nearest: dict[str, str], unreviewed_weight: float
) -> tuple[list[Narration], list[tuple[Decision, str] | None]]:
    """The narrations in order of video and time, and for each that gets a label, the decision and its source."""
    narrations: list[Narration] = []
    outcomes: list[tuple[Decision, str] | None] = []
    for item, alike in items.items():
        decision, first, rest = decisions.get(item) or decisions.get(nearest.get(item, "")), PROPAGATED, PROPAGATED
        if item in decisions:
            first = REVIEWED
        elif not decision and unreviewed_weight:
            decision, first, rest = Decision(alike[0].proposed, 0, unreviewed_weight), MODEL_LABELLED, MODEL_LABELLED
        narrations += alike
        if decision and decision.label:
            outcomes += [(decision, first), *[(decision, rest)] * (len(alike) - 1)]
        else:
            outcomes += [None] * len(alike)
    videos = {video: number for number, video in enumerate(sorted({narration.video for narration in narrations}))}
    order = np.lexsort(([n.time_s for n in narrations], [videos[n.video] for n in narrations])).tolist()
    return [narrations[row] for row in order], [outcomes[row] for row in order]


def _scenarios(proposals: list[Narration]) -> dict[str, str]:
    """The commonest of each video that has any."""
    counts = Counter((proposal.video, proposal.scenario) for proposal in proposals if proposal.scenario)
    return dict(pair for pair, _ in reversed(counts.most_common()))


def _parts(proposals: list[Narration], scenarios: dict[str, str], source: Path) -> dict[str, str]:
    """Each video's split. Verdicts play no part, so another round of review moves no video."""
    given: dict[str, str] = {}
    for proposal in proposals:
        if proposal.part and given.setdefault(proposal.video, proposal.part) != proposal.part:
            raise InputError(f"{source} puts the video {proposal.video} in two splits.", "Give each video one split.")
    videos = sorted(
        {proposal.video for proposal in proposals}, key=lambda name: (scenarios.get(name, ""), key_of(name))
    )
    if given or len(videos) < len(_FILES):
        return dict.fromkeys(videos, "train") | given
    return {video: _DEAL[number % len(_DEAL)] for number, video in enumerate(videos)}
