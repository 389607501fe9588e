"""`bench --kernel` on the emulator: all is compiled and run under the sanitizers, and nothing is timed."""

from collections.abc import Sequence

from msgspec.structs import replace

from patchforge.build.harnesses import HarnessCompiler
from patchforge.kernels.faults import FaultReader
from patchforge.kernels.harness import LiftedHarness, records
from patchforge.kernels.timing import NoShape, Shape, benchmark_source, compile_benchmark, repeating
from patchforge.measure.benchmark import Workload
from patchforge.results.model import Case, Result
from patchforge.results.payloads import KernelBenchmark
from patchforge.results.store import Store
from patchforge.support.progress import say

NO_SPEED = "The emulator gives no speed. Run this on a GPU for that."
_NO_VALUES = "The shapes only ran without a fault. `check` compares their values."


def dry_run_benchmark(harness: LiftedHarness, compiler: HarnessCompiler, store: Store, workload: Workload) -> Result:
    say(f"running the benchmark of {harness.patch.name} on the emulator")
    run = harness.new_run(KernelBenchmark(), compiler).noting(NO_SPEED, _NO_VALUES)
    return store.finish(
        replace(run, repeat=repeating(compiler, workload)), shapes_run(harness, compiler, workload, run.arms)
    )


def shapes_run(
    harness: LiftedHarness, compiler: HarnessCompiler, workload: Workload, arms: Sequence[str]
) -> list[Case]:
    program = compile_benchmark(harness, compiler)
    faults = FaultReader(compiler, harness.files(benchmark_source(harness, compiler)))

    def run(arm: str) -> list[Case]:
        finished = compiler.run([program, arm, *workload.arguments], workload.timeout)
        cases = [Case(f"{item.kernel} {item.shape}", "passed", arm=arm) for item, _ in records(finished.stdout, Shape)]
        return (
            cases
            if finished.ok
            else [*cases, Case(f"the {arm} arm's benchmark", "failed", faults.crash_of(finished), arm)]
        )

    if not (cases := [case for arm in arms for case in run(arm)]):
        raise NoShape
    return cases
