"""What the readers of benchmarks and test logs return."""

from typing import Any

import msgspec

from patchforge.results.model import Case


class BenchRow(msgspec.Struct, frozen=True):
    model: str
    test: str
    mean: float
    stddev: float
    samples: tuple[float, ...] = ()
    variant: str = ""
    fields: dict[str, Any] = {}
    unit: str = "t/s"

    @property
    def label(self) -> str:
        return f"{self.test} {self.variant}".strip()


class BenchLog(msgspec.Struct, frozen=True):
    rows: tuple[BenchRow, ...]
    facts: dict[str, str] = {}
    warnings: tuple[str, ...] = ()


class SuiteLog(msgspec.Struct, frozen=True):
    cases: tuple[Case, ...]
    finished: bool
    # The program's own closing verdict was a failure.
    reported_failure: bool = False
    device: str = ""

    def count(self, outcome: str) -> int:
        return sum(case.outcome == outcome for case in self.cases)

    @property
    def counts(self) -> dict[str, int]:
        return {outcome: self.count(outcome) for outcome in ("passed", "failed", "unsupported")}

    @property
    def problem(self) -> str | None:
        """Why the run as a whole proves nothing, whatever its cases say."""
        if not self.finished:
            return "the run never finished"
        if not self.count("passed") + self.count("failed"):
            return "no case ran"
        if self.reported_failure and not self.count("failed"):
            return "the program reported a failure outside its cases"
        return None
