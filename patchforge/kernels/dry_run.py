"""`bench --kernel` and `tune` on the emulator: all is compiled and run under the sanitizers, and nothing is timed."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from patchforge.build.harnesses import HarnessCompiler
from patchforge.devices import host
from patchforge.kernels.assembly import inspect_assembly
from patchforge.kernels.check import failures_among, run_cases, wave_sizes
from patchforge.kernels.faults import FaultReader
from patchforge.kernels.harness import LiftedHarness, records
from patchforge.kernels.timing import NoShape, Shape, benchmark_source, compile_benchmark, repeating
from patchforge.kernels.tuning import dropped
from patchforge.kernels.variants import KernelVariants
from patchforge.measure.arms import Arm
from patchforge.measure.benchmark import Workload
from patchforge.results.model import PATCHED, Case, Result
from patchforge.results.payloads import KernelBenchmark, Tuning
from patchforge.results.store import Store
from patchforge.support.errors import Failed
from patchforge.support.process import in_parallel
from patchforge.support.progress import say

_NO_SPEED = "The emulator gives no speed. Run this on a GPU for that."
_NO_VALUES = "The shapes only ran without a fault. `check` compares their values."


def dry_run_benchmark(harness: LiftedHarness, compiler: HarnessCompiler, store: Store, workload: Workload) -> Result:
    say(f"running the benchmark of {harness.patch.name} on the emulator")
    run = harness.new_run(KernelBenchmark(), compiler).noting(_NO_SPEED, _NO_VALUES)
    return store.finish(
        replace(run, repeat=repeating(compiler, workload)), _shapes(harness, compiler, workload, run.arms)
    )


def dry_run_search(variants: KernelVariants, arms: Sequence[Arm], store: Store, budget_seconds: float) -> Result:
    """Each variant meets the quick cases on every wave size, the AMD compiler and the benchmark. None wins."""
    deadline, compiler, run = time.monotonic() + budget_seconds, variants.compiler, variants.new_run(arms[0])
    cases: list[Case] = []
    notes = set()

    def dry_run(arm: Arm) -> Case:
        try:
            harness = variants.harness(arm)
            found = [
                case
                for wave in wave_sizes(harness, compiler)
                for case in run_cases(harness, compiler, wave, quick=True)
            ]
            inspection = inspect_assembly(harness)
            notes.add(inspection.note or "")
            found += filter(None, [inspection.case])
            found += _shapes(harness, compiler, variants.workload, (PATCHED,)) if harness.spec.bench else ()
        except NoShape:
            raise
        except Failed as error:
            return dropped(arm.label, str(error))
        failures = failures_among(found)
        return dropped(arm.label, failures[0]) if failures else Case(arm.label, "passed", arm=arm.label)

    while len(cases) < len(arms) and (not cases or time.monotonic() < deadline):
        batch = arms[len(cases) : len(cases) + host.cpu_count()]
        say(f"trying {len(cases) + len(batch)} of {len(arms)} variants")
        cases += in_parallel(dry_run, batch, host.cpu_count())
    is_complete = len(cases) == len(arms)
    cut = f"The budget ended after {len(cases)} of {len(arms)} variants. Run it again to get further."
    run = replace(run, arms=tuple(arm.label for arm in arms), details=Tuning(variants=len(arms)))
    return store.finish(
        run.noting(_NO_SPEED, *sorted(notes), None if is_complete else cut), cases, is_complete=is_complete
    )


def _shapes(harness: LiftedHarness, compiler: HarnessCompiler, workload: Workload, arms: Sequence[str]) -> list[Case]:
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
