"""The console output of `test-backend-ops perf`."""

import re

from patchforge.formats import tables
from patchforge.formats.backend_ops import CASE, RUN_START, origin_after
from patchforge.formats.records import BenchLog, BenchRow, Origin
from patchforge.formats.text import Unreadable, clean_lines, last_trouble

_TIMING = re.compile(r"(?<!\d)\d+ runs - +(\S+) us/run")


def recognises(text: str) -> bool:
    return " us/run" in text


def read(text: str) -> BenchLog:
    lines, rows = clean_lines(text), []
    name, origin, process = None, Origin(), 0
    for number, line in enumerate(lines, 1):
        origin = origin_after(line, origin)
        if RUN_START.search(line):
            name, process = None, process + 1
        elif len(line) < 10_000 and (found := CASE.search(line)):
            name = found[1]
        # A driver's message can land between a case's name and its time.
        if name and (timing := _TIMING.search(line)):
            operation, _, parameters = name[:-1].partition("(")
            # A view or a reshape takes no time that the program can print.
            if time_us := tables.measurement(timing[1], number, "the time"):
                rows.append(BenchRow(operation, parameters, time_us, 0, unit="us", origin=origin, process=process))
            name = None
    trouble = last_trouble(lines)
    if not rows:
        cause = f", after: {trouble[1]}" if trouble else ""
        raise Unreadable(
            trouble[0] if trouble else None,
            f"test-backend-ops timed no case{cause}. Check the operation's name, and that the backend supports it.",
        )
    return BenchLog.of(rows, trouble)
