"""`check`: run the lifted kernels' cases, show that mutations fail them, and inspect the AMD assembly."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from patchforge.building.arms import Arms
from patchforge.errors import DoesNotFit, Failed
from patchforge.kernels import assembly
from patchforge.kernels.compilers import KernelCompiler
from patchforge.kernels.harness import Rig, in_parallel, records, run_harness
from patchforge.patching.catalog import Patch
from patchforge.progress import say
from patchforge.results.model import BASELINE, PATCHED, Case, Kind, Result, Run
from patchforge.results.provenance import this_machine
from patchforge.results.store import Store
from patchforge.trees import Tree

_TIMEOUT_S = 300
_FAULT = re.compile(r"ERROR: \w+Sanitizer: [\w-]+|runtime error: .*|harness: .*")


def new_run(kind: Kind, arms: Arms, compiler: KernelCompiler) -> Run:
    return Run(
        kind=kind,
        level="emulated" if compiler.backend == "emulator" else "ran",
        subject=arms.subject,
        machine=this_machine(compiler.gpu),
        backend=compiler.backend,
        compiler=compiler.version,
        flags=compiler.flags,
        notes=arms.notes,
    )


def run_check(arms: Arms, patch: Patch, compiler: KernelCompiler, store: Store) -> Result:
    run = new_run("check", arms, compiler)
    if patch.manifest.harness is None:
        note = f"Nothing ran: {patch.name} has no harness, so it was only rendered."
        return store.finish(replace(run, level="rendered", executed=False, notes=(note,)))

    say(f"checking {patch.name} on the {compiler.backend} backend")
    rig = Rig.of(arms, patch)
    cases, mutations, compiled = examine(rig, compiler)
    notes = list(run.notes)
    if compiler.backend == "emulator" and not compiler.is_sanitized:
        notes.append("The emulator ran without sanitizers, which this compiler lacks.")
    if rig.harness.assembly and compiled is None:
        notes.append(f"Not compiled for {rig.harness.assembly.architecture}: that needs Clang and the HIP headers.")
    if not mutations:
        notes.append("The patch declares no mutation, so nothing shows that this check can fail.")
    passed = all(case.outcome == "passed" for case in cases) and all(item["caught"] for item in mutations)
    # A mutation of the new code can fail a case only if that code runs.
    executed = True if passed and mutations else None
    details = {"patch": patch.name, "mutations": mutations, "assembly": compiled}
    return store.finish(replace(run, passed=passed, executed=executed, notes=tuple(notes), details=details), cases)


def examine(rig: Rig, compiler: KernelCompiler) -> tuple[list[Case], list[dict[str, Any]], dict[str, Any] | None]:
    """The cases, the mutations' fates and the assembly's figures."""
    waves = rig.harness.wave_sizes if compiler.backend == "emulator" else (native_wave(compiler),)
    jobs: list[Callable[[], Any]] = [
        *(partial(run_cases, rig, compiler, wave) for wave in waves),
        partial(inspect_assembly, rig),
        *(partial(_try_mutation, rig, compiler, waves[0], name) for name in rig.mutations(compiler.backend)),
    ]
    outcomes = in_parallel(lambda job: job(), jobs)
    cases = [case for found in outcomes[: len(waves)] for case in found]
    compiled, fates = outcomes[len(waves)], outcomes[len(waves) + 1 :]
    if any(case.outcome == "failed" for case in cases):
        fates = [{**fate, "caught": None, "by": "cases fail without it too"} for fate in fates]
    if compiled:
        problems = "; ".join(compiled["problems"])
        cases.append(Case(f"{compiled['architecture']} assembly", "failed" if problems else "passed", problems))
    return cases, fates, compiled


def native_wave(compiler: KernelCompiler) -> int:
    return 64 if compiler.gpu and compiler.gpu.architecture.startswith("gfx9") else 32


def run_cases(
    rig: Rig, compiler: KernelCompiler, wave: int, *, quick: bool = False, patched: Tree | None = None
) -> list[Case]:
    """`quick` asks the harness for a subset of its cases, and to stop at the first failure."""
    source = rig.source(rig.harness.check, patched, wave_size=wave, quick=quick, backend=compiler.backend)
    program = compiler.compile(source, f"the check of {rig.patch.name}")
    finished = run_harness([program], _TIMEOUT_S)
    cases, running = [], "the harness"
    for record in records(finished.stdout):
        running = record.get("starting", "the harness")
        if "case" in record:
            cases.append(Case(record["case"], "passed" if record["passed"] else "failed", record["detail"]))
    if not finished.ok:
        fault = _FAULT.search(finished.stderr)
        cases.append(Case(running, "failed", fault[0][:200] if fault else f"it {finished.ending}"))
    return cases or [Case("the harness", "failed", "no case ran")]


def _try_mutation(rig: Rig, compiler: KernelCompiler, wave: int, name: str) -> dict[str, Any]:
    try:
        cases = run_cases(rig, compiler, wave, quick=True, patched=rig.mutant(name, compiler.backend))
    except (DoesNotFit, Failed) as error:  # A mutant that never ran proves nothing about the cases.
        return {"name": name, "caught": False, "by": str(error).splitlines()[0]}
    failure = next((f"{case.name}: {case.detail}" for case in cases if case.outcome == "failed"), None)
    return {"name": name, "caught": failure is not None, "by": failure or "every case passed"}


def inspect_assembly(rig: Rig) -> dict[str, Any] | None:
    spec = rig.harness.assembly
    compiler = assembly.amd_compiler(spec.architecture) if spec else None
    if spec is None or compiler is None:
        return None
    sources = (rig.source(spec.template, arm=arm, wave_size=32, backend="hip") for arm in (BASELINE, PATCHED))
    old, new = (compiler.compile(source, f"{rig.patch.name} for {spec.architecture}").read_text() for source in sources)
    return assembly.compare(assembly.read_kernels(old), assembly.read_kernels(new), spec) | {
        "compiler": compiler.version
    }
