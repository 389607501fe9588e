"""The console output of ggml's test-backend-ops."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from patchforge.formats.records import Origin, SuiteLog
from patchforge.formats.text import Unreadable, clean_lines
from patchforge.results.model import Case, Outcome

CASE = re.compile(r"(?<![\w\[])([A-Z][A-Z0-9_]*\((?:\w+=.*?)?\)):(?: (.*))?$")
RUN_START = re.compile(r"\s*Testing \d+ (?:devices|backends)")
_BACKEND_START = re.compile(r"\s*Backend \d+/\d+:? \(?([^\s)]+)")
_ENDING = re.compile(r"(?:^|\s)(OK|FAIL)\s*$|^(not supported|skipping)")
_CUT_OFF = "the run ended during this case"
_OUTCOMES: dict[str, Outcome] = {"OK": "passed", "FAIL": "failed"}


def recognises(text: str) -> bool:
    return any(
        re.match(r"\s*(Testing \d+ (devices|backends)|Backend \d+/\d+|\d+/\d+ (tests|backends) passed)", line)
        or (CASE.search(line) and _ENDING.search(line))
        for line in clean_lines(text[:1_000_000])
    )


def origin_after(line: str, origin: Origin) -> Origin:
    """The device that the following cases run on."""
    if started := _BACKEND_START.match(line):
        return Origin(backend=started[1])
    if described := re.match(r"\s*Device description: (.*)", line):
        return replace(origin, device=described[1].strip())
    return origin


def read(text: str) -> SuiteLog:
    """A log may hold several runs. It is finished only if each of them is."""
    cases: list[tuple[Origin, Case]] = []
    name, detail = None, ""
    finished = reported_failure = is_running = was_cut = False
    origin, first_device, counted_from = Origin(), "", 0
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
    return SuiteLog(named, finished and not was_cut, reported_failure, device or first_device)


def with_devices(cases: Sequence[tuple[Origin, Case]]) -> tuple[tuple[Case, ...], str]:
    """The cases, and all their devices. Where there are several, each failure names its own."""
    origins = dict.fromkeys(origin for origin, _ in cases)

    def placed(origin: Origin, case: Case) -> Case:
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
