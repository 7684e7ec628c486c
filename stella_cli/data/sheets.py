"""Tables of text that people open in a spreadsheet and save again."""

import csv
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import TypeVar

from stella_cli.data.source import Member
from stella_cli.runtime.channels import plain
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import HEAD_LINES
from stella_cli.runtime.output import as_text

Value = TypeVar("Value")
MOST_ROWS = 5_000_000
MOST_BYTES = 2 * 10**9
_GUARDED = ("'-", "'=", "'+", "'@")  # `as_text` puts the apostrophe before a formula


@dataclass(frozen=True)
class Sheet:
    """Kept by column, so that a large one can be checked a distinct cell at a time."""

    path: Path
    columns: dict[str, list[str]]
    places: Sequence[object]  # of each row: a line's number, or a video's name
    unit: str = "Line"

    def __iter__(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Each row's place, for messages, and its cells."""
        for row, cells in enumerate(zip(*self.columns.values(), strict=True)):
            yield self.where(row), dict(zip(self.columns, cells, strict=True))

    def where(self, row: int) -> str:
        return f"{self.unit} {self.places[row]} of {self.path}"

    def only(self, kept: list[bool]) -> "Sheet":
        if all(kept):
            return self
        columns = {name: list(compress(cells, kept)) for name, cells in self.columns.items()}
        return Sheet(self.path, columns, list(compress(self.places, kept)), self.unit)

    def parsed(self, column: str, parse: Callable[[str], Value]) -> list[Value]:
        """`parse` is called once for each distinct cell. Its refusal is given the place of the first such row."""
        cells, values = self.columns[column], {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = parse(cell)
            except InputError as error:
                raise InputError(f"{self.where(cells.index(cell))}: {error.cause}", error.next_step) from None
        return list(map(values.__getitem__, cells))


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file.", "Check the path.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES // 10**9} GB.", "Keep only the videos that you need.")


def tidy(text: str) -> str:
    """One line of printable text."""
    text = " ".join(text.split())
    return text if text.isprintable() else " ".join("".join(filter(str.isprintable, text)).split())


def read_sheet(path: Path, columns: Mapping[str, Sequence[str]], required: Collection[str]) -> Sheet:
    """The rows that have something in these columns. `columns` gives each one's other names."""
    require_file(path)
    lines = Member(PurePosixPath(path), 0, lambda: path.open("rb")).head(MOST_ROWS + 1)
    if len(lines) > MOST_ROWS:
        raise InputError(f"{path} has more than {MOST_ROWS:,} rows.", "Keep only the videos that you need.")
    skipped, separator, header, places = _header(path, lines, columns, required)
    rows = _rows(path, lines, skipped, separator, header)
    cells = {name: _cleaned([row[place] for row in rows.values()]) for name, place in places.items()}
    sheet = Sheet(path, {name: cells.get(name, [""] * len(rows)) for name in columns}, list(rows))
    return sheet.only(list(map(any, zip(*cells.values(), strict=True))))


def _rows(path: Path, lines: list[str], skipped: int, separator: str, header: list[str]) -> dict[int, list[str]]:
    """By the line that each begins on, and none shorter than the header."""
    # A quote that is never closed would swallow the last, added line too.
    reader = csv.reader([*lines[skipped:], "\n", "\0"], delimiter=separator, skipinitialspace=True)
    rows, width, end = {}, len(header), skipped
    try:
        for row in reader:
            first, last = end + 1, skipped + reader.line_num
            if last > first and (last > len(lines) or _swallows_rows(row, separator, width)):
                raise csv.Error("a quote is never closed")
            if len(row) > width and "".join(row[width:]).strip():
                raise InputError(
                    f"Line {first} of {path} has more cells than its header.",
                    f"Put quotes around text that holds {separator!r}.",
                )
            if last <= len(lines) and row != header:
                rows[first] = row if len(row) >= width else row + [""] * width
            end = last
    except csv.Error as error:
        raise InputError(
            f"Line {end + 1} of {path} cannot be read: {error}.", "Correct it, or save the sheet as CSV again."
        ) from error
    return rows


def _cleaned(cells: list[str]) -> list[str]:
    clean = {cell: text[1:] if (text := tidy(cell)).startswith(_GUARDED) else text for cell in set(cells)}
    return list(map(clean.__getitem__, cells))


def _swallows_rows(row: list[str], separator: str, width: int) -> bool:
    return any(line.count(separator) >= max(2, width - 1) for cell in row for line in cell.split("\n")[1:-1])


def _header(
    path: Path, lines: list[str], columns: Mapping[str, Sequence[str]], required: Collection[str]
) -> tuple[int, str, list[str], dict[str, int]]:
    best: dict[str, int] = {}
    for number, line in enumerate(lines[:HEAD_LINES], 1):
        separator = max(",;\t|", key=line.count)
        header = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
        names = [plain(name) for name in header]
        places = {}
        for column, others in columns.items():
            if found := next((name for name in map(plain, (column, *others)) if name in names), None):
                places[column] = names.index(found)
        if places.keys() >= set(required):
            if twice := [header[place] for place in places.values() if names.count(names[place]) > 1]:
                raise InputError(f"{path} has two columns named {twice[0]!r}.", "Rename or delete one.")
            return number, separator, header, places
        best = max(best, places, key=len)
    if "\0" in "".join(lines[:3]):
        raise InputError(f"{path} is not UTF-8 text.", 'Save it from the spreadsheet as "CSV UTF-8".')
    raise InputError(
        f"{path} has no column named {' or '.join(repr(name) for name in required if name not in best)}.",
        f"Give it a header row with {', '.join(required)}.",
    )


def write_sheet(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    separator: str = ",",
    encoding: str = "utf-8-sig",
) -> None:
    """Excel takes a file for UTF-8 only if it begins with the byte order mark."""
    guarded = functools.cache(as_text)
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(header)
        writer.writerows([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
