"""The one table of formats: how a log of each is recognised and read, for `import` and for target files."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from patchforge.formats import backend_ops, mlx, speeds, suites
from patchforge.formats.backend_ops import has_timings, is_table, read_table, read_timings
from patchforge.formats.records import BenchLog, SuiteLog
from patchforge.formats.speed_tools import TOOLS
from patchforge.formats.text import NoResult, Unreadable, without_diffs
from patchforge.support.errors import BadInput, suggest

BenchReader = Callable[[str], BenchLog]
SuiteReader = Callable[[str], SuiteLog]
Reader = TypeVar("Reader")


@dataclass(frozen=True)
class Log:
    """One file may hold checked cases, timings or both."""

    format: str
    tests: SuiteLog | None = None
    bench: BenchLog | None = None


@dataclass(frozen=True)
class Format:
    # A target file's `reader` may be this.
    name: str
    recognises: Callable[[str], bool]
    tests: SuiteReader | None = None
    bench: BenchReader | None = None
    # In the place of `tests`, for a log that has been through other hands.
    imported: SuiteReader | None = None
    # For `import`, where a file needs more than one of those.
    whole: Callable[[str], Log] | None = None

    def read(self, text: str) -> Log:
        if self.whole:
            return self.whole(text)
        tests = reader(text) if (reader := self.imported or self.tests) else None
        if tests and not tests.cases and not tests.finished:
            raise Unreadable(1, f"the {self.name} log ends before its first case. Run the tests again.")
        return Log(self.name, tests, self.bench(text) if self.bench else None)


_OPS = "test-backend-ops"


def _timed_operations(text: str) -> Log:
    tests = backend_ops.read(text)
    has_checks = any(case.outcome != "unsupported" for case in tests.cases)
    return Log(_OPS, tests if has_checks else None, read_timings(text))


# The first that recognises a text reads it. `speeds` gets any other.
FORMATS = (
    Format(f"{_OPS}-table", is_table, whole=lambda text: Log(_OPS, *read_table(text))),
    Format(f"{_OPS}-perf", has_timings, bench=read_timings, whole=_timed_operations),
    Format(_OPS, backend_ops.recognises, tests=backend_ops.read, imported=backend_ops.read_counted),
    Format("mlx-lm", mlx.is_mlx_lm, bench=mlx.read_mlx_lm),
    Format("mlxcel-bench", mlx.is_mlxcel, bench=mlx.read_mlxcel),
    Format("unittest", suites.is_unittest, tests=suites.read_unittest),
    Format("cargo-test", suites.is_cargo_test, tests=suites.read_cargo_test),
)


def read(text: str) -> Log:
    text = without_diffs(text)
    if found := next((form for form in FORMATS if form.recognises(text)), None):
        return found.read(text)
    try:
        bench = speeds.read(text)
    except speeds.NotRecognised:
        names = ", ".join(sorted({form.name for form in FORMATS if not form.whole} | {tool.name for tool in TOOLS}))
        raise NoResult(1, f"it is not recognised as a log of any of these: {names}. Check the file.") from None
    return Log(bench.programs, bench=bench)


def bench_reader(name: str) -> BenchReader:
    return _named(name, {it.name: speeds.read for it in TOOLS} | {it.name: it.bench for it in FORMATS if it.bench})


def suite_reader(name: str) -> SuiteReader:
    return _named(name, {form.name: form.tests for form in FORMATS if form.tests})


def _named(name: str, readers: dict[str, Reader]) -> Reader:
    if name not in readers:
        raise BadInput(f"the target names the reader '{name}', which does not exist. {suggest(name, readers)}")
    return readers[name]
