"""Narrations: what someone did at a moment of a recording, in words; and a model's proposals for them."""

import functools
import hashlib
import json
import math
import re
import unicodedata
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from stella_cli.analysis.labels.taxonomy import Taxonomy
from stella_cli.data.recording import part_named
from stella_cli.data.sheets import Sheet, read_sheet, require_file, tidy, write_sheet
from stella_cli.progress import log
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import Layout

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


class Narration(NamedTuple):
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
    return " ".join([word for word in words if word not in _ARTICLES]) or text


def verb(wording: str) -> str:
    return next((word for word in wording.split() if word not in _SUBJECTS), "")


@functools.cache
def _item(wording: str, proposed: str) -> str:
    digest = hashlib.sha256(f"{wording}\n{proposed}".encode()).hexdigest()
    return f"n{digest[:12]}"  # the letter keeps a spreadsheet from taking it for a number


def read_narrations(path: Path) -> list[Narration]:
    """From a table, or from Ego4D's narration.json."""
    return _narrations(_ego4d_sheet(path) if path.suffix.lower() == ".json" else read_sheet(path, _COLUMNS, _REQUIRED))


def read_proposals(path: Path, taxonomy: Taxonomy) -> list[Narration]:
    sheet = read_sheet(path, _COLUMNS | dict.fromkeys(_PROPOSAL_COLUMNS[:2], ()), (*_REQUIRED, "proposed_action"))
    return _narrations(sheet, taxonomy)


def write_proposals(path: Path, proposals: list[Narration], model: str) -> None:
    """Its class column is not called `action`, so that training never takes this file for labels."""
    rows = (
        (p.video, p.time_s, p.text, p.scenario, p.part, p.proposed, p.reasoning, MODEL_LABELLED, model)
        for p in proposals
    )
    write_sheet(path, (*_COLUMNS, *_PROPOSAL_COLUMNS), rows)


def _narrations(sheet: Sheet, taxonomy: Taxonomy | None = None) -> list[Narration]:
    """With a taxonomy, the sheet holds proposals."""
    filled = sheet.only(list(map(bool, sheet.columns["narration_text"])))
    own = filled.only([not _SOMEONE_ELSE.match(text) for text in filled.columns["narration_text"]])
    if others := len(filled.places) - len(own.places):
        log.info("Left out %d narrations tagged #O, which are not about the wearer.", others)
    if not own.places:
        raise InputError(f"{sheet.path} holds no narrations.", f"Give a row for each: {', '.join(_REQUIRED)}.")
    grouping = _thousands_mark(set(own.columns["timestamp_sec"]), sheet.path)
    columns: list[list] = [
        own.parsed("video_uid", _video),
        own.parsed("timestamp_sec", functools.partial(_seconds, re.compile(rf"(?<=\d)[ {grouping}](?=\d{{3}}\b)"))),
        own.parsed("narration_text", _text),
        own.parsed("scenario", _text),
        own.parsed("split", _part),
        *([own.parsed("proposed_action", taxonomy.required), own.columns["reasoning"]] if taxonomy else []),
    ]
    return list(dict.fromkeys(starmap(Narration, zip(*columns, strict=True))))


def _text(cell: str) -> str:
    if "\ufffd" in cell:
        raise InputError("this is not UTF-8 text.", 'Save the file as "CSV UTF-8".')
    if len(cell) > LONGEST_NARRATION:
        raise InputError(f"a cell has more than {LONGEST_NARRATION:,} characters.", "Give one action per row.")
    return cell


def _video(cell: str) -> str:
    if not cell:
        raise InputError("no video is named.", "Fill in video_uid on every row: the recording's file name.")
    return _text(cell)


def _part(cell: str) -> str:
    if cell and not part_named(cell):
        raise InputError(f"{cell[:40]!r} is not a split.", "Write train, val or test, or leave it empty.")
    return part_named(cell)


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


def _seconds(grouping: re.Pattern[str], text: str) -> float:
    """Seconds, or a video player's m:ss or h:mm:ss."""
    fields = grouping.sub("", unicodedata.normalize("NFKC", text)).split(":")
    seconds = 0.0
    for field in fields:
        seconds = 60 * seconds + _NUMBERS.number(field)
    if len(fields) > 3 or not math.isfinite(seconds):
        raise InputError(f"{text[:40]!r} is not a time.", "Give seconds from the start, as in 75.5 or 1:15.5.")
    return seconds


def _ego4d_sheet(path: Path) -> Sheet:
    require_file(path)
    try:
        entries = [
            {**entry, "video_uid": video}
            for video, passes in json.loads(path.read_bytes()).items()
            for name in ("narration_pass_1", "narration_pass_2")
            for entry in passes.get(name, {}).get("narrations", ())
        ]
        columns = {
            name: ["" if entry[name] is None else tidy(str(entry[name])) for entry in entries] for name in _REQUIRED
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not laid out like Ego4D's narration.json ({error!r:.200}).",
            "Give that file, or a CSV with video_uid, timestamp_sec and narration_text.",
        ) from error
    return Sheet(path, dict.fromkeys(_COLUMNS, [""] * len(entries)) | columns, columns["video_uid"], "Video")
