"""What test-backend-ops writes with `--output csv` and `--output sql`."""

import re
from collections.abc import Iterator

from patchforge.formats import backend_ops, tables
from patchforge.formats.records import BenchLog, BenchRow, Origin, SuiteLog
from patchforge.formats.text import Unreadable, clean_lines, last_trouble
from patchforge.results.model import Case

_NEEDED = {"op_name", "op_params", "test_mode", "supported"}


def recognises(text: str) -> bool:
    columns = (rf"\b{name.replace('_', '.?')}\b" for name in _NEEDED)
    return all(re.search(column, text[:1_000_000], re.IGNORECASE) for column in columns)


def read(text: str) -> tuple[SuiteLog | None, BenchLog | None]:
    """The cases that were checked, and those that were timed."""
    lines, cases, timings = clean_lines(text), [], []
    rows = dict(_rows(lines))
    for number, row in rows.items():
        origin = Origin(row.get("build_commit", ""), row.get("backend_name", ""), row.get("device_description", ""))
        is_supported, mode = _is_true(row, "supported", number), row["test_mode"].lower()
        if mode not in ("test", "perf", "support", "grad"):
            raise Unreadable(number, f"'{mode[:40]}' is no mode of test-backend-ops. Use the program's own output.")
        if mode == "test":
            error, name = row.get("error_message", ""), f"{row['op_name']}({row['op_params']})"
            if not {"passed", "error_message"} & row.keys():
                raise Unreadable(number, "no column says whether the case passed. Use the program's own output.")
            if not is_supported:
                cases.append((origin, Case(name, "unsupported")))
            elif error or ("passed" in row and not _is_true(row, "passed", number)):
                cases.append((origin, Case(name, "failed", error)))
            else:
                cases.append((origin, Case(name, "passed")))
        elif mode == "perf" and is_supported:
            if "time_us" not in row:
                raise Unreadable(number, "the CSV of test-backend-ops holds no times. Run it with `--output sql`.")
            if time_us := tables.measurement(row["time_us"], number, "the time"):
                timings.append(BenchRow(row["op_name"], row["op_params"], time_us, 0, unit="us", origin=origin))
    if not cases and not timings:
        raise Unreadable(1, "no case in it was checked or timed. Run test-backend-ops in its mode `test` or `perf`.")
    trouble = last_trouble(
        ["" if n in rows or "error_message" in tables.key_of(line) else line for n, line in enumerate(lines, 1)]
    )
    named, device = backend_ops.with_devices(cases)
    suite = SuiteLog(named, finished=not trouble, device=device, shows_its_end=False)
    return suite if cases else None, BenchLog.of(timings, trouble) if timings else None


def _is_true(row: dict[str, str], column: str, line: int) -> bool:
    value = row[column].lower()
    return value == "true" if value in ("true", "false") else bool(tables.number(value, line, column))


def _rows(lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    header = None
    for number, line in enumerate(lines, 1):
        if inserted := tables.sql_row(line, number):
            if inserted.keys() >= _NEEDED:
                yield number, inserted
        elif found := tables.as_header(line, number, _NEEDED.issubset):
            header = found
        elif header and (cells := tables.cells_of(header, line, number)):
            yield number, cells
