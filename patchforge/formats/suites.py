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
        elif left_out := re.fullmatch(r"Skipping (\w+)\.(\w+)", line):  # By MLX's runner.
            outcomes[f"{left_out[2]} ({left_out[1]})"] = "unsupported"
        elif started := re.match(r"(\w+ \([\w.]+\))(?: \.\.\.|$)", line):
            name = started[1]
            outcomes[name] = "failed"  # Until it says otherwise, so that a crash is blamed on it.
        if name and (ending := re.search(r"(?:^|\.\.\. )(ok$|expected failure$|skipped )", line)):
            outcomes[name] = "unsupported" if ending[1] == "skipped " else "passed"
    # A log may hold several runs, and the last must have ended too.
    marks = (re.match(r"(Ran \d+ tests? in)|\w+ \([\w.]+\) \.\.\.", line) for line in reversed(lines))
    finished = next((bool(mark[1]) for mark in marks if mark), False)
    failed = any(line.startswith("FAILED (") for line in lines)
    return SuiteLog(tuple(Case(name, outcome) for name, outcome in outcomes.items()), finished, failed)


def read_cargo_test(text: str) -> SuiteLog:
    """Cargo runs one test program after another, and each has a closing line of its own."""
    outcomes: dict[str, Outcome] = {}
    name, verdicts, unfinished = None, [], 0
    for line in map(str.rstrip, clean_lines(text)):
        if verdict := re.match(r"test result: (\w+)", line):
            verdicts.append(verdict[1])
            unfinished -= 1
        elif re.match(r"running \d+ tests?$", line):
            unfinished += 1
        elif re.match(r"error: (?:\w*test failed|could not compile|\d+ targets? failed)", line):
            verdicts.append("FAILED")
        elif started := re.match(r"test (\S+)(?: - should panic)? \.\.\. ?", line):
            name, line = started[1], line[started.end() :]
            outcomes[name] = "failed"
        if name and (ending := re.match(r"(ok|FAILED|ignored)(?:$|,)", line)):
            outcomes[name], name = _OUTCOMES[ending[1]], None
    cases = tuple(Case(name, outcome) for name, outcome in outcomes.items())
    # Cargo names a program before it starts it, so a log must not end there.
    is_between = bool(re.search(r"(?m)^ +(?:Running|Doc-tests) .*\s*\Z", "\n".join(clean_lines(text))))
    return SuiteLog(cases, bool(verdicts) and unfinished <= 0 and not is_between, "FAILED" in verdicts)
