"""What the readers of benchmarks and test logs return."""

from collections.abc import Sequence
from typing import Any

import msgspec

from patchforge.results.model import Case


class LogSource(msgspec.Struct, frozen=True):
    """What gave a figure, as far as the log says."""

    build: str = ""
    backend: str = ""
    device: str = ""
    architecture: str = ""


class BenchRow(msgspec.Struct, frozen=True):
    model: str
    test: str
    mean: float
    stddev: float
    samples: tuple[float, ...] = ()
    variant: str = ""
    fields: dict[str, Any] = {}
    unit: str = "t/s"
    origin: LogSource = LogSource()
    # Rows with the same number come from one run of the program.
    process: int = 0
    # How that run died, if it did.
    crash: str = ""
    # The variables that its command line set, where the log shows that.
    environment: str = ""
    # Where in the log it stands, if that is known.
    line: int = 0

    @property
    def label(self) -> str:
        return f"{self.test} {self.variant}".strip()


class BenchLog(msgspec.Struct, frozen=True):
    rows: tuple[BenchRow, ...]
    facts: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    # How each run died that gave no row.
    failed_runs: tuple[str, ...] = ()
    # For a program whose rows name no model: that of its command line, where the log shows that.
    model: str = ""
    # Those that gave the rows, where a reader knows several.
    programs: str = ""

    @staticmethod
    def of(rows: Sequence[BenchRow], trouble: tuple[int, str] | None) -> "BenchLog":
        facts = {name: value for name, value in msgspec.structs.asdict(rows[0].origin).items() if value}
        return BenchLog(tuple(rows), facts, (f"line {trouble[0]} reports: {trouble[1]}",) if trouble else ())


class SuiteLog(msgspec.Struct, frozen=True):
    cases: tuple[Case, ...]
    finished: bool
    # The program's own closing verdict was a failure.
    reported_failure: bool = False
    device: str = ""
    # CSV and SQL have no closing line, so a run that died looks like one that ended.
    shows_its_end: bool = True
    # What is missing from it, or went wrong outside its cases.
    flaw: str = ""
    backend: str = ""
    # A digest of its words. Many runs pass the same cases.
    wording: str = ""

    def count(self, outcome: str) -> int:
        return sum(case.outcome == outcome for case in self.cases)

    @property
    def counts(self) -> dict[str, int]:
        return {outcome: self.count(outcome) for outcome in ("passed", "failed", "unsupported")}

    @property
    def problem(self) -> str | None:
        """Why the run as a whole proves nothing, whatever its cases say."""
        if self.flaw:
            return self.flaw
        if not self.finished:
            return "the run never finished"
        if not self.count("passed") + self.count("failed"):
            return "no case ran"
        if self.reported_failure and not self.count("failed"):
            return "the program reported a failure outside its cases"
        return None
