"""The console output of ggml's test-backend-ops."""

import re

from patchforge.formats.records import SuiteLog
from patchforge.formats.text import Unreadable, clean_lines
from patchforge.results.model import Case, Outcome

CASE = re.compile(r"(?<![\w\[])([A-Z][A-Z0-9_]*\((?:\w+=.*?)?\)):(?: (.*))?$")
_ENDING = re.compile(r"(?:^|\s)(OK|FAIL)\s*$|^(not supported|skipping)")
_OUTCOMES: dict[str, Outcome] = {"OK": "passed", "FAIL": "failed"}


def recognises(text: str) -> bool:
    return any(
        re.match(r"\s*(Testing \d+ (devices|backends)|Backend \d+/\d+|\d+/\d+ (tests|backends) passed)", line)
        or (CASE.search(line) and _ENDING.search(line))
        for line in clean_lines(text[:1_000_000])
    )


def read(text: str) -> SuiteLog:
    cases: list[Case] = []
    name, detail = None, ""
    finished = reported_failure = False
    device, counted_from = "", 0
    for number, line in enumerate(clean_lines(text), 1):
        rest = line
        if len(line) < 10_000 and (found := CASE.search(line)):
            name, detail, rest = found[1], line[: found.start()].strip(), found[2] or ""
            finished = False
        # A driver's message can land between a case's name and its outcome.
        if name and (ending := _ENDING.search(rest.strip())):
            outcome = _OUTCOMES.get(ending[1], "unsupported")
            reason = f"{detail} {rest.strip()[: ending.start()]}".strip() if outcome == "failed" else ""
            cases.append(Case(name, outcome, reason))
            name = None
        elif summary := re.match(r"\s*(\d+)/(\d+) (tests|backends) passed", line):
            reported_failure |= summary[1] != summary[2]
            finished = summary[3] == "backends"
            if not finished:
                _check_count(cases[counted_from:], int(summary[2]) - int(summary[1]), number)
            name, counted_from = None, len(cases)
        elif described := re.match(r"\s*Device description: (.*)", line):
            device = device or described[1].strip()
    if name and not finished:
        cases.append(Case(name, "failed", "the run ended during this case"))
    return SuiteLog(tuple(cases), finished, reported_failure, device)


def _check_count(cases: list[Case], failures: int, line: int) -> None:
    listed = sum(case.outcome == "failed" for case in cases)
    if listed != failures:
        raise Unreadable(
            line, f"the summary counts {failures} failures, but {listed} stand above it. Use the whole log."
        )
