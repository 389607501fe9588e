"""The console output of `test-backend-ops perf`."""

import re

from patchforge.formats import tables
from patchforge.formats.backend_ops import CASE
from patchforge.formats.records import BenchLog, BenchRow
from patchforge.formats.text import Unreadable, clean_lines, last_trouble

_TIMING = re.compile(r"(?<!\d)\d+ runs - +(\S+) us/run")


def recognises(text: str) -> bool:
    return " us/run" in text


def read(text: str) -> BenchLog:
    lines, rows = clean_lines(text), []
    name, backend, device = None, "", ""
    for number, line in enumerate(lines, 1):
        if started := re.match(r"\s*Backend \d+/\d+:? \(?([^\s)]+)", line):
            name, backend, device = None, started[1], ""
        elif described := re.match(r"\s*Device description: (.*)", line):
            device = described[1].strip()
        elif len(line) < 10_000 and (found := CASE.search(line)):
            name = found[1]
        # A driver's message can land between a case's name and its time.
        if name and (timing := _TIMING.search(line)):
            operation, _, parameters = name[:-1].partition("(")
            fields = {"backend_name": backend, "device_description": device}
            # A view or a reshape takes no time that the program can print.
            if (time_us := tables.number(timing[1], number, "the time")) > 0:
                rows.append(BenchRow(operation, parameters, time_us, 0, fields=fields, unit="us"))
            name = None
    trouble = last_trouble(lines)
    if not rows:
        cause = f", after: {trouble[1]}" if trouble else ""
        raise Unreadable(
            trouble[0] if trouble else None,
            f"test-backend-ops timed no case{cause}. Check the operation's name, and that the backend supports it.",
        )
    facts = {"device": rows[0].fields["device_description"]} if rows[0].fields["device_description"] else {}
    return BenchLog(tuple(rows), facts, (f"line {trouble[0]} reports: {trouble[1]}",) if trouble else ())
