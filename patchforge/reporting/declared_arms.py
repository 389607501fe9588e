"""What to say about a benchmark of declared arms."""

from patchforge.reporting.phrases import Table, View
from patchforge.results.model import Result
from patchforge.results.payloads import Benchmark


def add_arms(result: Result, benchmark: Benchmark, view: View) -> None:
    view.tables.append(Table(("arm",), [(label,) for label in benchmark.declared]))
