"""A table's cells as numbers, times and runs of text: the query for one block, and the sum of its answers."""

from dataclasses import dataclass, field
from typing import Any

import duckdb
import numpy as np

from stella_cli.progress import log
from stella_cli.runtime.clock import Calendar
from stella_cli.runtime.columns import MISSING, Plan
from stella_cli.runtime.errors import InputError

_MOST_BAD_CELLS = 0.01  # of a column; more than that is a way of writing numbers, not an accident
_MOST_TORN_LINES = 0.2
JOINER = "\x1f"


@dataclass
class Table:
    values: np.ndarray  # float32 [rows, channels]
    ticks: np.ndarray | None  # the clock, in its own unit
    run_starts: np.ndarray  # the rows at which any text column changes
    run_texts: dict[str, list[str]]  # by role
    dates_in_doubt: bool
    capture_rows: int  # the size of the equal blocks that blank lines divide it into; else 0


@dataclass
class Rows:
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

    def query(self, source: str, torn: str) -> str:
        """Text is null except where it changes, or where another of the source's files begins."""
        plan = self.plan
        fields = {f"v{column}": f"try_cast({self._number(f'c{column}')} as float)" for column in plan.channels}
        texts = {}
        if columns := [f"coalesce(c{column}::varchar, '')" for role in plan.texts.values() for column in role]:
            texts["key"] = f"concat_ws('{JOINER}', {', '.join(columns)})"
        if plan.clock_kind == "date":
            # The minute is parsed once each time that it changes; only the seconds are read on every row.
            stamp = f"trim(c{plan.clock}::varchar)"
            rest = f"substr({stamp}, strpos({stamp}, ':') + 4)"
            suffix = f"ltrim({rest}, '0123456789.,:')"
            seconds = f"replace(replace(left({rest}, strlen({rest}) - strlen({suffix})), ',', '.'), ':', '.')"
            fields["ticks"] = f"try_cast({seconds} as double)"
            texts["minute"] = f"coalesce(left({stamp}, strpos({stamp}, ':') + 2) || {suffix}, '')"
        elif plan.clock is not None:
            fields["ticks"] = self._number(f"c{plan.clock}")
        inner = [f"coalesce({sql}, 'nan') as {name}" for name, sql in fields.items()]
        inner += [f"{sql} as {name}" for name, sql in texts.items()] + [f"{torn} as torn", "file_index"]
        same = "file_index = lag(file_index) over ()"
        changes = [f"if({same} and {name} = lag({name}) over (), null, {name}) as {name}" for name in texts]
        outer = [*fields, "torn", "file_index", *changes]
        return f"select {', '.join(outer)} from (select {', '.join(inner)} from {source})"

    def add(self, block: dict[str, Any], source: str, torn: str) -> None:
        plan = self.plan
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
            if "minute" in block:
                starts, stamps = _runs(block["minute"])
                ticks = ticks + np.repeat(list(map(self.calendar.minute, stamps)), np.diff(starts, append=len(ticks)))
            self.ticks += np.ascontiguousarray(ticks[every], dtype=np.float64).data
        if "key" in block:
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
        cells = [self.run_keys[run].split(JOINER) for run in runs.tolist()]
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
