"""The rows of a text or Parquet table as arrays, parsed by DuckDB a block at a time so that memory stays small."""

import csv
import io
import itertools
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np

from stella_cli.data.source import Member
from stella_cli.data.table_rows import JOINER, Rows, Table
from stella_cli.runtime.columns import Plan
from stella_cli.runtime.engines import usable_cores
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import HEAD_LINES, LONGEST_LINE, Layout, NoTable, find_layout

PARQUET = (".parquet", ".pq")
_WORKERS = min(usable_cores(), 4)
_BLOCK_CHARACTERS = 8_000_000
_BLOCK_CELLS = 4_000_000


@contextmanager
def _text(member: Member) -> Iterator[IO[str]]:
    with member.open() as stream:
        yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


def head(member: Member, count: int = HEAD_LINES) -> list[str]:
    with _text(member) as text:
        return list(itertools.islice(iter(lambda: text.readline(LONGEST_LINE), ""), count))


class TableReader:
    def __init__(self, scratch: Path, sql: duckdb.DuckDBPyConnection, pool: ThreadPoolExecutor) -> None:
        self._scratch, self._sql, self._pool = scratch, sql, pool

    @classmethod
    @contextmanager
    def open(cls) -> Iterator["TableReader"]:
        offline = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
        with (
            tempfile.TemporaryDirectory(prefix="stella-") as scratch,
            duckdb.connect(config={"threads": 1, "temp_directory": "", **offline}) as sql,
            ThreadPoolExecutor(_WORKERS) as pool,
        ):
            yield cls(Path(scratch), sql, pool)

    def layout(self, member: Member, names: tuple[str, ...]) -> Layout:
        if member.suffix not in PARQUET:
            return find_layout(head(member), str(member), names)
        with self._parquet(member):
            found = self._sql.execute("select columns(*)::varchar from parquet limit 64")
            rows = [[cell or "" for cell in row] for row in found.fetchall()]
            own_names = [column[0] for column in found.description]
        if not rows:
            raise NoTable(f"{member} has no rows.", "Export it again.")
        if names and len(names) != len(own_names):
            raise InputError(f"{member} has {len(own_names)} columns, not {len(names)}.", "Correct --columns.")
        return Layout(",", names=list(names or own_names), rows=rows)

    @contextmanager
    def _parquet(self, member: Member) -> Iterator[None]:
        """DuckDB takes a path as a pattern, so it is only ever given one of ours."""
        file = self._scratch / "parquet"
        with member.open() as stream, file.open("wb") as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)
        try:
            self._sql.read_parquet(str(file)).create_view("parquet")
            yield
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].replace(str(file), str(member))
            raise InputError(f"{member} cannot be read as Parquet ({reason}).", "Export it again.") from error

    def read(self, member: Member, plan: Plan) -> Table:
        rows = Rows(self._sql, plan)
        columns = [f"c{column}" for column in range(len(plan.layout.names))]
        if member.suffix in PARQUET:
            with self._parquet(member):
                (count,) = self._sql.execute("select count(*) from parquet").fetchall()[0]
                size, names = _BLOCK_CELLS // len(columns) + 1, ", ".join(columns)
                blocks = (
                    f"(from parquet limit {size} offset {first}) as block({names})" for first in range(0, count, size)
                )
                self._parse(blocks, "false", rows)
            return rows.table()
        try:
            torn = f"c{plan.width - 1} is null or coalesce(trim(more), '') <> ''"
            self._parse(self._csv_sources(member, rows, [*columns, "more"]), torn, rows)
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{member} cannot be read as a table ({reason}).", "Export it again.") from error
        return rows.table()

    def _parse(self, sources: Iterator[str], torn: str, rows: Rows) -> None:
        """A few blocks at once, taken in order."""
        pending: deque[tuple[str, Future]] = deque()
        for source in itertools.chain(sources, [None]):
            if source:
                pending.append((source, self._pool.submit(self._fetch, rows.query(source, torn))))
            while len(pending) > (_WORKERS if source else 0):
                oldest, block = pending.popleft()
                rows.add(block.result(), oldest, torn)

    def _fetch(self, query: str) -> dict[str, Any]:
        with self._sql.cursor() as cursor:
            cursor.execute("set enable_progress_bar = false")
            return cursor.execute(query).fetchnumpy()

    def _csv_sources(self, member: Member, rows: Rows, columns: list[str]) -> Iterator[str]:
        types = ", ".join(f"{column}: 'varchar'" for column in columns)
        for number, (block, separator) in enumerate(self._blocks(member, rows.plan, rows)):
            file = self._scratch / str(number % (_WORKERS + 1))
            file.unlink(missing_ok=True)  # overwriting would make the file system flush it
            file.write_bytes(block)
            yield (
                f"read_csv({_quoted(str(file))}, auto_detect = false, header = false, columns = {{{types}}}, "
                f"delim = '{separator}', quote = '\"', escape = '\"', new_line = '\\n', nullstr = '{JOINER}', "
                f"null_padding = true, strict_mode = false, parallel = false, max_line_size = {4 * LONGEST_LINE})"
            )

    def _blocks(self, member: Member, plan: Plan, rows: Rows) -> Iterator[tuple[bytes, str]]:
        """Whole lines of plain CSV, and their separator."""
        layout = plan.layout
        with _text(member) as text:
            for _ in range(layout.first_row):
                text.readline(LONGEST_LINE)
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(LONGEST_LINE):
                if plan.clock is None and member.size < _BLOCK_CHARACTERS and "\n\n" in block:
                    rows.capture_rows = _capture_rows(block)
                _check_headers(block, plan)
                encoded = block.replace("\u2212", "-").encode()
                encoded = encoded.replace(b"\0", b"") if b"\0" in encoded else encoded
                if layout.is_csv and _quotes_are_plain(encoded, layout.separator):
                    yield encoded, layout.separator
                else:
                    rewritten = io.StringIO()
                    lines = encoded.decode().split("\n")
                    csv.writer(rewritten, lineterminator="\n").writerows(map(layout.cells, lines))
                    yield rewritten.getvalue().encode(), ","


def _check_headers(block: str, plan: Plan) -> None:
    name = max((plan.layout.names[column] for column in plan.channels), key=len)
    found = block.find(name) if name[:1] in block and not plan.layout.keys else -1
    for _ in range(1000):
        if found < 0:
            break
        end = block.find("\n", found) % (len(block) + 1)
        plan.check_header(block[block.rfind("\n", 0, found) + 1 : end])
        found = block.find(name, end)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _quotes_are_plain(block: bytes, separator: str) -> bool:
    """A stray quote would swallow the lines after it."""
    if b'"' not in block:
        return True
    characters = np.frombuffer(block + b"\n", dtype=np.uint8)
    quotes_before = np.searchsorted(np.flatnonzero(characters == ord('"')), np.flatnonzero(characters == ord("\n")))
    return not (quotes_before % 2).any() and f'{separator} "'.encode() not in block


def _capture_rows(block: str) -> int:
    """Serial loggers print a blank line after each capture of a fixed length."""
    lines = block.split("\n")
    filled = np.fromiter(map(bool, map(str.strip, lines)), dtype=bool, count=len(lines))
    edges = np.unique(filled.cumsum()[~filled])
    size = int(np.bincount(np.diff(edges, prepend=0), minlength=1).argmax())
    whole = np.arange(size, filled.sum(), size) if size >= 16 else ()
    return size if len(whole) > 1 and np.isin(whole, edges).all() else 0
