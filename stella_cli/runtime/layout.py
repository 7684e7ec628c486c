"""Where the table is in some lines of text: separator, header rows, first sample.

A pipe on a device and a file on a laptop must be read alike, so this works from a few lines with the standard library.
"""

from __future__ import annotations

import contextlib
import csv
import functools
import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Sequence

from .channels import SENSORS, listed, meaning, name_and_unit, plain, unit_named
from .errors import InputError
from .roles import role_of

HEAD_LINES = 300
LONGEST_LINE = 1_000_000
MOST_COLUMNS = 2048
_BLANKS = " "
_SEPARATORS = ("\t", ";", "|", ",", _BLANKS)
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+\u2212]?\d+)?")
# What serial consoles put around a line: the time it arrived, a tuple's brackets, a closing semicolon.
_WRAPPING = re.compile(r"^\d\d:\d\d:\d\d\.\d+ -> [(\[]?|^[(\[](?=[-\d])|(?<=\d)[)\]]$|(?<=\d);$")
_PAIR = re.compile(r'(?<![\w.])"?([A-Za-z_]\w{0,80})"? ?[:=] *("(?:[^"\\]|\\.)*"|[^,;\s}"]+)')


class NoTable(InputError):
    """The text holds no rows of numbers."""


@dataclass
class Layout:
    separator: str
    wrapped: bool = False
    keys: list[str] = field(default_factory=list)  # of lines such as `ax:0.1,ay:0.2` or flat JSON
    decimal_comma: bool = False
    names: list[str] = field(default_factory=list)
    first_row: int = 0  # lines before the first sample
    preamble: str = ""
    rows: list[list[str]] = field(default_factory=list)  # the first samples

    @property
    def is_csv(self) -> bool:
        return not (self.wrapped or self.keys or self.separator == _BLANKS)

    def cells(self, line: str) -> list[str]:
        line = _WRAPPING.sub("", line.strip()) if self.wrapped else line.rstrip("\r\n")
        if self.keys:
            pairs = dict(_PAIR.findall(line))
            return [_unquoted(pairs.get(key, "")) for key in self.keys]
        if '"' in line:
            try:
                line = " ".join(line.split()) if self.separator == _BLANKS else line
                return next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
            except csv.Error:
                return []
        return line.split(None if self.separator == _BLANKS else self.separator)

    def number(self, cell: str) -> float:
        try:
            return float((cell.replace(",", ".") if self.decimal_comma else cell).replace("\u2212", "-"))
        except ValueError:
            return math.nan


def _unquoted(value: str) -> str:
    """JSON writers spell `café` as "caf\\u00e9"."""
    if value[:1] == '"' and "\\" in value:
        with contextlib.suppress(ValueError):
            return json.loads(value).encode(errors="replace").decode()
    return value.strip('"')


@functools.lru_cache(maxsize=4096)  # finding a layout and planning for it ask about each cell four times
def is_number(cell: str) -> bool:
    return len(cell) < 64 and _NUMBER.fullmatch(cell.strip()) is not None


def find_layout(lines: Sequence[str], origin: str, names: Sequence[str] = ()) -> Layout:
    """`lines` are the first of a file. `names` replace its header, or stand in for a missing one."""
    with_digits = [line for line in lines if re.search(r"\d", line)]
    sample = with_digits[-12:]
    layout = max(_candidates(sample), key=lambda candidate: sum(_numbers(candidate.cells(line)) for line in sample))
    shapes = [layout.cells(line) for line in sample]
    usual = sorted(map(_numbers, shapes))[len(shapes) // 2] if shapes else 0
    if (
        not usual
        or sum(map(_numbers, shapes)) < 0.2 * sum(map(_filled, shapes))
        or len(with_digits) < 0.1 * len(lines) - 5
    ):
        raise NoTable(f"{origin} has no rows of numbers.", "Give a table with a row per sample, saved as UTF-8 text.")
    width = Counter(_width(cells) for cells in shapes if _numbers(cells)).most_common(1)[0][0]
    if width > MOST_COLUMNS:
        raise InputError(f"{origin} has more than {MOST_COLUMNS} columns.", "Give a row per sample, not per window.")

    rows = [[cell.strip() for cell in layout.cells(line)[:MOST_COLUMNS]] for line in lines]
    titles = [
        index for index, row in enumerate(rows) if len(row) >= width and not any(map(is_number, row)) and any(row)
    ]
    best = max(titles, key=lambda index: _known(rows[index]), default=None)
    after = best if best is not None and _known(rows[best]) > 1 else 0
    firsts = (index for index in range(after, len(rows)) if _numbers(rows[index]) > usual / 2)
    layout.first_row = next(firsts, len(rows))
    layout.rows = [row for row in rows[layout.first_row :] if any(map(is_number, row)) and len(row) >= width][:64]
    layout.preamble = "\n".join(lines[: layout.first_row])
    above = [rows[index] for index in titles if index < layout.first_row]
    if layout.separator == _BLANKS:  # a stray word shifts every name
        above = [row for row in ([cell for cell in row if cell not in "#%"] for row in above) if len(row) == width]
    layout.names = list(names) or layout.keys or _header(above)
    if len(layout.names) < width or len(names) > max(map(len, shapes)):
        problem = f"{len(names)} names were given" if names else "no header names them all"
        raise InputError(
            f"{origin} has {width} columns, and {problem}. Columns are never taken by position.",
            "Add a header row, or name them in order, as in --columns time,acc_x,acc_y,acc_z.",
        )
    _check_order(names, _header(above), origin)
    if "\ufffd" in "".join(layout.names):
        raise InputError(f"The header of {origin} is not UTF-8 text.", "Save the file as UTF-8.")
    layout.decimal_comma = _has_decimal_comma(layout, origin)
    return layout


def _check_order(names: Sequence[str], header: list[str], origin: str) -> None:
    """Names that were meant for other files must not turn this one's axes round."""
    ours, theirs = ([meaning(name_and_unit(name)[0]) for name in own] for own in (names, header))
    if any(one.axis and other.axis and one != other and one in theirs for one, other in zip(ours, theirs)):
        raise InputError(
            f"The header of {origin} has {listed(header)}, in another order than the names given: {listed(names)}.",
            "Give --columns in this file's order. If its header is wrong, use --rename.",
        )


def _candidates(sample: list[str]) -> list[Layout]:
    wrapped = sum(bool(_WRAPPING.search(line)) for line in sample) > len(sample) / 2
    keys = Counter(tuple(key for key, _ in _PAIR.findall(line[:20_000])) for line in sample).most_common(1)
    layouts = [Layout(separator, wrapped) for separator in _SEPARATORS]
    if keys and len(keys[0][0]) > 1:
        layouts.insert(0, Layout(",", wrapped, list(keys[0][0])))
    return layouts


def _numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _known(cells: list[str]) -> int:
    return sum(bool(role_of(cell) or meaning(cell).axis) for cell in cells if cell and not unit_named(cell))


def _header(rows: list[list[str]]) -> list[str]:
    """One name per column, from the row of names, a row of groups above it and a row of units below."""
    if not rows:
        return []
    main = max(reversed(range(len(rows))), key=lambda index: (_known(rows[index]), len(set(rows[index]) - {""})))
    names = [rows[main][0].lstrip("#%/ "), *rows[main][1:]]
    group = ""
    for index, above in enumerate(rows[main - 1][: len(names)] if main else []):
        group, name = above or group, rows[main][index]
        needs_group = rows[main].count(name) > 1 or (
            meaning(name).axis and not meaning(name).sensor and plain(group) in SENSORS
        )
        names[index] = (
            f"{group} {name}".strip() if name and needs_group else names[index] or (above if role_of(above) else "")
        )
    for row in rows[main + 1 :]:
        for index, cell in enumerate(row[: len(names)]):
            if unit_named(cell.strip("()[]")) and not name_and_unit(names[index])[1]:
                names[index] += f" ({cell.strip('()[]')})"
    return names


def _has_decimal_comma(layout: Layout, origin: str) -> bool:
    numbers = [cell for row in layout.rows[:50] for cell in row if is_number(cell)]
    commas = [cell for cell in numbers if "," in cell]
    if len(commas) < sum("." in cell for cell in numbers):
        return False
    thousands = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    if commas and thousands and any(re.fullmatch(r"-?[1-9]\d\d", cell) for cell in numbers):
        raise InputError(
            f"In {origin}, the comma of {commas[0]} may mark decimals or thousands.",
            "Save the file without thousands separators.",
        )
    return bool(commas) or layout.separator != ","
