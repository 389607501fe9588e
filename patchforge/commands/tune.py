"""`tune`: search a patch's parameters, or the upstream's launch tables for some models."""

import dataclasses
import shlex
import time
from collections.abc import Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from patchforge.build.harnesses import HarnessCompiler
from patchforge.cases.own import OwnCases
from patchforge.commands.bench import operations_of_own_cases
from patchforge.commands.requests import TuneRequest
from patchforge.commands.setup import guard_for, workload_for
from patchforge.devices.backends import CPU
from patchforge.devices.emulator import EMULATOR
from patchforge.devices.hip import HIP
from patchforge.kernels.dry_run import NO_SPEED
from patchforge.measure.arms import Arm, Design, design_of
from patchforge.measure.benchmark import Workload
from patchforge.measure.building import backend_for, build_arms, builder_for
from patchforge.measure.built_arms import Call, log_path, overlaid
from patchforge.measure.models import write_missing
from patchforge.measure.preparing import prepare
from patchforge.patching.project import Project
from patchforge.reporting.answers import Answer
from patchforge.results.model import BASELINE, PATCHED, Result, Run, Subject
from patchforge.results.payloads import Execution, Tuning
from patchforge.results.provenance import this_machine
from patchforge.results.statistics import MIN_ROUNDS
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.support.files import digest
from patchforge.tuning import programs
from patchforge.tuning.confirming import OutOfTime, confirmed
from patchforge.tuning.parameters import dry_run_search, search_parameters, variant_arms
from patchforge.tuning.search import SCREENING_SHARE, Search
from patchforge.tuning.table_patch import TablePatch
from patchforge.tuning.table_search import LEAST_GAIN_PERCENT, TableSearch
from patchforge.tuning.tables import LaunchTables
from patchforge.tuning.variants import BuildVariants, KernelVariants
from patchforge.tuning.without_a_gpu import checked_variants, guessed_choices
from patchforge.workspace.revisions import head_commit
from patchforge.workspace.trees import Folder

# For the benchmark that confirms tables. Corrected for the number of tests, three rounds would settle few.
_TABLE_ROUNDS = 5
# Of a budget. The rest is for the whole build, its tests and that benchmark.
_SEARCH_SHARE = 0.4
_AGAIN = "Run it again to go on."


def tune(project: Project, request: TuneRequest) -> Answer:
    store = Store().check()
    if request.choice.names:
        return Answer.of([_tune_parameters(project, request, store)])
    backend = backend_for(project, request.build)
    if backend.is_emulated or (backend is CPU and not (request.build.backend or project.config.build.backend)):
        return Answer.of([_check_tables(project, request, store)])
    if backend is CPU or backend.compiles_shaders:
        raise BadInput(f"the {backend} backend has no launch tables. Name hip, cuda or emulator with --backend.")
    tuning, *evidence = _tune_tables(project, request, store)
    return dataclasses.replace(Answer.of([tuning]), results=[*evidence, tuning])


def _tune_parameters(project: Project, request: TuneRequest, store: Store) -> Result:
    choice, deadline = request.choice, time.monotonic() + SCREENING_SHARE * request.budget
    patch = project.catalog.named(choice.names[0], project.checkout.target.name)
    operations = operations_of_own_cases(request) if request.cases else request.operations
    if not any(parameter.tune for parameter in patch.manifest.parameters.values()):
        raise BadInput(f"{patch.name} has no parameter with `tune = true`, so there is nothing to search. Try --vary.")
    if patch.manifest.harness is None and patch.manifest.tune_with == "kernel" and not operations:
        raise BadInput(
            f'{patch.name} has no harness to time. Add one, or set tune_with = "bench" in its manifest, '
            "or name an operation with -o."
        )
    compiler = HarnessCompiler.for_timing(backend := backend_for(project, request.build))
    if backend.is_emulated and (operations or not patch.manifest.harness):
        raise BadInput("with no harness, variants are timed on a GPU. `test --set` checks one on the emulator.")
    with project.planning() as plan:
        measuring = design_of(plan, choice).arms[-1].measuring
        arms = variant_arms(patch, plan.values(patch, choice.settings), choice.settings, measuring)
    by_build = bool(operations or patch.manifest.tune_with == "bench") and not backend.is_emulated
    if operations and request.models:
        raise BadInput("-o times operations with no model. Leave out -o or --model.")
    workload = workload_for(project, request, backend if by_build and not operations else None, [patch])
    workload = dataclasses.replace(workload, operations=operations, own=OwnCases(request.cases))
    write_missing(workload.models, project.checkout.target)
    kernels = KernelVariants(project, patch, compiler, workload)
    if backend.is_emulated:
        return dry_run_search(kernels, arms, store, request.budget)

    guard = guard_for(project, request.guarding, compiler.gpu)
    variants = BuildVariants(kernels, request.build, guard, store) if by_build else kernels
    run, workload = variants.new_run(arms[0]), kernels.workload
    what = (run.fingerprint, run.subject.arm_sources, run.compiler, run.flags, run.models, workload.arguments)
    run = replace(run, fingerprint=digest(what, sorted(choice.settings), run.machine.host, run.machine.device))
    search, command = Search(run, store, guard, request.leaders, workload.rounds), _applying(patch.name, request)
    return search_parameters(search, arms, variants, deadline, command, restart=request.restart)


def _applying(name: str, request: TuneRequest) -> Sequence[str]:
    return ("patchforge", "apply", name, *request.apply_flags)


def _table_patch(
    project: Project, request: TuneRequest, backend: str, architecture: str
) -> tuple[TablePatch, Workload]:
    checkout = project.checkout
    tables = LaunchTables(checkout, Folder(checkout.root), architecture)
    workload = workload_for(project, request, backend_for(project, request.build), (), _TABLE_ROUNDS)
    program = checkout.part(checkout.layout.bench, "a benchmark")
    arguments = overlaid(tables.file.arguments, workload.arguments, program)
    write_missing(workload.models, checkout.target)
    return TablePatch(request.new_name, project, tables, backend, workload.models, arguments), workload


def _tune_tables(project: Project, request: TuneRequest, store: Store) -> list[Result]:
    """The search, and then the tests and the benchmark that confirm its patch."""
    toolchain = builder_for(project, request.build).toolchain
    toolchain.require_gpu()
    patch, workload = _table_patch(project, request, toolchain.backend.name, toolchain.architecture)
    with prepare(project, Design((Arm(BASELINE, build=request.build),))) as experiment:
        built_arms = build_arms(project, experiment)
    arm, guard, tables = built_arms.reference, guard_for(project, request.guarding, toolchain.gpu), patch.tables
    started, models = time.monotonic(), {it.name: it.facts for it in patch.models}
    call = Call(
        project.checkout.part(project.checkout.layout.bench, "a benchmark"), patch.arguments, {"model": "MODEL"}
    )
    run, program = built_arms.new_run(Tuning(), [call]), programs.timer_program(tables, arm)
    what = (program.name, tables.file, models, patch.arguments, run.environment, run.machine.host, run.machine.device)
    run = replace(run, arms=(BASELINE, PATCHED), models=models, commands=(), fingerprint=digest(repr(what)))
    search = Search(run, store, guard, request.leaders, request.rounds or MIN_ROUNDS, LEAST_GAIN_PERCENT, is_quiet=True)
    search.begin(restart=request.restart)
    with guard.holding(), ExitStack() as stack:
        timers = {}
        for model in patch.models:
            timers[model.name] = programs.model_timer(program, arm, model, patch.arguments, log_path(run, model.name))
            stack.callback(timers[model.name].close)
        found = TableSearch(search, programs.variant_compiler(tables, arm), timers)
        found.run(started + _SEARCH_SHARE * request.budget)
    left_out = found.entries_left_out
    cut = f"The budget ended before {left_out} entries had been searched in full. {_AGAIN}" if left_out else None
    try:
        proof = confirmed(patch, found, request.build, workload, guard, started + request.budget)
    except OutOfTime:
        found.take_back([*found.changes], "it was not confirmed in time")
        proof, cut = None, "The budget ended before the other winners were confirmed. Run it again with a larger one."

    details = Tuning(variants=found.variants, entries=tuple(found.found.values()))
    run = replace(search.run, execution=Execution.NO_PATCH).noting(*found.notes, cut)
    if proof:
        details = replace(details, apply=shlex.join(_applying(patch.name, request)), patch=proof.draft.files)
        run = replace(run, subject=proof.benchmark.run.subject, execution=proof.tests.run.execution)
    result = store.finish(replace(run, details=details), is_complete=not cut)
    return [result, *((proof.tests, proof.benchmark) if proof else ())]


def _check_tables(project: Project, request: TuneRequest, store: Store) -> Result:
    checkout, architecture = project.checkout, request.build.architecture or HIP.example_architecture
    deadline, options = time.monotonic() + request.budget, dataclasses.replace(request.build, architecture=architecture)
    patch, _ = _table_patch(project, request, HIP.name, architecture)
    if not (choices := guessed_choices(patch)):
        raise BadInput("these models have no shape that takes a launch table. Name a quantized one.")
    cases, variants = list(checked_variants(patch, choices, options, deadline)), sum(map(len, choices.values()))
    run = Run(
        details=Tuning(variants=variants),
        level="emulated",
        execution=Execution.NO_PATCH,
        subject=Subject(checkout.target.name, str(checkout.root), head_commit(checkout)),
        machine=this_machine(None),
        backend=EMULATOR.name,
        flags=(f"--arch={architecture}",),
        models={model.name: model.facts for model in patch.models},
    )
    dropped = "`unsupported` are the variants that spill or do not build, which a search drops before any timing."
    cut = f"The budget ended after {len(cases)} of {variants} variants. Run it again to get further."
    notes = (f"{NO_SPEED} No patch was written.", dropped, cut if len(cases) < variants else None)
    return store.finish(run.noting(*notes), cases, is_complete=len(cases) == variants)
