"""Narrations: what someone did at a moment of a recording, in words; and a model's proposals for them."""

import functools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stella_cli.analysis.labels.taxonomy import Taxonomy
from stella_cli.data.recording import part_named
from stella_cli.data.sheets import read_sheet, require_file, tidy, write_sheet
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import Layout
from stella_cli.workspace import key_of

MODEL_LABELLED = "model-labelled"
LONGEST_NARRATION = 2000
_COLUMNS = {
    "video_uid": ("video", "video_id", "recording", "file"),
    "timestamp_sec": ("timestamp_s", "time_s", "time_sec", "seconds", "timestamp", "time"),
    "narration_text": ("narration", "text"),
    "scenario": (),
    "split": (),
}
_REQUIRED = ("video_uid", "timestamp_sec", "narration_text")
_PROPOSAL_COLUMNS = ("proposed_action", "reasoning", "source", "model")
_NUMBERS = Layout(";", decimal_comma=True)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Ego4D's markup: "#C C opens a door" is the wearer, and "#O" is someone else.
_TAGS = re.compile(r"^\s*(?:#\s?c\b\s*)?(?:c\s+)?|#(?:unsure|summary)\b", re.IGNORECASE)
_SOMEONE_ELSE = re.compile(r"#\s?o\b", re.IGNORECASE)
_ARTICLES = {"a", "an", "the"}
_SUBJECTS = {"i", "he", "she", "they", "person", "wearer", "user", "participant", "man", "woman"}


@dataclass(frozen=True, slots=True)
class Narration:
    video: str
    time_s: float
    text: str
    scenario: str = ""
    part: str = ""  # "train", "validation" or "test", where the table says which
    proposed: str = ""  # "" until a model has named a class
    reasoning: str = ""

    @property
    def wording(self) -> str:
        return wording(self.text)

    @property
    def item(self) -> str:
        """Names what one verdict covers: a wording, with the class proposed for it."""
        return _item(self.wording, self.proposed)


def untagged(text: str) -> str:
    return _TAGS.sub("", text).strip() or text


@functools.cache
def wording(text: str) -> str:
    """Lower case, with no tags, articles or closing punctuation."""
    words = unicodedata.normalize("NFKC", untagged(text)).casefold().rstrip(" .,;:!?\u3002").split()
    return " ".join(word for word in words if word not in _ARTICLES) or text


def verb(wording: str) -> str:
    return next((word for word in wording.split() if word not in _SUBJECTS), "")


@functools.cache
def _item(wording: str, proposed: str) -> str:
    return f"n{key_of(wording, proposed)}"  # the letter keeps a spreadsheet from taking it for a number


def read_narrations(path: Path) -> list[Narration]:
    """From a table, or from Ego4D's narration.json."""
    rows = _ego4d_rows(path) if path.suffix.lower() == ".json" else read_sheet(path, _COLUMNS, _REQUIRED)
    return _narrations(rows, path)


def read_proposals(path: Path, taxonomy: Taxonomy) -> list[Narration]:
    rows = read_sheet(path, _COLUMNS | dict.fromkeys(_PROPOSAL_COLUMNS[:2], ()), (*_REQUIRED, "proposed_action"))
    named = (
        (where, cells | {"proposed_action": taxonomy.required(cells["proposed_action"], where)})
        for where, cells in rows
    )
    return _narrations(named, path)


def write_proposals(path: Path, proposals: list[Narration], model: str) -> None:
    """Its class column is not called `action`, so that training never takes this file for labels."""
    rows = (
        (p.video, p.time_s, p.text, p.scenario, p.part, p.proposed, p.reasoning, MODEL_LABELLED, model)
        for p in proposals
    )
    write_sheet(path, (*_COLUMNS, *_PROPOSAL_COLUMNS), rows)


def _narrations(rows: Iterable[tuple[str, dict[str, str]]], path: Path) -> list[Narration]:
    filled = [(where, cells) for where, cells in rows if cells["narration_text"]]
    own = [(where, cells) for where, cells in filled if not _SOMEONE_ELSE.match(cells["narration_text"])]
    if len(own) < len(filled):
        log.info("Left out %d narrations tagged #O, which are not about the wearer.", len(filled) - len(own))
    if not own:
        raise InputError(f"{path} holds no narrations.", f"Give a row for each: {', '.join(_REQUIRED)}.")
    grouping = _thousands_mark({cells["timestamp_sec"] for _, cells in own}, path)
    return list(dict.fromkeys(_narration(where, cells, grouping) for where, cells in own))


def _narration(where: str, cells: dict[str, str], grouping: str) -> Narration:
    video, text, scenario, split = (
        cells["video_uid"],
        cells["narration_text"],
        cells["scenario"],
        cells["split"],
    )
    if "\ufffd" in video + text + scenario:
        raise InputError(f"{where} is not UTF-8 text.", 'Save the file as "CSV UTF-8".')
    if not video:
        raise InputError(f"{where} names no video.", "Fill in video_uid on every row: the recording's file name.")
    if len(text) + len(scenario) > LONGEST_NARRATION:
        raise InputError(f"{where} has more than {LONGEST_NARRATION:,} characters.", "Give one action per row.")
    if split and not part_named(split):
        raise InputError(f"{where} has the split {split[:40]!r}.", "Write train, val or test, or leave it empty.")
    time_s, part = _seconds(cells["timestamp_sec"], grouping, where), part_named(split)
    return Narration(video, time_s, text, scenario, part, cells.get("proposed_action", ""), cells.get("reasoning", ""))


def _thousands_mark(times: set[str], path: Path) -> str:
    """What 1,204 means is settled by the column's other cells."""
    doubtful = set(filter(_GROUPED.fullmatch, times))
    decimal_marks = {found[1] for time in times - doubtful if (found := re.search(r"([.,])\d+$", time))}
    if len(decimal_marks) == 1:
        return "." if "," in decimal_marks else ","
    if (example := next((time for time in doubtful if "," in time), None)) and times != doubtful:
        raise InputError(
            f"In {path}, the comma of {example} may mark decimals or thousands.",
            "Save it without thousands separators.",
        )
    return " "


def _seconds(text: str, grouping: str, where: str) -> float:
    """Seconds, or a video player's m:ss or h:mm:ss."""
    fields = re.sub(rf"(?<=\d)[ {grouping}](?=\d{{3}}\b)", "", unicodedata.normalize("NFKC", text)).split(":")
    seconds = sum(_NUMBERS.number(field) * 60**place for place, field in enumerate(reversed(fields[-3:])))
    if len(fields) > 3 or not math.isfinite(seconds):
        raise InputError(f"{where} has the time {text[:40]!r}.", "Give seconds from the start, as in 75.5 or 1:15.5.")
    return seconds


def _ego4d_rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    require_file(path)
    try:
        for video, passes in json.loads(path.read_bytes()).items():
            for name in ("narration_pass_1", "narration_pass_2"):
                for entry in passes.get(name, {}).get("narrations", ()):
                    cells = {"video_uid": tidy(video)} | {key: tidy(str(entry[key])) for key in _REQUIRED[1:]}
                    yield f"Video {video[:80]} in {path}", dict.fromkeys(_COLUMNS, "") | cells
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not laid out like Ego4D's narration.json ({error!r:.200}).",
            "Give that file, or a CSV with video_uid, timestamp_sec and narration_text.",
        ) from error
