"""The rows of a text or Parquet table as arrays, parsed by DuckDB a block at a time so that memory stays small."""

import csv
import io
import itertools
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from stella_cli.data.source import Member
from stella_cli.data.table_rows import JOINER, Rows, Table
from stella_cli.runtime.columns import Plan
from stella_cli.runtime.engines import usable_cores
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import LONGEST_LINE, Layout, NoTable, find_layout

PARQUET = (".parquet", ".pq")
_WORKERS = min(usable_cores(), 4)
_BLOCK_CHARACTERS = 8_000_000
_BLOCK_CELLS = 4_000_000
_BATCH_BYTES, _BATCH_FILES = 1_000_000, 200  # a query costs as much as parsing 200 kB, so small files share one

Answer = dict[str, Any]


@dataclass(frozen=True)
class _Block:
    """Some rows of a table, in a scratch file: DuckDB takes a path as a pattern, so it is only given ours."""

    rows: Rows
    file: Path
    form: str  # how SQL reads it, with {files} to fill in
    torn: str  # what is true of a row that is torn
    size: float  # bytes of the member
    frees_file: bool = True
    shares_query: bool = True

    def source(self, files: Iterable[Path]) -> str:
        quoted = ("'" + str(file).replace("'", "''") + "'" for file in files)
        return self.form.replace("{files}", f"[{', '.join(quoted)}]")


class TableReader:
    def __init__(self, scratch: Path, sql: duckdb.DuckDBPyConnection, pool: ThreadPoolExecutor) -> None:
        self._sql, self._pool = sql, pool
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._first_row = 0  # of the last file
        self._scratch_files = (scratch / str(number) for number in itertools.count())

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
            return self._text_layout(member, names)
        member.copy_to(file := next(self._scratch_files))
        with _refusing(str(member), file):
            found = self._sql.execute("select columns(*)::varchar from read_parquet(?) limit 64", [str(file)])
            rows = [[cell or "" for cell in row] for row in found.fetchall()]
            own_names = [column[0] for column in found.description]
        file.unlink()
        if not rows:
            raise NoTable(f"{member} has no rows.", "Export it again.")
        if names and len(names) != len(own_names):
            raise InputError(f"{member} has {len(own_names)} columns, not {len(names)}.", "Correct --columns.")
        return Layout(",", names=list(names or own_names), rows=rows)

    def _text_layout(self, member: Member, names: tuple[str, ...]) -> Layout:
        """A logger's files begin alike, and finding the layout of a small one takes longer than reading it."""
        lines = member.head()
        if layout := self._layouts.get((*names, *_opening(lines, self._first_row))):
            return layout
        layout = find_layout(lines, str(member), names)
        if not layout.decimal_comma:  # which each file must show is no thousands separator
            self._first_row = layout.first_row
            self._layouts[*names, *_opening(lines, layout.first_row)] = layout
        return layout

    def read(self, plans: dict[Member, Plan], report_bytes: Callable[[float], None]) -> Iterator[Table]:
        """Each member's table, in order."""
        begun: deque[Rows] = deque()

        def blocks() -> Iterator[_Block]:
            for member, plan in plans.items():
                begun.append(rows := Rows(self._sql, plan))
                yield from (self._parquet_blocks if member.suffix in PARQUET else self._text_blocks)(member, rows)

        done = 0.0
        for block, answer in self._answers(blocks()):
            while begun[0] is not block.rows:
                yield begun.popleft().table()
            with _refusing(block.rows.plan.origin, block.file):
                block.rows.add(answer, block.source([block.file]), block.torn)
            if block.frees_file:
                block.file.unlink()
            report_bytes(done := done + block.size)
        while begun:
            yield begun.popleft().table()

    def _answers(self, blocks: Iterator[_Block]) -> Iterator[tuple[_Block, Answer]]:
        """A few queries at once, taken in order."""
        pending: deque[tuple[list[_Block], Future[list[Answer]]]] = deque()
        for batch in itertools.chain(_batches(blocks), [None]):
            if batch:
                pending.append((batch, self._pool.submit(self._fetch, batch)))
            while len(pending) > (_WORKERS if batch else 0):
                oldest, answers = pending.popleft()
                yield from zip(oldest, answers.result(), strict=True)

    def _fetch(self, batch: list[_Block]) -> list[Answer]:
        first = batch[0]
        try:
            with _refusing(first.rows.plan.origin, first.file), self._sql.cursor() as cursor:
                cursor.execute("set enable_progress_bar = false")
                query = first.rows.query(first.source(block.file for block in batch), first.torn)
                columns = cursor.execute(query).fetchnumpy()
        except InputError:
            if len(batch) == 1:
                raise
            return [answer for block in batch for answer in self._fetch([block])]  # to name the file at fault
        edges = np.searchsorted(columns.pop("file_index"), np.arange(len(batch) + 1, dtype=np.uint64))
        return [{name: cells[a:b] for name, cells in columns.items()} for a, b in itertools.pairwise(edges)]

    def _parquet_blocks(self, member: Member, rows: Rows) -> Iterator[_Block]:
        member.copy_to(file := next(self._scratch_files))
        with _refusing(str(member), file):
            (count,) = self._sql.execute("select count(*) from read_parquet(?)", [str(file)]).fetchall()[0]
        names = _column_names(rows.plan)
        firsts = range(0, count, _BLOCK_CELLS // len(names) + 1)
        for first in firsts:
            cells = f"select *, 0::ubigint from read_parquet({{files}}) limit {firsts.step} offset {first}"
            form = f"({cells}) as block({', '.join(names)}, file_index)"
            yield _Block(rows, file, form, "false", member.size / len(firsts), first == firsts[-1], shares_query=False)

    def _text_blocks(self, member: Member, rows: Rows) -> Iterator[_Block]:
        plan = rows.plan
        types = ", ".join(f"{column}: 'varchar'" for column in (*_column_names(plan), "more"))
        torn = f"c{plan.width - 1} is null or coalesce(trim(more), '') <> ''"
        with member.text() as text:
            for _ in range(plan.layout.first_row):
                text.readline(LONGEST_LINE)
            while block := text.read(min(_BLOCK_CHARACTERS, member.size + 1)) + text.readline(LONGEST_LINE):
                if plan.clock is None and member.size < _BLOCK_CHARACTERS and "\n\n" in block:
                    rows.capture_rows = _capture_rows(block)
                _check_headers(block, plan)
                lines, separator = _plain_csv(block, plan.layout)
                (file := next(self._scratch_files)).write_bytes(lines)
                form = (
                    f"read_csv({{files}}, auto_detect = false, header = false, columns = {{{types}}}, "
                    f"delim = '{separator}', quote = '\"', escape = '\"', new_line = '\\n', nullstr = '{JOINER}', "
                    "null_padding = true, strict_mode = false, parallel = false, hive_partitioning = false, "
                    f"max_line_size = {4 * LONGEST_LINE})"
                )
                yield _Block(rows, file, form, torn, len(block))


def _opening(lines: list[str], first_row: int) -> list[str]:
    """What is above the first row, and the form of the first few."""
    return [*lines[:first_row], re.sub(r"-?\d+", "0", "".join(lines[first_row : first_row + 3]))]


def _batches(blocks: Iterator[_Block]) -> Iterator[list[_Block]]:
    """Neighbours that the same query fits."""
    for _, alike in itertools.groupby(blocks, lambda block: block.rows.query(block.form, block.torn)):
        batch, size = [], 0.0
        for block in alike:
            batch.append(block)
            if (size := size + block.size) >= _BATCH_BYTES or len(batch) == _BATCH_FILES or not block.shares_query:
                yield batch
                batch, size = [], 0.0
        if batch:
            yield batch


@contextmanager
def _refusing(origin: str, file: Path) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].replace(str(file), origin)
        raise InputError(f"{origin} cannot be read as a table ({reason}).", "Export it again.") from error


def _column_names(plan: Plan) -> list[str]:
    return [f"c{column}" for column in range(len(plan.layout.names))]


def _plain_csv(block: str, layout: Layout) -> tuple[bytes, str]:
    """Lines that DuckDB reads as `layout` would, and their separator."""
    encoded = block.replace("\u2212", "-").encode()
    encoded = encoded.replace(b"\0", b"") if b"\0" in encoded else encoded
    if layout.is_csv and _quotes_are_plain(encoded, layout.separator):
        return encoded, layout.separator
    rewritten = io.StringIO()
    csv.writer(rewritten, lineterminator="\n").writerows(map(layout.cells, encoded.decode().split("\n")))
    return rewritten.getvalue().encode(), ","


def _check_headers(block: str, plan: Plan) -> None:
    name = max((plan.layout.names[column] for column in plan.channels), key=len)
    found = block.find(name) if name[:1] in block and not plan.layout.keys else -1
    for _ in range(1000):
        if found < 0:
            break
        end = block.find("\n", found) % (len(block) + 1)
        plan.check_header(block[block.rfind("\n", 0, found) + 1 : end])
        found = block.find(name, end)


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
