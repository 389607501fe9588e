"""The readers that a target file can name."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from patchforge.formats import backend_ops, llama_bench, mlx, op_timings, suites
from patchforge.formats.records import BenchLog, SuiteLog
from patchforge.support.errors import BadInput, suggest

T = TypeVar("T")

BENCH_READERS: dict[str, Callable[[str], BenchLog]] = {
    "llama-bench": llama_bench.read,
    "mlx-lm": mlx.read_mlx_lm,
    "mlxcel-bench": mlx.read_mlxcel,
    "test-backend-ops-perf": op_timings.read,
}
TEST_READERS: dict[str, Callable[[str], SuiteLog]] = {
    "test-backend-ops": backend_ops.read,
    "unittest": suites.read_unittest,
    "cargo-test": suites.read_cargo_test,
}


def reader_named(name: str, readers: Mapping[str, T]) -> T:
    if name not in readers:
        raise BadInput(f"the target names the reader '{name}', which does not exist. {suggest(name, readers)}")
    return readers[name]
