"""Tables of text that people open in a spreadsheet and save again."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from stella_cli.data.source import Member
from stella_cli.runtime.channels import plain
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import HEAD_LINES
from stella_cli.runtime.output import as_text

MOST_ROWS = 5_000_000
MOST_BYTES = 2 * 10**9
_GUARD = re.compile(r"^'(?=[-=+@])")  # what `as_text` puts before a formula


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file.", "Check the path.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES // 10**9} GB.", "Keep only the videos that you need.")


def tidy(text: str) -> str:
    """One line of printable text."""
    text = " ".join(text.split())
    return text if text.isprintable() else " ".join("".join(filter(str.isprintable, text)).split())


def read_sheet(
    path: Path, columns: Mapping[str, Sequence[str]], required: Collection[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each filled row's place, for messages, and its cells. `columns` gives each column's other names."""
    require_file(path)
    lines = Member(PurePosixPath(path), 0, lambda: path.open("rb")).head(MOST_ROWS + 1)
    if len(lines) > MOST_ROWS:
        raise InputError(f"{path} has more than {MOST_ROWS:,} rows.", "Keep only the videos that you need.")
    skipped, separator, header, places = _header(path, lines, columns, required)
    if not lines[-1].endswith("\n"):
        lines[-1] += "\n"
    # A quote that is never closed would swallow this last line too.
    rows = csv.reader([*lines[skipped:], "\0"], delimiter=separator, skipinitialspace=True)
    where, end = f"Line {skipped + 1} of {path}", skipped
    try:
        for row in rows:
            where, spans, end = f"Line {end + 1} of {path}", skipped + rows.line_num - end, skipped + rows.line_num
            if spans > 1 and (end > len(lines) or _swallows_rows(row, separator, len(header))):
                raise csv.Error("a quote is never closed")
            if end > len(lines) or row == header:
                continue
            if "".join(row[len(header) :]).strip():
                raise InputError(
                    f"{where} has more cells than its header.", f"Put quotes around text that holds {separator!r}."
                )
            cells = {name: _GUARD.sub("", tidy(row[place])) for name, place in places.items() if place < len(row)}
            if any(cells.values()):
                yield where, dict.fromkeys(columns, "") | cells
    except csv.Error as error:
        raise InputError(f"{where} cannot be read: {error}.", "Correct it, or save the sheet as CSV again.") from error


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
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(header)
        writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
