"""`tune`: search the upstream's launch tables for some models, unless a patch is named."""

import dataclasses
import shlex
import time
from contextlib import ExitStack

from msgspec.structs import replace

from patchforge.commands.requests import TuneRequest
from patchforge.commands.setup import guard_for, workload_for
from patchforge.commands.tune_patch import tune_patch
from patchforge.devices.backends import CPU
from patchforge.devices.hip import HIP
from patchforge.measure.arms import Arm, Design
from patchforge.measure.benchmark import Workload
from patchforge.measure.building import backend_for, build_arms, builder_for
from patchforge.measure.built_arms import Call, log_path, overlaid
from patchforge.measure.models import write_missing
from patchforge.measure.preparing import prepare
from patchforge.patching.project import Project
from patchforge.reporting.answers import Answer
from patchforge.results.model import BASELINE, PATCHED, Result
from patchforge.results.payloads import Execution, Tuning
from patchforge.results.statistics import MIN_ROUNDS
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, listed
from patchforge.support.files import digest
from patchforge.tuning import programs
from patchforge.tuning.confirming import OutOfTime, confirmed
from patchforge.tuning.search import Search
from patchforge.tuning.table_patch import TablePatch
from patchforge.tuning.table_search import LEAST_GAIN_PERCENT, TableSearch
from patchforge.tuning.tables import LaunchTables
from patchforge.tuning.untimed import UntimedSearch, untimed_run
from patchforge.tuning.without_a_gpu import EmulatedVariants, guessed_choices
from patchforge.workspace.trees import Folder

# For the benchmark that confirms tables. Corrected for the number of tests, three rounds would settle few.
_TABLE_ROUNDS = 5
# Of a budget. The rest is for the whole build, its tests and that benchmark.
_SEARCH_SHARE = 0.4
_AGAIN = "Run it again to go on."


def tune(project: Project, request: TuneRequest) -> Answer:
    store = Store().check()
    if request.choice.names:
        return Answer.of([tune_patch(project, request, store)])
    backend = backend_for(project, request.build)
    if backend.is_emulated or (backend is CPU and not (request.build.backend or project.config.build.backend)):
        return Answer.of([_check_tables(project, request, store)])
    if backend is CPU or backend.compiles_shaders:
        raise BadInput(f"the {backend} backend has no launch tables. Name hip, cuda or emulator with --backend.")
    tuning, *evidence = _tune_tables(project, request, store)
    return dataclasses.replace(Answer.of([tuning]), results=[*evidence, tuning])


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
        details = replace(details, apply=shlex.join(request.applying(patch.name)), patch=proof.draft.files)
        run = replace(run, subject=proof.benchmark.run.subject, execution=proof.tests.run.execution)
    result = store.finish(replace(run, details=details), is_complete=not cut)
    return [result, *((proof.tests, proof.benchmark) if proof else ())]


def _check_tables(project: Project, request: TuneRequest, store: Store) -> Result:
    architecture = request.build.architecture or HIP.example_architecture
    search = UntimedSearch(store, time.monotonic() + request.budget, request.restart)
    patch, _ = _table_patch(project, request, HIP.name, architecture)
    if request.arguments:
        raise BadInput("with no GPU no benchmark runs, so leave out the arguments after --.")
    with prepare(project, Design((Arm(BASELINE),))) as experiment:
        subject = replace(experiment.subject, prerequisites=tuple(patch.requires))
        edited = experiment.uncommitted_paths()
    run = untimed_run(subject, architecture, Execution.NO_PATCH)
    if not (choices := guessed_choices(patch)):
        raise BadInput("these models have no shape that takes a launch table. Name a quantized one.")
    variants = EmulatedVariants(patch, choices, dataclasses.replace(request.build, architecture=architecture))
    models = {model.name: model.facts for model in patch.models}
    what = (subject.arm_sources, variants.labels, repr(patch.tables.file), variants.compiler_version, models)
    run = replace(run, models=models, fingerprint=digest(what, run.flags, request.build.defines))
    notes = ("No patch was written.", f"The checkout has uncommitted changes in {listed(edited)}." * bool(edited))
    return search.checked(run, variants.labels, variants.turn, notes)
