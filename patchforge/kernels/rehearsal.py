"""`bench --kernel` and `tune` on the emulator: all is compiled and run under the sanitizers, and nothing is timed."""

import time
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from patchforge.backends import host
from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.experiment.arms import Arms
from patchforge.experiment.benchmark import Workload
from patchforge.kernels.check import crash_of, inspect_assembly, new_run, run_cases, wave_sizes
from patchforge.kernels.harness import Rig, in_parallel, records
from patchforge.kernels.timing import NoShape, compile_benchmark
from patchforge.patching.catalog import Patch, Values
from patchforge.results.model import BASELINE, PATCHED, Case, Result, Run
from patchforge.results.store import Store
from patchforge.support.errors import Failed
from patchforge.support.progress import say

_NO_SPEED = "The emulator gives no speed. Run this on a GPU for that."
_NO_VALUES = "The shapes only ran without a fault. `check` compares their values."


def rehearse_benchmark(arms: Arms, patch: Patch, compiler: KernelCompiler, store: Store, workload: Workload) -> Result:
    say(f"running the benchmark of {patch.name} on the emulator")
    cases = _shapes(Rig.of(arms, patch), compiler, workload, (BASELINE, PATCHED))
    run, passed = new_run("kernel-bench", arms, compiler), all(case.outcome == "passed" for case in cases)
    return store.finish(replace(run, passed=passed, notes=(*run.notes, _NO_SPEED, _NO_VALUES)), cases)


def rehearse_search(
    run: Run,
    space: Mapping[str, Values],
    rig_of: Callable[[Values], Rig],
    compiler: KernelCompiler,
    store: Store,
    workload: Workload,
    budget_seconds: float,
) -> Result:
    """Each variant meets the quick cases on every wave size, the AMD compiler and the benchmark. None wins."""
    deadline, names, size = time.monotonic() + budget_seconds, list(space), host.cpu_count()
    cases: list[Case] = []
    notes = {*run.notes, _NO_SPEED}

    def rehearse(name: str) -> Case:
        try:
            rig = rig_of(space[name])
            found = [case for wave in wave_sizes(rig, compiler) for case in run_cases(rig, compiler, wave, quick=True)]
            compiled = inspect_assembly(rig)
            notes.update(filter(None, [compiled.note]))
            found += filter(None, [compiled.case])
            found += _shapes(rig, compiler, workload, (PATCHED,)) if rig.harness.bench else ()
        except NoShape:
            raise
        except Failed as error:
            return Case(name, "failed", " ".join(str(error).split())[:300], name)
        failure = next((f"{case.name}: {case.detail}" for case in found if case.outcome == "failed"), "")
        return Case(name, "failed" if failure else "passed", failure[:300], name)

    while len(cases) < len(names) and (not cases or time.monotonic() < deadline):
        batch = names[len(cases) : len(cases) + size]
        say(f"trying {len(cases) + len(batch)} of {len(names)} variants")
        cases += in_parallel(rehearse, batch)
    complete = len(cases) == len(names)
    if not complete:
        notes.add(f"The budget ended after {len(cases)} of {len(names)} variants. Run it again to get further.")
    failed = any(case.outcome == "failed" for case in cases)
    details: dict[str, object] = {"ranking": [], "best": None, "apply": None, "variants": len(names)}
    passed = False if failed else (True if complete else None)
    store.save(replace(run, finished=complete, passed=passed, notes=tuple(sorted(notes)), details=details), cases=cases)
    return store.get(run.id)


def _shapes(rig: Rig, compiler: KernelCompiler, workload: Workload, arms: Sequence[str]) -> list[Case]:
    program = compile_benchmark(rig, compiler)

    def run(arm: str) -> list[Case]:
        finished = compiler.run([program, arm, *workload.arguments], workload.timeout)
        cases = [Case(f"{item['kernel']} {item['shape']}", "passed", arm=arm) for item in records(finished.stdout)]
        return cases if finished.ok else [*cases, Case(f"the {arm} arm's benchmark", "failed", crash_of(finished), arm)]

    if not (cases := [case for arm in arms for case in run(arm)]):
        raise NoShape
    return cases
