"""Proposals and verdicts become training labels, in the files and columns of HiT-HAR's authors."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
    proposals = read_proposals(source, taxonomy)
    items = items_of(proposals)
    verdicts = read_verdicts(sheets, items, taxonomy)
    decisions = decide(verdicts, items, taxonomy)
    nearest = nearest_reviewed(items, set(decisions), similarity)

    labelled: list[tuple[Narration, Decision, str]] = []
    for item, alike in items.items():
        if decision := decisions.get(item) or decisions.get(nearest.get(item, "")):
            sources = [REVIEWED if item in decisions else PROPAGATED] + [PROPAGATED] * (len(alike) - 1)
        else:
            decision, sources = Decision(alike[0].proposed, 0, unreviewed_weight), [MODEL_LABELLED] * len(alike)
        if decision.label and decision.weight:
            labelled += [(narration, decision, origin) for narration, origin in zip(alike, sources, strict=True)]
    if not labelled:
        raise InputError(
            "No narration has an accepted or corrected label.",
            "Fill in a sheet's verdict column and give that sheet, or keep the model's labels with --unreviewed 0.5.",
        )
    labelled.sort(key=lambda row: (row[0].video, row[0].time_s))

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

    def covered(*sources: str) -> dict[str, float]:
        return quality.coverage([narration for narration, _, origin in labelled if origin in sources], proposals)

    tiers, classes = Counter(own.tier for own in decisions.values()), Counter(own.label for _, own, _ in labelled)
    sizes = Counter(parts[narration.video] for narration, _, _ in labelled)
    return {
        "folder": str(out),
        "files": {part: {"path": str(path), "rows": sizes[part]} for part, path in tables.items()},
        "narrations": len(proposals),
        "reviewed": len(decisions),
        "rows": len(labelled),
        "sources": dict.fromkeys((REVIEWED, PROPAGATED, MODEL_LABELLED), 0) | Counter(row[2] for row in labelled),
        "tiers": {str(tier): tiers[tier] for tier in (1, 2, 3, 4)},
        "per_class": {name: classes[name] for name in taxonomy.names},
        "agreement": quality.agreements(items, verdicts, decisions, nearest, taxonomy),
        "conflicts": quality.conflicts(items, verdicts, taxonomy),
        "coverage": {
            REVIEWED: covered(REVIEWED),
            PROPAGATED: covered(REVIEWED, PROPAGATED),
            "all": covered(REVIEWED, PROPAGATED, MODEL_LABELLED),
        },
    }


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
