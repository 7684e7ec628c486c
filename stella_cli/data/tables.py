"""The rows of a text or Parquet table as arrays, parsed by DuckDB a block at a time so that memory stays small."""

import csv
import io
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import duckdb
import numpy as np

from stella_cli.data.source import Member
from stella_cli.progress import log
from stella_cli.runtime.clock import Calendar
from stella_cli.runtime.columns import MISSING, Plan
from stella_cli.runtime.engines import usable_cores
from stella_cli.runtime.errors import InputError
from stella_cli.runtime.layout import HEAD_LINES, LONGEST_LINE, Layout, NoTable, find_layout

PARQUET = (".parquet", ".pq")
_BLOCK_CHARACTERS = 16_000_000
_BLOCK_CELLS = 4_000_000
_MOST_BAD_CELLS = 0.01  # of a column; more than that is a way of writing numbers, not an accident
_MOST_TORN_LINES = 0.2
_JOINER = "\x1f"


@dataclass
class Table:
    values: np.ndarray  # float32 [rows, channels]
    ticks: np.ndarray | None  # the clock, in its own unit
    run_starts: np.ndarray  # the rows at which any text column changes
    run_texts: dict[str, list[str]]  # by role
    dates_in_doubt: bool
    capture_rows: int  # the size of the equal blocks that blank lines divide it into; else 0


@contextmanager
def _text(member: Member) -> Iterator[IO[str]]:
    with member.open() as stream:
        yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


def head(member: Member, count: int = HEAD_LINES) -> list[str]:
    with _text(member) as text:
        return list(itertools.islice(iter(lambda: text.readline(LONGEST_LINE), ""), count))


class TableReader:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch / "block"
        settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
        self._sql = duckdb.connect(config={"threads": min(usable_cores(), 4), **settings})  # type: ignore[dict-item]
        self._sql.execute("set enable_progress_bar = false")

    @classmethod
    @contextmanager
    def open(cls) -> Iterator["TableReader"]:
        with tempfile.TemporaryDirectory(prefix="stella-") as scratch:
            reader = cls(Path(scratch))
            with reader._sql:
                yield reader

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
        self._scratch.unlink(missing_ok=True)
        with member.open() as stream, self._scratch.open("wb") as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)
        try:
            self._sql.read_parquet(str(self._scratch)).create_view("parquet")
            yield
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].replace(str(self._scratch), str(member))
            raise InputError(f"{member} cannot be read as Parquet ({reason}).", "Export it again.") from error

    def read(self, member: Member, plan: Plan) -> Table:
        rows = _Rows(self._sql, plan)
        columns = [f"c{column}" for column in range(len(plan.layout.names))]
        if member.suffix in PARQUET:
            with self._parquet(member):
                (count,) = self._sql.execute("select count(*) from parquet").fetchall()[0]
                size = _BLOCK_CELLS // len(columns) + 1
                for first in range(0, count, size):
                    rows.add(f"(from parquet limit {size} offset {first}) as block({', '.join(columns)})", "false")
            return rows.table()
        types = ", ".join(f"{column}: 'varchar'" for column in (*columns, "more"))
        torn = f"c{plan.width - 1} is null or coalesce(trim(more), '') <> ''"
        for block, separator in self._blocks(member, plan, rows):
            self._scratch.write_bytes(block)
            source = (
                f"read_csv({_quoted(str(self._scratch))}, auto_detect = false, header = false, columns = {{{types}}}, "
                f"delim = '{separator}', quote = '\"', escape = '\"', new_line = '\\n', nullstr = '{_JOINER}', "
                f"null_padding = true, strict_mode = false, parallel = false, max_line_size = {4 * LONGEST_LINE})"
            )
            try:
                rows.add(source, torn)
            except duckdb.Error as error:
                reason = str(error).splitlines()[0]
                raise InputError(f"{member} cannot be read as a table ({reason}).", "Export it again.") from error
        return rows.table()

    def _blocks(self, member: Member, plan: Plan, rows: "_Rows") -> Iterator[tuple[bytes, str]]:
        """Whole lines of plain CSV, and their separator."""
        layout = plan.layout
        with _text(member) as text:
            for _ in range(layout.first_row):
                text.readline(LONGEST_LINE)
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(LONGEST_LINE):
                if plan.clock is None and member.size < _BLOCK_CHARACTERS and "\n\n" in block:
                    rows.capture_rows = _capture_rows(block)
                encoded = block.replace("\u2212", "-").replace("\0", "").encode()
                if layout.is_csv and _quotes_are_plain(encoded, layout.separator):
                    yield encoded, layout.separator
                else:
                    rewritten = io.StringIO()
                    lines = encoded.decode().split("\n")
                    csv.writer(rewritten, lineterminator="\n").writerows(map(layout.cells, lines))
                    yield rewritten.getvalue().encode(), ","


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


@dataclass
class _Rows:
    sql: duckdb.DuckDBPyConnection
    plan: Plan
    capture_rows: int = 0
    count: int = 0
    torn: int = 0
    values: bytearray = field(default_factory=bytearray)  # these grow in place, unlike arrays
    ticks: bytearray = field(default_factory=bytearray)
    run_starts: list[np.ndarray] = field(default_factory=list)
    run_keys: list[str] = field(default_factory=list)
    bad: dict[int, tuple[int, str]] = field(default_factory=dict)  # by column: a count and an example
    calendar: Calendar = field(default_factory=Calendar)

    def _number(self, cell: str) -> str:
        cell = f"replace({cell}, ',', '.')" if self.plan.layout.decimal_comma else cell
        return f"try_cast({cell} as double)"

    def add(self, source: str, torn: str) -> None:
        plan = self.plan
        fields = {f"v{column}": f"try_cast({self._number(f'c{column}')} as float)" for column in plan.channels}
        texts = {}
        if columns := [f"coalesce(c{column}::varchar, '')" for role in plan.texts.values() for column in role]:
            texts["key"] = f"concat_ws('{_JOINER}', {', '.join(columns)})"
        if plan.clock_kind == "date":
            # The minute is parsed once each time that it changes; only the seconds are read on every row.
            stamp = f"trim(c{plan.clock}::varchar)"
            rest = f"substr({stamp}, strpos({stamp}, ':') + 4)"
            suffix = f"ltrim({rest}, '0123456789.,:')"
            seconds = f"replace(replace(left({rest}, length({rest}) - length({suffix})), ',', '.'), ':', '.')"
            fields["ticks"] = f"try_cast({seconds} as double)"
            texts["minute"] = f"coalesce(left({stamp}, strpos({stamp}, ':') + 2) || {suffix}, '')"
        elif plan.clock is not None:
            fields["ticks"] = self._number(f"c{plan.clock}")
        inner = [f"coalesce({sql}, 'nan') as {name}" for name, sql in fields.items()]
        inner += [f"{sql} as {name}" for name, sql in texts.items()] + [f"{torn} as torn"]
        changes = [f"if({name} is distinct from lag({name}) over (), {name}, null) as {name}" for name in texts]
        query = f"select {', '.join([*fields, 'torn', *changes])} from (select {', '.join(inner)} from {source})"
        block = self.sql.execute(query).fetchnumpy()

        missing = np.array([~np.isfinite(block[f"v{column}"]) for column in plan.channels])
        has_number = ~missing.all(axis=0)
        kept = has_number & ~block["torn"]
        self.torn += int((has_number & block["torn"]).sum())
        values = np.stack([block[f"v{column}"] for column in plan.channels], axis=1)
        if missing.any():
            values[missing.T] = np.nan
        every = slice(None) if kept.all() else kept
        self.values += values[every].data
        suspects = [column for column, gaps in zip(plan.channels, missing, strict=True) if (gaps & kept).any()]
        if plan.clock is not None:
            ticks = block["ticks"]
            if "minute" in texts:
                starts, stamps = _runs(block["minute"])
                ticks = ticks + np.repeat(list(map(self.calendar.minute, stamps)), np.diff(starts, append=len(ticks)))
            self.ticks += np.ascontiguousarray(ticks[every], dtype=np.float64).data
        if "key" in texts:
            starts, keys = _runs(block["key"])
            self.run_starts.append(self.count + (kept.cumsum() - kept)[starts])
            self.run_keys += keys
        self.count += int(kept.sum())
        if suspects:
            self._count_bad_cells(source, torn, suspects)

    def _count_bad_cells(self, source: str, torn: str, columns: list[int]) -> None:
        has_number = f"coalesce({', '.join(self._number(f'c{column}') for column in self.plan.channels)}) is not null"
        aggregates = []
        for column in columns:
            cell = f"c{column}::varchar"
            bad = f"filter ({self._number(f'c{column}')} is null and lower(trim({cell})) not in {MISSING})"
            aggregates += [f"count(*) {bad}", f"first({cell}) {bad}"]
        query = f"select {', '.join(aggregates)} from {source} where not ({torn}) and {has_number}"
        found = self.sql.execute(query).fetchall()[0]
        for column, count, example in zip(columns, found[::2], found[1::2], strict=True):
            if count:
                before, example = self.bad.get(column, (0, example[:40]))
                self.bad[column] = before + count, example

    def table(self) -> Table:
        plan, origin = self.plan, self.plan.origin
        if self.torn > max(3, _MOST_TORN_LINES * (self.count + self.torn)) or not self.count:
            raise InputError(
                f"{self.torn} lines of {origin} do not have the {len(plan.layout.names)} cells that its header names.",
                "Check the header and the separator. Decimal commas need a separator other than the comma.",
            )
        if self.torn:
            log.warning("Skipped %d torn lines of %s.", self.torn, origin)
        values = np.frombuffer(self.values, dtype=np.float32).reshape(self.count, -1)
        for column, (count, example) in self.bad.items():
            numbers = int(np.isfinite(values[:, plan.channels.index(column)]).sum())
            cause = f"{count} cells of {plan.layout.names[column]!r} in {origin} are not numbers, such as {example!r}."
            if count > max(2, _MOST_BAD_CELLS * self.count) and numbers:
                raise InputError(cause, "Write numbers like -1.25, with no thousands separator; or leave them empty.")
            log.warning("%s They count as missing.", cause)

        starts = np.concatenate([*self.run_starts, [self.count]]).astype(np.int64)
        runs = np.flatnonzero(np.diff(starts))
        cells = [self.run_keys[run].split(_JOINER) for run in runs.tolist()]
        texts, first = {}, 0
        for role, columns in plan.texts.items():
            own = slice(first, first := first + len(columns))
            texts[role] = ["/".join(map(str.strip, row[own])) for row in cells] or [""]
        ticks = None if plan.clock is None else np.frombuffer(self.ticks, dtype=np.float64)
        run_starts = starts[runs] if len(runs) else np.zeros(1, dtype=np.int64)
        return Table(values, ticks, run_starts, texts, self.calendar.ambiguous, self.capture_rows)


def _runs(changes: np.ndarray) -> tuple[np.ndarray, list[str]]:
    starts = np.flatnonzero(~np.ma.getmaskarray(changes))
    return starts, np.ma.getdata(changes)[starts].tolist()
