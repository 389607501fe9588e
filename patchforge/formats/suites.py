"""The verbose output of Python's unittest and of Rust's test harness."""

import re

from patchforge.formats.records import SuiteLog
from patchforge.formats.text import clean_lines
from patchforge.results.model import Case, Outcome

_OUTCOMES: dict[str, Outcome] = {"ok": "passed", "FAILED": "failed", "ignored": "unsupported"}


def is_unittest(text: str) -> bool:
    return bool(re.search(r"(?m)^test\w* \([\w.]+\) \.\.\. ", text))


def is_cargo_test(text: str) -> bool:
    return bool(re.search(r"(?m)^running \d+ tests?\s+test \S+ ", text))


def read_unittest(text: str) -> SuiteLog:
    """Failures come from the closing list, where a failed subtest is named with its test."""
    lines = [line.rstrip() for line in clean_lines(text)]
    outcomes: dict[str, Outcome] = {}
    name = None
    for line in lines:
        if failure := re.match(r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w+ \([\w.]+\))", line):
            outcomes[failure[1]], name = "failed", None
        elif started := re.match(r"(\w+ \([\w.]+\))(?: \.\.\.|$)", line):
            name = started[1]
            outcomes[name] = "failed"  # Until it says otherwise, so that a crash is blamed on it.
        if name and (ending := re.search(r"(?:^|\.\.\. )(ok$|expected failure$|skipped )", line)):
            outcomes[name] = "unsupported" if ending[1] == "skipped " else "passed"
    finished = any(re.match(r"Ran \d+ tests? in", line) for line in lines)
    failed = any(line.startswith("FAILED (") for line in lines)
    return SuiteLog(tuple(Case(name, outcome) for name, outcome in outcomes.items()), finished, failed)


def read_cargo_test(text: str) -> SuiteLog:
    outcomes: dict[str, Outcome] = {}
    name, verdicts = None, []
    for line in map(str.rstrip, clean_lines(text)):
        if verdict := re.match(r"test result: (\w+)", line):
            verdicts.append(verdict[1])
        elif started := re.match(r"test (\S+)(?: - should panic)? \.\.\. ?", line):
            name, line = started[1], line[started.end() :]
            outcomes[name] = "failed"
        if name and (ending := re.match(r"(ok|FAILED|ignored)(?:$|,)", line)):
            outcomes[name], name = _OUTCOMES[ending[1]], None
    cases = tuple(Case(name, outcome) for name, outcome in outcomes.items())
    return SuiteLog(cases, bool(verdicts), "FAILED" in verdicts)
