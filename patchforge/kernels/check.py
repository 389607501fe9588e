"""`check`: run the lifted kernels' cases, show that mutations fail them, and inspect the AMD assembly."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from patchforge.backends.kernel_compiler import KernelCompiler, amd_assembler
from patchforge.backends.unused_gpus import unused_gpus
from patchforge.experiment.arms import Arms
from patchforge.kernels import assembly
from patchforge.kernels.harness import Rig, in_parallel, records
from patchforge.patching.catalog import Patch
from patchforge.results.model import BASELINE, PATCHED, Case, Kind, Result, Run
from patchforge.results.provenance import this_machine
from patchforge.results.store import Store
from patchforge.support.errors import DoesNotFit, Failed, MachineFault
from patchforge.support.process import Finished
from patchforge.support.progress import say
from patchforge.workspace.trees import Tree

_TIMEOUT_S = 300
_FAULT = re.compile(r"ERROR: \w+Sanitizer: [\w-]+|runtime error: .*|harness: .*")


@dataclass(frozen=True)
class Compiled:
    """What came of compiling both arms for AMD: figures and a case, or a note of why there are none."""

    figures: dict[str, Any] | None = None
    case: Case | None = None
    note: str | None = None


def new_run(kind: Kind, arms: Arms, compiler: KernelCompiler) -> Run:
    return Run(
        kind=kind,
        level="emulated" if compiler.backend.is_emulated else "ran",
        subject=arms.subject,
        machine=this_machine(compiler.gpu),
        backend=compiler.backend.name,
        compiler=compiler.version,
        flags=compiler.flags,
        notes=(*arms.notes, *unused_gpus(compiler.backend, first_only=True)),
    )


def run_check(arms: Arms, patch: Patch, compiler: KernelCompiler, store: Store) -> Result:
    run = new_run("check", arms, compiler)
    if patch.manifest.harness is None:
        note = f"Nothing ran: {patch.name} has no harness, so it was only rendered."
        return store.finish(replace(run, level="rendered", executed=False, notes=(note, *run.notes)))

    say(f"checking {patch.name} on the {compiler.backend} backend")
    rig = Rig.of(arms, patch)
    cases, mutations, compiled = examine(rig, compiler)
    notes = list(run.notes)
    if compiler.backend.is_emulated and not compiler.is_sanitized:
        notes.append("The emulator ran without sanitizers, which do not work here.")
    if compiled.note:
        notes.append(compiled.note)
    if not compiler.backend.takes_amd_branches and (tested := rig.lifted[PATCHED].amd_conditions):
        notes.append(f"An AMD GPU may take other branches than ran here: the code tests {', '.join(tested[:4])}.")
    if not mutations:
        notes.append("The patch declares no mutation, so nothing shows that this check can fail.")
    passed = all(case.outcome == "passed" for case in cases) and all(item["caught"] for item in mutations)
    # A mutation of the new code can fail a case only if that code runs.
    executed = True if passed and mutations else None
    details = {"patch": patch.name, "mutations": mutations, "assembly": compiled.figures}
    return store.finish(replace(run, passed=passed, executed=executed, notes=tuple(notes), details=details), cases)


def examine(rig: Rig, compiler: KernelCompiler) -> tuple[list[Case], list[dict[str, Any]], Compiled]:
    """The cases, the mutations' fates and the assembly's figures."""
    waves = wave_sizes(rig, compiler)
    jobs: list[Callable[[], Any]] = [
        *(partial(run_cases, rig, compiler, wave) for wave in waves),
        partial(inspect_assembly, rig),
        *(partial(_try_mutation, rig, compiler, waves[0], name) for name in rig.mutations(compiler.backend.name)),
    ]
    outcomes = in_parallel(lambda job: job(), jobs)
    cases = [case for found in outcomes[: len(waves)] for case in found]
    compiled, fates = outcomes[len(waves)], outcomes[len(waves) + 1 :]
    if any(case.outcome == "failed" for case in cases):
        fates = [{**fate, "caught": None, "by": "cases fail without it too"} for fate in fates]
    return [*cases, *filter(None, [compiled.case])], fates, compiled


def wave_sizes(rig: Rig, compiler: KernelCompiler) -> tuple[int, ...]:
    return rig.harness.wave_sizes if compiler.backend.is_emulated else (compiler.wave_size,)


def run_cases(
    rig: Rig, compiler: KernelCompiler, wave: int, *, quick: bool = False, patched: Tree | None = None
) -> list[Case]:
    """`quick` asks the harness for a subset of its cases, and to stop at the first failure."""
    source = rig.source(rig.harness.check, patched, wave_size=wave, quick=quick, backend=compiler.backend.name)
    program = compiler.compile(source, f"the check of {rig.patch.name}")
    finished = compiler.run([program], _TIMEOUT_S)
    cases, running = [], "the harness"
    for record in records(finished.stdout):
        running = record.get("starting", "the harness")
        if "case" in record:
            cases.append(Case(record["case"], "passed" if record["passed"] else "failed", record["detail"]))
    if not finished.ok:
        cases.append(Case(running, "failed", crash_of(finished)))
    return cases or [Case("the harness", "failed", "no case ran")]


def crash_of(finished: Finished) -> str:
    fault = _FAULT.search(finished.stderr)
    return fault[0][:200] if fault else f"it {finished.ending}: {finished.stderr.strip()[-200:]}".rstrip(": ")


def _try_mutation(rig: Rig, compiler: KernelCompiler, wave: int, name: str) -> dict[str, Any]:
    try:
        cases = run_cases(rig, compiler, wave, quick=True, patched=rig.mutant(name, compiler.backend.name))
    except (DoesNotFit, Failed) as error:  # A mutant that never ran proves nothing about the cases.
        return {"name": name, "caught": False, "by": str(error).splitlines()[0]}
    failure = next((f"{case.name}: {case.detail}" for case in cases if case.outcome == "failed"), None)
    return {"name": name, "caught": failure is not None, "by": failure or "every case passed"}


def inspect_assembly(rig: Rig) -> Compiled:
    """Only what the patch brings about is a problem of the patch."""
    spec = rig.harness.assembly
    if spec is None:
        return Compiled()
    compiler = amd_assembler(spec.architecture)
    if isinstance(compiler, str):
        return Compiled(note=f"Not compiled for {spec.architecture}: {compiler.rstrip('.')}.")
    kernels = {}
    for arm in (BASELINE, PATCHED):
        source = rig.source(spec.template, arm=arm, wave_size=32, backend="hip")
        try:
            kernels[arm] = assembly.read_kernels(compiler.compile(source, f"the {arm} arm").read_text())
        except (Failed, MachineFault) as error:
            if arm == BASELINE or isinstance(error, MachineFault):
                return Compiled(note=f"Not compiled for {spec.architecture}: {error}")
            return Compiled(case=Case(f"{spec.architecture} assembly", "failed", str(error)))
    figures = assembly.compare(kernels[BASELINE], kernels[PATCHED], spec) | {"compiler": compiler.version}
    problems = "; ".join(figures["problems"])
    return Compiled(figures, Case(f"{spec.architecture} assembly", "failed" if problems else "passed", problems))
