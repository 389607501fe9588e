"""Tell which program wrote a log, and read it."""

from dataclasses import dataclass

from patchforge.formats import backend_ops, llama_bench, mlx, op_tables, op_timings
from patchforge.formats.records import BenchLog, SuiteLog
from patchforge.formats.text import Unreadable


@dataclass(frozen=True)
class Log:
    """One file may hold checked cases, timings or both."""

    format: str
    tests: SuiteLog | None = None
    bench: BenchLog | None = None


def read(text: str) -> Log:
    if op_tables.recognises(text):
        return Log("test-backend-ops", *op_tables.read(text))
    if op_timings.recognises(text):
        tests = backend_ops.read(text)
        has_checks = any(case.outcome != "unsupported" for case in tests.cases)
        return Log("test-backend-ops", tests if has_checks else None, op_timings.read(text))
    if backend_ops.recognises(text):
        tests = backend_ops.read(text)
        if not tests.cases and not tests.finished:
            raise Unreadable(1, "the test-backend-ops log ends before its first case. Run the tests again.")
        return Log("test-backend-ops", tests)
    if "Timing with prompt_tokens=" in text:
        return Log("mlx-lm", bench=mlx.read_mlx_lm(text))
    if "[Profile Results]" in text:
        return Log("mlxcel-bench", bench=mlx.read_mlxcel(text))
    return Log("llama-bench", bench=llama_bench.read(text))
