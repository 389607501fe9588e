"""`check`: run the lifted kernels' cases, show that mutations fail them, and inspect the AMD assembly."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from patchforge.build.harnesses import HarnessCompiler
from patchforge.devices import host
from patchforge.devices.emulator import LOCKSTEP
from patchforge.devices.hip import HIP
from patchforge.kernels.assembly import Inspection, inspect_assembly
from patchforge.kernels.faults import FaultReader
from patchforge.kernels.harness import LiftedHarness, new_run, records
from patchforge.measure.preparing import Experiment
from patchforge.patching.catalog import Patch
from patchforge.results.model import PATCHED, Case, Result
from patchforge.results.payloads import Check, Execution, MutationFate
from patchforge.results.store import Store
from patchforge.support.errors import DoesNotFit, Failed
from patchforge.support.process import Finished, in_parallel
from patchforge.support.progress import Ticker, say
from patchforge.workspace.trees import Tree

_TIMEOUT_S = 300
_BETWEEN_CASES = "the harness"


class _Line(msgspec.Struct):
    """What `harness::Cases` prints, when a case starts or when it ends."""

    starting: str = _BETWEEN_CASES
    case: str | None = None
    passed: bool | int = False
    detail: str = ""


@dataclass(frozen=True)
class CheckFindings:
    """All that a check found."""

    cases: list[Case]
    fates: list[MutationFate]
    inspection: Inspection

    @property
    def problems(self) -> list[str]:
        survivors = (f"the mutation {fate.name} survives" for fate in self.fates if not fate.caught)
        return [*failures_among(self.cases), *survivors]


def run_check(experiment: Experiment, patch: Patch, compiler: HarnessCompiler, store: Store) -> Result:
    if patch.manifest.harness is None:
        run = replace(new_run(Check(patch.name), experiment, compiler), level="rendered", execution=Execution.NOT_RUN)
        note = f"Nothing ran: {patch.name} has no harness, so it was only rendered."
        return store.finish(replace(run, notes=(note, *run.notes)))

    say(f"checking {patch.name} on the {compiler.backend} backend")
    harness = LiftedHarness.of(experiment, patch)
    found = examine(harness, compiler)
    run = harness.new_run(Check(patch.name, tuple(found.fates), found.inspection.figures), compiler)
    run = replace(run, repeat=("check", "--backend", compiler.backend.name))
    if compiler.backend.is_emulated and not compiler.is_sanitized:
        run = run.noting("The emulator ran without sanitizers, which do not work here.")
    if compiler.backend.is_emulated and not compiler.watching:
        run = run.noting("Races on shared memory were not looked for. That needs Clang; see `patchforge doctor`.")
    run = run.noting(found.inspection.note)
    if not compiler.backend.takes_amd_branches and (tested := harness.lifted[PATCHED].amd_conditions):
        run = run.noting(f"An AMD GPU may take other branches than ran here: the code tests {', '.join(tested[:4])}.")
    ran = [case for case in found.cases if case is not found.inspection.case]
    if (
        compiler.backend.is_emulated
        and not compiler.watching
        and failures_among(ran)
        and "__shared__" in harness.lifted[PATCHED].text
    ):
        run = run.noting(
            "A wave's lanes do not run in lockstep here. If they hand each other shared memory with no __syncwarp, "
            "that fails a case which AMD's GPUs may pass."
        )
    if not found.fates:
        run = run.noting("The patch declares no mutation, so nothing shows that this check can fail.")
    elif harness.holds_the_change and not found.problems:
        # A mutation of the new code can fail a case only if that code runs.
        run = replace(run, execution=Execution.SEEN)
    return store.finish(run, found.cases)


def examine(harness: LiftedHarness, compiler: HarnessCompiler) -> CheckFindings:
    waves, mutations = wave_sizes(harness, compiler), harness.mutations(compiler.backend.name)
    jobs: list[Callable[[], Any]] = [
        *(partial(run_cases, harness, compiler, wave) for wave in waves),
        partial(inspect_assembly, harness),
        *(partial(_try_mutation, harness, compiler, waves[0], name) for name in mutations),
    ]
    titles = [
        *(f"the cases on waves of {wave}" for wave in waves),
        "the AMD assembly",
        *(f"the mutation {name}" for name in mutations),
    ]
    numbers, ticker = itertools.count(1), Ticker()

    def work(at: int) -> Any:
        outcome = jobs[at]()
        ticker.show(f"{harness.patch.name}: {next(numbers)} of {len(jobs)} steps done, the last was {titles[at]}")
        return outcome

    outcomes = in_parallel(work, range(len(jobs)), host.cpu_count())
    ticker.clear()
    cases = [case for found in outcomes[: len(waves)] for case in found]
    inspection, fates = outcomes[len(waves)], outcomes[len(waves) + 1 :]
    if failures_among(cases):
        fates = [MutationFate(fate.name, None, "cases fail without it too") for fate in fates]
    return CheckFindings([*cases, *filter(None, [inspection.case])], fates, inspection)


def wave_sizes(harness: LiftedHarness, compiler: HarnessCompiler) -> tuple[int, ...]:
    return harness.spec.wave_sizes if compiler.backend.is_emulated else (compiler.wave_size,)


def run_cases(
    harness: LiftedHarness, compiler: HarnessCompiler, wave: int, *, quick: bool = False, patched: Tree | None = None
) -> list[Case]:
    """`quick` asks the harness for a subset of its cases, and to stop at the first failure."""
    source = harness.source(harness.spec.check, patched, wave_size=wave, quick=quick, backend=compiler.backend.name)
    program, files = compiler.compile(source, f"the check of {harness.patch.name}"), harness.files(source, patched)
    # Only NVIDIA's lanes may drift apart.
    runner = compiler.started_with(LOCKSTEP) if harness.patch.manifest.backends == (HIP.name,) else compiler
    cases: list[Case] = []
    for order in runner.thread_orders:
        if not failures_among(cases):
            cases = _cases_of(order.run([program], _TIMEOUT_S), FaultReader(compiler, files))
    if not failures_among(cases) and (other := compiler.second_opinion):
        finished = other.run([other.compile(source, f"the check of {harness.patch.name}")], _TIMEOUT_S)
        if "runtime error: " in finished.stderr:
            return _cases_of(finished, FaultReader(other, files))
    return cases


def _cases_of(finished: Finished, faults: FaultReader) -> list[Case]:
    cases, running = [], _BETWEEN_CASES
    for printed in re.split(r'(?m)^(?=\{"starting")', finished.stdout):
        for line, _ in records(printed, _Line):
            running = line.starting
            if line.case is not None:
                race, remark = faults.race_in(printed), "" if line.passed else faults.lockstep_in(printed)
                detail = "; ".join(filter(None, (race, line.detail, remark)))
                cases.append(Case(line.case, "passed" if line.passed and not race else "failed", detail))
    if not finished.ok:
        cases.append(Case(running, "failed", faults.crash_of(finished)))
    elif running != _BETWEEN_CASES:
        cases.append(Case(running, "failed", "the harness ended during this case"))
    return cases or [Case(_BETWEEN_CASES, "failed", "no case ran")]


def failures_among(cases: list[Case]) -> list[str]:
    return [f"{case.name}: {case.detail}" for case in cases if case.outcome == "failed"]


def _try_mutation(harness: LiftedHarness, compiler: HarnessCompiler, wave: int, name: str) -> MutationFate:
    try:
        cases = run_cases(harness, compiler, wave, quick=True, patched=harness.mutant(name, compiler.backend.name))
    except (DoesNotFit, Failed) as error:  # A mutant that never ran proves nothing about the cases.
        return MutationFate(name, False, str(error).splitlines()[0])
    failures = failures_among(cases)
    return MutationFate(name, bool(failures), failures[0] if failures else "every case passed")
