"""What test-backend-ops writes: checks and timings on the console, CSV and SQL."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import astuple, replace

from patchforge.formats import tables
from patchforge.formats.records import BenchLog, BenchRow, LogSource, SuiteLog
from patchforge.formats.text import Unreadable, clean_lines, is_fatal, last_trouble
from patchforge.results.model import Case, Outcome
from patchforge.support.files import digest

CASE = re.compile(r"(?<![\w\[])([A-Z][A-Z0-9_]*\((?:\w+=.*?)?\)):(?: (.*))?$")
RUN_START = re.compile(r"\s*Testing \d+ (?:devices|backends)")
_BACKEND_START = re.compile(r"\s*Backend \d+/\d+:? \(?([^\s)]+)")
_ENDING = re.compile(r"(?:^|\s)(OK|FAIL)\s*$|^(not supported|skipping)")
_CUT_OFF = "the run ended during this case"
_NOTHING_RAN = "no case in it was checked or timed. Run test-backend-ops in its mode `test` or `perf`."
_OUTCOMES: dict[str, Outcome] = {"OK": "passed", "FAIL": "failed"}


def recognises(text: str) -> bool:
    return any(
        re.match(r"\s*(Testing \d+ (devices|backends)|Backend \d+/\d+|\d+/\d+ (tests|backends) passed)", line)
        or (CASE.search(line) and _ENDING.search(line))
        for line in clean_lines(text[:1_000_000])
    )


def origin_after(line: str, origin: LogSource) -> LogSource:
    """The device that the following cases run on."""
    if started := _BACKEND_START.match(line):
        return LogSource(backend=started[1])
    if described := re.match(r"\s*Device description: (.*)", line):
        return replace(origin, device=described[1].strip())
    return origin


def read_counted(text: str) -> SuiteLog:
    """No pass if its summaries count cases that it lacks, or if it shows a crash. Timings are passed over."""
    lines = ["" if " us/run" in line else line for line in clean_lines(text)]
    if at := next((number for number, line in enumerate(lines, 1) if re.search(r"\): (?:NOT )?SUPPORTED", line)), 0):
        raise Unreadable(at, _NOTHING_RAN)
    log = read("\n".join(lines))
    crash = next((f"it reports: {line.strip()[:200]}" for line in lines if log.finished and is_fatal(line)), "")
    counted = sum(map(int, re.findall(r"(?m)^[ \t]*\d+/(\d{1,9}) tests passed", "\n".join(lines))))
    # Older versions count the unsupported cases too, and even those of the operations that `-o` left out.
    listed = len(log.cases) if counted >= len(log.cases) else len(log.cases) - log.count("unsupported")
    is_narrowed = 2 * listed < counted and len({case.name.partition("(")[0] for case in log.cases}) <= 10
    hole = f"it has a hole: its summary counts {counted:,} cases, but only {listed:,} stand in it"
    return replace(
        log, flaw=hole if listed < counted and not is_narrowed else crash, wording=digest(" ".join(lines).split())
    )


def read(text: str) -> SuiteLog:
    """A log may hold several runs. It is finished only if each of them is."""
    cases: list[tuple[LogSource, Case]] = []
    name, detail = None, ""
    finished = reported_failure = is_running = was_cut = False
    origin, first_device, counted_from = LogSource(), "", 0
    for number, line in enumerate(clean_lines(text), 1):
        rest = line
        if len(line) < 10_000 and (found := CASE.search(line)):
            name, detail, rest = found[1], line[: found.start()].strip(), found[2] or ""
            finished, is_running = False, True
        # The next run's first line follows the name of a case that crashed.
        if RUN_START.match(rest):
            cases += [(origin, Case(name, "failed", _CUT_OFF))] if name else []
            was_cut |= is_running
            name, finished, is_running, counted_from = None, False, True, len(cases)
        elif " us/run" in rest or re.match(r"\s*Backend \S+: ", rest):
            name = None  # A case that was only timed, or the verdict on a whole backend.
        # A driver's message can land between a case's name and its outcome.
        elif name and (ending := _ENDING.search(rest.strip())):
            outcome = _OUTCOMES.get(ending[1], "unsupported")
            reason = f"{detail} {rest.strip()[: ending.start()]}".strip() if outcome == "failed" else ""
            cases.append((origin, Case(name, outcome, reason)))
            name = None
        elif summary := re.match(r"\s*(\d+)/(\d+) (tests|backends) passed", line):
            reported_failure |= summary[1] != summary[2]
            finished = summary[3] == "backends"
            if not finished:
                _check_count([case for _, case in cases[counted_from:]], int(summary[2]) - int(summary[1]), number)
            name, is_running, counted_from = None, not finished, len(cases)
        origin = origin_after(line, origin)
        first_device = first_device or origin.device
    if name and not finished:
        cases.append((origin, Case(name, "failed", _CUT_OFF)))
    named, device = with_devices(cases)
    backend = ", ".join(dict.fromkeys(origin.backend for origin, _ in cases))
    return SuiteLog(named, finished and not was_cut, reported_failure, device or first_device, backend=backend)


def with_devices(cases: Sequence[tuple[LogSource, Case]]) -> tuple[tuple[Case, ...], str]:
    """The cases, and all their devices. Where there are several, each failure names its own."""
    origins = dict.fromkeys(origin for origin, _ in cases)

    def placed(origin: LogSource, case: Case) -> Case:
        place = f"on {origin.backend}" + f" ({origin.device})" * bool(origin.device)
        return replace(case, detail=f"{place}: {case.detail}".removesuffix(": "))

    named = (placed(origin, case) if len(origins) > 1 and case.outcome == "failed" else case for origin, case in cases)
    return tuple(named), ", ".join(dict.fromkeys(origin.device for origin in origins if origin.device))


def _check_count(cases: list[Case], failures: int, line: int) -> None:
    listed = sum(case.outcome == "failed" for case in cases)
    if listed != failures:
        raise Unreadable(
            line, f"the summary counts {failures} failures, but {listed} stand above it. Use the whole log."
        )


_NEEDED = {"op_name", "op_params", "test_mode", "supported"}


def is_table(text: str) -> bool:
    columns = (rf"\b{name.replace('_', '.?')}\b" for name in _NEEDED)
    return all(re.search(column, text[:1_000_000], re.IGNORECASE) for column in columns)


def read_table(text: str) -> tuple[SuiteLog | None, BenchLog | None]:
    """The cases that were checked, and those that were timed."""
    lines, cases, timings = clean_lines(text), [], []
    rows = dict(_rows(lines))
    for number, row in rows.items():
        origin = LogSource(row.get("build_commit", ""), row.get("backend_name", ""), row.get("device_description", ""))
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
        raise Unreadable(1, _NOTHING_RAN)
    trouble = last_trouble(
        ["" if n in rows or "error_message" in tables.key_of(line) else line for n, line in enumerate(lines, 1)]
    )
    named, device = with_devices(cases)
    origins = sorted({astuple(origin) for origin, _ in cases})
    suite = SuiteLog(named, finished=not trouble, device=device, shows_its_end=False, wording=digest(origins))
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


_TIMING = re.compile(r"(?<!\d)\d+ runs - +(\S+) us/run")


def has_timings(text: str) -> bool:
    return " us/run" in text


def read_timings(text: str) -> BenchLog:
    lines, rows = clean_lines(text), []
    name, origin, process = None, LogSource(), 0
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
                rows.append(
                    BenchRow(operation, parameters, time_us, 0, unit="us", origin=origin, process=process, line=number)
                )
            name = None
    trouble = last_trouble(lines)
    if not rows:
        cause = f", after: {trouble[1]}" if trouble else ""
        raise Unreadable(
            trouble[0] if trouble else None,
            f"test-backend-ops timed no case{cause}. Check the operation's name, and that the backend supports it.",
        )
    return BenchLog.of(rows, trouble)
