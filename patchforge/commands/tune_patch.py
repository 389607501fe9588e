"""`tune PATCH`: search a patch's parameters."""

import dataclasses
import time
from collections.abc import Sequence

from msgspec.structs import replace

from patchforge.authoring.drafts import Draft
from patchforge.build.harnesses import HarnessCompiler
from patchforge.cases.own import OwnCases
from patchforge.commands.bench import operations_of_own_cases
from patchforge.commands.requests import TuneRequest
from patchforge.commands.setup import guard_for, lack_of_a_gpu, workload_for
from patchforge.commands.test import emulated_tests
from patchforge.devices.backends import CPU
from patchforge.devices.emulator import EMULATOR
from patchforge.emulator.work import Work
from patchforge.measure.arms import Arm, design_of
from patchforge.measure.benchmark import Workload
from patchforge.measure.building import backend_for, builder_for
from patchforge.measure.guard import Guard
from patchforge.measure.models import write_missing
from patchforge.measure.preparing import prepare
from patchforge.measure.testing import DEFAULT_TIMEOUT_S
from patchforge.patching.catalog import Patch, spell
from patchforge.patching.project import Project
from patchforge.results.model import Case, Result, Run
from patchforge.results.payloads import Execution
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import digest
from patchforge.tuning.parameters import checked_one_by_one, dry_run_search, search_parameters, variant_arms
from patchforge.tuning.search import SCREENING_SHARE, Search, dropped
from patchforge.tuning.untimed import UntimedSearch, untimed_run
from patchforge.tuning.variants import BuildVariants, KernelVariants, require_a_pass


def tune_patch(project: Project, request: TuneRequest, store: Store) -> Result:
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
    if operations and request.models:
        raise BadInput("-o times operations with no model. Leave out -o or --model.")
    with project.planning() as plan:
        measuring = design_of(plan, choice).arms[-1].measuring
        arms = variant_arms(patch, plan.values(patch, choice.settings), choice.settings, measuring)
    backend, by_build = backend_for(project, request.build), bool(operations or patch.manifest.tune_with == "bench")
    if backend.is_emulated:
        return _check_parameters(project, request, store, patch, arms, operations)
    if lack_of_a_gpu(project, request.build, [patch]):
        raise BadInput(
            f"there is no usable GPU here to time {patch.name} on. `--on ssh://HOST` uses another machine's, and "
            "`--backend emulator` checks each variant, untimed."
        )
    if operations and backend is CPU:
        raise BadInput(
            "the CPU's tests compare it with itself, so they would pass a variant that is fast because it is wrong. "
            "Name a GPU's backend, or time one setting with `bench -o --set`."
        )
    workload = workload_for(project, request, backend if by_build and not operations else None, [patch])
    workload = dataclasses.replace(workload, operations=operations, own=OwnCases(request.cases))
    variants, guard = _timed_variants(project, request, store, patch, workload, by_build=by_build)
    run = variants.new_run(arms[0])
    run = replace(run, fingerprint=_fingerprint(run, patch, request, variants.workload.arguments))
    search, command = Search(run, store, guard, request.leaders, workload.rounds), request.applying(patch.name)
    return search_parameters(search, arms, variants, deadline, command, restart=request.restart)


def _timed_variants(
    project: Project, request: TuneRequest, store: Store, patch: Patch, workload: Workload, *, by_build: bool
) -> tuple[BuildVariants | KernelVariants, Guard]:
    backend, kernels = backend_for(project, request.build), None
    if not by_build or (patch.manifest.harness and backend.needs_gpu and not backend.compiles_shaders):
        kernels = KernelVariants(project, patch, HarnessCompiler.for_timing(backend), workload)
    if kernels and not by_build:
        return kernels, guard_for(project, request.guarding, kernels.compiler.gpu)
    toolchain = builder_for(project, request.build).toolchain
    toolchain.require_gpu()
    write_missing(workload.models, project.checkout.target)
    guard = guard_for(project, request.guarding, toolchain.gpu)
    return BuildVariants(project, workload, kernels, request.build, guard, store), guard


def _check_parameters(
    project: Project, request: TuneRequest, store: Store, patch: Patch, arms: Sequence[Arm], operations: str | None
) -> Result:
    """With the harness, or else with the upstream's tests."""
    search = UntimedSearch(store, time.monotonic() + request.budget, request.restart)
    if patch.manifest.harness and not operations:
        compiler, workload = HarnessCompiler.for_timing(EMULATOR), workload_for(project, request, None)
        run = (kernels := KernelVariants(project, patch, compiler, workload)).new_run(arms[0])
        run = replace(run, fingerprint=_fingerprint(run, patch, request, request.arguments))
        if request.build.architecture or request.build.defines or request.models:
            run = run.noting("The harness takes no --arch, -D or --model. Its `wave_sizes` say which GPUs it imitates.")
        return dry_run_search(search, run, kernels, arms)
    own, arguments = OwnCases(request.cases), request.arguments * bool(operations)
    work = Work(DEFAULT_TIMEOUT_S, None if own else operations, arguments, own=own, shrinks=False)

    def tested(arm: Arm) -> Case:
        choice = dataclasses.replace(request.choice, settings={key: spell(it) for key, it in arm.settings.items()})
        try:
            require_a_pass(project, emulated_tests(project, choice, request.build, work, store), arm, arms[0])
        except Failed as error:
            return dropped(arm.label, str(error))
        return Case(arm.label, "passed", arm=arm.label)

    with prepare(project, request.choice) as experiment:
        run = untimed_run(experiment.subject, request.build.architecture, Execution.SEEN)
    run = replace(run, fingerprint=_fingerprint(run, patch, request, work.spelled))
    return checked_one_by_one(search, run, arms, tested)


def _fingerprint(run: Run, patch: Patch, request: TuneRequest, arguments: Sequence[str]) -> str:
    """A template may change for other values alone, so the sources of the starting point do not say enough."""
    work = (run.fingerprint, run.subject.arm_sources, run.compiler, run.flags, run.models, arguments)
    choice = (Draft.of(patch).files, sorted(request.choice.settings), request.build.defines)
    return digest(work, choice, run.backend, run.machine.host, run.machine.device)
