"""GPU time by kernel, from a profiler's file. Tables are streamed, so memory does not grow with them."""

import re
import sqlite3
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np

from patchforge.formats import rocprof_json, tables
from patchforge.formats.rocprof_json import Dispatches
from patchforge.formats.tables import Header
from patchforge.formats.text import Unreadable, clean_lines, open_text

MAX_BYTES = 16 << 30
_CHUNK_CHARS = 1 << 20
_LAST_NS = (1 << 63) - 1

_NAMES = ("kernel_name", "kernelname", "name", "kernel")
_STARTS, _ENDS = ("start_timestamp", "beginns"), ("end_timestamp", "endns")
_CALLS = ("calls", "instances", "count")
_TOTALS = ("totaldurationns", "total_ns", "total_time_(ns)", "total_time")
_NANOSECONDS = {
    "ns": 1,
    "nsecond": 1,
    "us": 1e3,
    "usecond": 1e3,
    "ms": 1e6,
    "msecond": 1e6,
    "s": 1e9,
    "second": 1e9,
}
_NSIGHT_ROW = re.compile(r"\s*[\d.]+\s+([\d,]+)\s+([\d,]+)\s+(?:[\d,.]+\s+)+(\S.*)")
# What a profiler's other files list: calls of the runtime, copies, and sums by domain.
_NO_KERNEL = re.compile(
    r"(?:__)?(?:hip|cuda|cu|nccl|roctx)[A-Z]\w*|hsa_\w+|\[CUDA mem.*|Copy(?:Host|Device)To\w+"
    r"|(?:HIP|HSA|MARKER|RCCL|MEMORY|SCRATCH)_[A-Z_]+|KERNEL_DISPATCH"
)

_BY_DISPATCH = """
    SELECT symbol.kernel_name, calls, total FROM (
        SELECT kernel_id, guid, COUNT(*) AS calls, SUM("end" - start) AS total FROM rocpd_kernel_dispatch
        WHERE start BETWEEN ? AND ? GROUP BY kernel_id, guid
    ) AS used JOIN rocpd_info_kernel_symbol AS symbol ON symbol.id = used.kernel_id AND symbol.guid = used.guid"""
# Slower, but later schemas keep the times in a table of their own, which this view joins.
_BY_VIEW = 'SELECT name, COUNT(*), SUM("end" - start) FROM kernels WHERE start BETWEEN ? AND ? GROUP BY name'

Window = tuple[int, int]


@dataclass
class Usage:
    calls: int = 0
    total_ns: float = 0


Kernels = dict[str, Usage]


@dataclass
class Trace:
    kernels: Kernels = field(default_factory=lambda: defaultdict(Usage))
    # For each window that was asked for, the dispatches that start in it.
    windows: list[Kernels] = field(default_factory=list)
    is_decode_only: bool = False


def read(path: Path, windows: Sequence[Window] = ()) -> Trace:
    with path.open("rb") as stream:
        start = stream.read(4096)
    if not start.strip():
        raise Unreadable(1, "the file is empty. Check that the profiler ran to its end.")
    if start.startswith(b"SQLite format 3\0"):
        trace = _read_database(path, windows)
    elif f'"{rocprof_json.MARK}"'.encode() in start.replace(b"\0", b""):
        trace = _summed(rocprof_json.dispatches_in(path), windows)
    else:
        trace = _read_table(path, windows)
    trace = Trace(_tidied(trace.kernels), list(map(_tidied, trace.windows)), trace.is_decode_only)
    if not sum(usage.total_ns for usage in trace.kernels.values()):
        raise Unreadable(None, "it holds no kernel time, or no names. Check that the program ran on the GPU.")
    if all(map(_NO_KERNEL.fullmatch, trace.kernels)):
        raise Unreadable(
            None,
            f"no kernel is in it, only calls or copies such as {next(iter(trace.kernels))}. "
            "Use the kernel_stats or kernel_trace file that `rocprofv3 --kernel-trace` writes.",
        )
    return trace


def _tidied(kernels: Kernels) -> Kernels:
    """One spelling for each name, and without a spreadsheet's row of sums."""
    tidy: Kernels = defaultdict(Usage)
    for raw, usage in kernels.items():
        name = " ".join(" ".join(clean_lines(raw)).split())
        if name and not tables.is_total(name):
            tidy[name].calls += usage.calls
            tidy[name].total_ns += usage.total_ns
    return dict(tidy)


def _is_header(names: list[str]) -> bool:
    def has(candidates: tuple[str, ...]) -> bool:
        return bool(set(candidates) & set(names))

    return has(_NAMES) and ((has(_STARTS) and has(_ENDS)) or (has(_CALLS) and has(_TOTALS)) or "metric_value" in names)


def _read_table(path: Path, windows: Sequence[Window]) -> Trace:
    with open_text(path, MAX_BYTES) as lines:
        header = tables.find_header(lines, _is_header)
        if header and header.column(*_STARTS) is not None:
            chunks = _dispatches(header, lines)
            return _summed(_once_each(chunks) if "counter_name" in header.names else chunks, windows)
        if header:
            return _read_summary(header, lines)
        lines.seek(0)
        return _read_nsight_text(lines.read(1 << 24))


def _cells(header: Header, line: str, number: int) -> list[str] | None:
    """None for a blank row, a repeated header or a log line."""
    cells = tables.split(line, header.separator)
    if (
        not any(map(str.strip, cells))
        or tables.is_total(cells[0])
        or [tables.key_of(cell) for cell in cells] == header.names
    ):
        return None
    needed = max(index for index, name in enumerate(header.names) if name) + 1
    if (len(cells) == 1 and line.endswith("\n") and not line.startswith('"')) or line.startswith("=="):
        return None
    if len(cells) < needed or line.count('"') % 2:
        raise Unreadable(number, "this row is cut short, so the shares would be wrong. Record or copy the file again.")
    if any(cells[len(header.names) :]):
        raise Unreadable(number, "this row has more cells than the header. Quote kernel names that hold the separator.")
    return cells


def _summed(chunks: Iterable[Dispatches], windows: Sequence[Window]) -> Trace:
    spans = [(0, _LAST_NS), *windows]
    totals: list[Kernels] = [defaultdict(Usage) for _ in spans]
    for names, starts, ends in chunks:
        took = ends - starts
        if (took < 0).any():
            began = starts[took < 0][0]
            raise Unreadable(None, f"the dispatch at {began} ends before it starts. Record the trace again.")
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        kinds = np.fromiter(map(numbers.__getitem__, names), np.intp, len(names))
        for kernels, (low, high) in zip(totals, spans, strict=True):
            inside = (low <= starts) & (starts <= high)
            calls, times = (np.bincount(kinds[inside], each, len(numbers)).tolist() for each in (None, took[inside]))
            for name, count, time_ns in zip(numbers, calls, times, strict=True):
                if count:
                    kernels[name].calls += count
                    kernels[name].total_ns += int(time_ns)
    return Trace(totals[0], totals[1:])


def _dispatches(header: Header, stream: TextIO) -> Iterator[Dispatches]:
    """NumPy reads a chunk that is as a profiler wrote it; any other goes by row, which can name the fault."""
    name_at, start_at, end_at = (header.column(*names) or 0 for names in (_NAMES, _STARTS, _ENDS))
    first = header.line + 1
    while lines := stream.readlines(_CHUNK_CHARS):
        if plain := _plain_dispatches(header, lines, name_at, start_at, end_at):
            yield plain
        else:
            rows = [(n, cells) for n, line in enumerate(lines, first) if (cells := _cells(header, line, n))]
            starts, ends = (np.array([_stamp(c[at], n) for n, c in rows], np.int64) for at in (start_at, end_at))
            yield [cells[name_at] for _, cells in rows], starts, ends
        first += len(lines)


def _once_each(chunks: Iterator[Dispatches]) -> Iterator[Dispatches]:
    """A collection of counters repeats each dispatch for every counter, in neighbouring rows."""
    previous: dict[tuple[int, int], int] = {}
    for names, starts, ends in chunks:
        rows = {key: row for row, key in enumerate(zip(starts.tolist(), ends.tolist(), strict=True))}
        kept = [row for key, row in rows.items() if key not in previous]
        yield [names[row] for row in kept], starts[kept], ends[kept]
        previous = rows


def _plain_dispatches(header: Header, lines: list[str], name_at: int, start_at: int, end_at: int) -> Dispatches | None:
    # Every column is listed, so that a row with too few or too many cells is noticed.
    types = {name_at: "O", start_at: "i8", end_at: "i8"}
    layout = [(str(at), types.get(at, "S1")) for at in range(len(header.names))]
    try:
        # Older NumPy only warns when it takes 1.2E+15 for an integer.
        with warnings.catch_warnings(action="error"):
            rows = np.loadtxt(lines, layout, comments=None, delimiter=header.separator, quotechar='"', ndmin=1)
    except (ValueError, Warning):
        return None
    names, starts, ends = rows[str(name_at)].tolist(), rows[str(start_at)], rows[str(end_at)]
    is_whole = len(names) == len(lines) and lines[-1].endswith("\n") and starts.min() >= 0
    quoted_alike = tables.split(lines[0], header.separator)[name_at : name_at + 1] == names[:1]
    return (names, starts, ends) if is_whole and quoted_alike else None


def _stamp(cell: str, line: int) -> int:
    if re.search(r"\d[eE]\+?\d", cell):
        raise Unreadable(line, f"the timestamp {cell} was rounded by a spreadsheet. Use the profiler's own file.")
    if not 0 <= tables.number(cell, line, "a timestamp", whole=True) < _LAST_NS:
        raise Unreadable(line, f"{cell.strip()[:40]} is no time in nanoseconds. Use the profiler's own file.")
    return int(re.sub(r"\D", "", re.sub(r"[.,]\d{1,2}\s*$", "", cell)))


def _read_summary(header: Header, lines: Iterator[str]) -> Trace:
    trace = Trace(is_decode_only="share_pct" in header.names)
    name_at, calls_at, total_at = (header.column(*names) for names in (_NAMES, _CALLS, _TOTALS))
    share_at, listed_percent = header.column("percentage", "share_pct", "time_(%)"), 0.0
    for number, line in enumerate(lines, header.line + 1):
        if not (cells := _cells(header, line, number)):
            continue
        calls, time_ns = 1.0, 0.0
        if calls_at is not None and total_at is not None:
            calls, time_ns = (
                tables.number(cells[at], number, header.names[at], whole=True) for at in (calls_at, total_at)
            )
        else:  # Nsight Compute: one row for each launch and metric.
            row = dict(zip(header.names, cells, strict=False))
            if row.get("metric_name") not in ("gpu__time_duration.sum", "Duration"):
                continue
            if (unit := row.get("metric_unit", "")) not in _NANOSECONDS:
                raise Unreadable(number, f"'{unit}' is not a unit of time. Export with --print-units base.")
            time_ns = _NANOSECONDS[unit] * tables.number(
                row["metric_value"], number, "the time", whole=unit.startswith("n")
            )
        if time_ns < 0 or calls < 0:
            raise Unreadable(number, "a negative time or count. Record the profile again.")
        if name := cells[name_at or 0].strip():
            trace.kernels[name].calls += int(calls)
            trace.kernels[name].total_ns += time_ns
            share = re.match(r"\s*(\d+)[.,]?(\d*)", cells[share_at]) if share_at is not None else None
            listed_percent += float(f"{share[1]}.{share[2]}0") if share else 0
    # Rounding can lose a little, and a spreadsheet may hold the shares as fractions of 1.
    if 1.5 < listed_percent < 99 - 0.05 * len(trace.kernels):
        raise Unreadable(None, f"its shares add up to {listed_percent:.1f}%, so rows are missing. Use the whole file.")
    return trace


def _read_nsight_text(text: str) -> Trace:
    section = re.search(r"Total Time \(ns\) +Instances.*?Name\s*\n(.*?)(?:\n\s*\n|\Z)", text, re.DOTALL)
    if not section:
        raise Unreadable(
            1,
            "no header of a kernel trace or summary. Expected the CSV of rocprofv3, rocprof, Nsight or mlxcel, "
            "or rocprofv3's JSON or database.",
        )
    trace = Trace()
    for row in filter(None, map(_NSIGHT_ROW.match, section[1].splitlines())):
        trace.kernels[row[3].strip()].total_ns += int(row[1].replace(",", ""))
        trace.kernels[row[3].strip()].calls += int(row[2].replace(",", ""))
    return trace


def _read_database(path: Path, windows: Sequence[Window]) -> Trace:
    def totals(database: sqlite3.Connection, window: Window) -> Kernels:
        kernels: Kernels = defaultdict(Usage)
        columns = {row[1] for row in database.execute("PRAGMA table_info(rocpd_kernel_dispatch)")}
        rows = database.execute(_BY_DISPATCH if "start" in columns else _BY_VIEW, window)
        for name, calls, total_ns in rows:
            kernels[name].calls += calls
            kernels[name].total_ns += total_ns
        return kernels

    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            return Trace(totals(database, (0, _LAST_NS)), [totals(database, window) for window in windows])
    except (sqlite3.Error, OverflowError) as error:
        raise Unreadable(
            None, f"this is not a whole rocpd database ({error}). Record it with `rocprofv3 --kernel-trace`."
        ) from error
