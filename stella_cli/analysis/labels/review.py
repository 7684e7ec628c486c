"""The review sheet (section 3.2): drawing it, and reading its verdicts back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stella_cli.analysis.labels.narrations import MODEL_LABELLED, Narration, read_proposals
from stella_cli.analysis.labels.outputs import Outputs
from stella_cli.analysis.labels.taxonomy import Taxonomy
from stella_cli.data.sheets import read_sheet, write_sheet
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.workspace import Workspace, file_sha256

_HEADER = (
    *("item", "narration_text", "scenario", "proposed_action", "verdict", "corrected_action", "secondary_action"),
    *("reasoning", "source", "occurrences", "video_uid", "timestamp_sec"),
)
_COLUMNS = {
    "item": (),
    "proposed_action": (),
    "verdict": (),
    "corrected_action": ("correction",),
    "secondary_action": ("secondary",),
}
GOLD, BAD, SKIP = "gold", "bad", "skip"
_VERDICTS = (
    dict.fromkeys(("gold", "good", "ok", "yes", "y", "correct", "right", "true", "1", "\u2713", "\u2714"), GOLD)
    | dict.fromkeys(("bad", "wrong", "no", "n", "incorrect", "false", "0"), BAD)
    | dict.fromkeys(("skip", "skipped", "delete", "deleted", "delete row", "unsure", "?"), SKIP)
)


@dataclass(frozen=True)
class Verdict:
    label: str  # "" where the reviewer named none
    secondary: str = ""
    skipped: bool = False


def items_of(proposals: list[Narration]) -> dict[str, list[Narration]]:
    items: dict[str, list[Narration]] = {}
    for proposal in proposals:
        items.setdefault(proposal.item, []).append(proposal)
    return items


def square_root_quotas(sizes: Sequence[int], total: int) -> list[int]:
    """Seats in proportion to the square root of each size, by Sainte-Laguë; a full class passes its seats on."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    claims = np.concatenate([np.sqrt(size) / (2 * np.arange(size) + 1) for size in sizes])
    claims[(np.cumsum(sizes) - sizes)[np.array(sizes) > 0]] += len(owners)  # no class goes without a first seat
    return np.bincount(owners[np.argsort(-claims, kind="stable")[:total]], minlength=len(sizes)).tolist()


def sample(
    workspace: Workspace,
    source: Path,
    out: Path,
    taxonomy: Taxonomy,
    size: int,
    reviewed: Sequence[Path] = (),
    seed: int = 0,
    separator: str = ",",
    overwrite: bool = False,
) -> dict[str, Any]:
    proposals = read_proposals(source, taxonomy)
    items = items_of(proposals)
    done = read_verdicts(reviewed, items, taxonomy)
    outputs = Outputs.claim(workspace, [out], [source, *reviewed], overwrite)
    classes: dict[str, list[list[Narration]]] = {name: [] for name in (*taxonomy.names, "")}
    for item in sorted(items.keys() - done.keys()):
        classes[items[item][0].proposed].append(items[item])
    if not any(classes.values()):
        raise InputError("Every narration has a verdict already.", "Run `stella labels merge`.")

    random, drawn = np.random.default_rng(seed), []
    quotas = square_root_quotas([len(own) for own in classes.values()], size)
    for own, quota in zip(classes.values(), quotas, strict=True):
        if quota:  # a common wording is likelier, since its verdict labels more
            weights = np.sqrt([len(alike) for alike in own])
            drawn += [own[n] for n in random.choice(len(own), quota, replace=False, p=weights / weights.sum())]
    rows = (
        (p.item, p.text, p.scenario, p.proposed, "", "", "", p.reasoning, MODEL_LABELLED, len(alike), p.video, p.time_s)
        for alike in (drawn[n] for n in random.permutation(len(drawn)))
        for p in alike[:1]
    )
    with outputs.writing(out) as draft:
        write_sheet(draft, _HEADER, rows, separator)
    return {
        "sheet": str(out),
        "proposals": str(source),
        "narrations": len(proposals),
        "distinct": len(items),
        "already_reviewed": len(done),
        "rows": len(drawn),
        "covers": sum(map(len, drawn)) / len(proposals),
        "per_class": {
            name: {"distinct": len(own), "rows": quota}
            for (name, own), quota in zip(classes.items(), quotas, strict=True)
            if name or own
        },
    }


def read_verdicts(
    sheets: Sequence[Path], items: dict[str, list[Narration]], taxonomy: Taxonomy
) -> dict[str, list[Verdict]]:
    """Every verdict on each item. A row with nothing filled in has not been reviewed."""
    verdicts: dict[str, list[Verdict]] = {}
    seen = set()
    for sheet in sheets:
        rows = read_sheet(sheet, _COLUMNS, ("item", "verdict"))
        if (digest := file_sha256(sheet)) in seen:
            log.warning("%s is the same as an earlier sheet, so it counts once.", sheet)
            continue
        seen.add(digest)
        for where, cells in rows:
            item = cells["item"].lower()
            if item in items:
                if verdict := _verdict(where, cells, items[item][0].proposed, taxonomy):
                    verdicts.setdefault(item, []).append(verdict)
            elif cells["verdict"] or cells["corrected_action"]:
                raise InputError(
                    f"{where} has a verdict on the item {item[:40]!r}, which is not among these proposals.",
                    "Give the proposals that the sheet was drawn from, and leave its `item` column as it was.",
                )
    return verdicts


def _verdict(where: str, cells: dict[str, str], proposed: str, taxonomy: Taxonomy) -> Verdict | None:
    word = cells["verdict"].casefold().rstrip(".!")
    verdict, named = _VERDICTS.get(word), {taxonomy.required(cells["corrected_action"], where)}
    if word and not verdict:
        if not taxonomy.find(word):
            raise InputError(f"{where} has the verdict {word[:40]!r}.", "Write gold, bad or skip, or the right class.")
        named.add(taxonomy.required(word, where))
    named |= {taxonomy.required(cells["proposed_action"], where)} - {proposed}  # typed over the proposal
    named -= {""}
    if verdict == SKIP:
        return Verdict("", skipped=True)
    if len(named) > 1 or (named and verdict and (verdict == GOLD) != (proposed in named) and proposed):
        raise InputError(
            f"{where} contradicts itself: {word or 'no verdict'} on {proposed}, but also {', '.join(sorted(named))}.",
            "Write gold to accept the proposal, or bad and another class in corrected_action.",
        )
    secondary = taxonomy.required(cells["secondary_action"], where)
    if not (verdict or named):
        if secondary:
            raise InputError(f"{where} has a secondary_action but no verdict.", "Write gold, bad or skip.")
        return None
    label = named.pop() if named else proposed if verdict == GOLD else ""
    return Verdict(label, secondary if secondary != label else "")
