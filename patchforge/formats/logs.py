"""The one table of formats: how a log of each is recognised and read, for `import` and for target files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from patchforge.formats import backend_ops, mlx, speeds, suites
from patchforge.formats.apart import kept_apart
from patchforge.formats.backend_ops import has_timings, is_table, read_table, read_timings
from patchforge.formats.records import BenchLog, SuiteLog
from patchforge.formats.speed_tools import TOOLS
from patchforge.formats.text import NoResult, Unreadable, clean_lines, without_diffs
from patchforge.results.points import grouped
from patchforge.support.errors import BadInput, listed, suggest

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
    tests, bench = backend_ops.read_counted(text), read_timings(text)
    has_checks = any(case.outcome != "unsupported" for case in tests.cases)
    rows = kept_apart(bench.rows, clean_lines(text), lambda at: bench.rows[at].process)
    return Log(_OPS, tests if has_checks else None, replace(bench, rows=rows))


# Of the forms of test-backend-ops, the first that recognises a text reads it. `speeds` has the other benchmarks.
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
    forms = grouped((it for it in FORMATS if it.recognises(text)), lambda it: it.name.startswith(_OPS) or it.name)
    parts = [own[0].read(text) for own in forms.values()]
    try:
        bench = speeds.read(text)
        parts.append(Log(bench.programs, bench=replace(bench, failed_runs=()) if parts else bench))
    except NoResult as error:
        if not parts and isinstance(error, speeds.NotRecognised):
            names = ", ".join(sorted({it.name for it in FORMATS if not it.whole} | {it.name for it in TOOLS}))
            raise NoResult(1, f"it is not recognised as a log of any of these: {names}. Check the file.") from None
        if not parts:
            raise
    return _joined(parts) if parts[1:] else parts[0]


def _joined(parts: Sequence[Log]) -> Log:
    """A post may hold the output of several programs."""
    if len(tested := [it for it in parts if it.tests]) > 1:
        raise Unreadable(None, f"it holds tests of {listed(it.format for it in tested)}. Give each its own file.")
    benches = [it.bench for it in parts if it.bench]
    rows = [
        replace(row, model=row.model or bench.model, process=row.process * len(benches) + number)
        for number, bench in enumerate(benches)
        for row in bench.rows
    ]
    warnings = tuple(dict.fromkeys(warning for it in benches for warning in it.warnings))
    bench = replace(BenchLog.of(rows, None), warnings=warnings) if rows else None
    return Log(", ".join(it.format for it in parts), tested[0].tests if tested else None, bench)


def bench_reader(name: str) -> BenchReader:
    return _named(name, {it.name: speeds.read for it in TOOLS} | {it.name: it.bench for it in FORMATS if it.bench})


def suite_reader(name: str) -> SuiteReader:
    return _named(name, {form.name: form.tests for form in FORMATS if form.tests})


def _named(name: str, readers: dict[str, Reader]) -> Reader:
    if name not in readers:
        raise BadInput(f"the target names the reader '{name}', which does not exist. {suggest(name, readers)}")
    return readers[name]
