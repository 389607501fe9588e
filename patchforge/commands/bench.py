"""`bench`: how fast a change is."""

import dataclasses
import functools
import io
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, suppress

from msgspec.structs import replace

from patchforge.build.harnesses import HarnessCompiler
from patchforge.cases.own import OwnCases
from patchforge.commands.requests import BenchRequest, TuneRequest
from patchforge.commands.setup import (
    benchmark_workload,
    built_arms_for,
    chosen_patches,
    guard_for,
    lack_of_a_gpu,
)
from patchforge.devices.backends import BACKENDS
from patchforge.devices.protocol import Backend, Gpu
from patchforge.kernels.dry_run import dry_run_benchmark
from patchforge.kernels.harness import LiftedHarness
from patchforge.kernels.timing import run_kernel_benchmark
from patchforge.measure.arms import Arm, BuildOptions, ComparisonFlags, Design
from patchforge.measure.benchmark import Workload, run_benchmark
from patchforge.measure.building import backend_for, builder_for
from patchforge.measure.preparing import PreparedArm, prepare
from patchforge.patching.catalog import Patch, check_settings
from patchforge.patching.project import Project
from patchforge.reporting.answers import Answer
from patchforge.results.cases import parse
from patchforge.results.counting import ArmOfRun
from patchforge.results.model import Run
from patchforge.results.payloads import Benchmark
from patchforge.results.statistics import MIN_ROUNDS
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, listed, suggest
from patchforge.workspace.config import FILE_NAME, DeclaredArm
from patchforge.workspace.revisions import other_sources


def declared_design(project: Project, request: BenchRequest) -> Design:
    """Those that were asked for. A slip in one is an error now, and not after the others are built."""
    if request.kernel or request.choice != ComparisonFlags():
        raise BadInput(
            f"with --arm, each arm's patches and settings come from {FILE_NAME}. "
            "Leave out --kernel, patch names, --set and the other flags that choose a comparison."
        )
    known, names = project.config.arms, request.arms
    for name in names:
        if name not in known:
            hint = suggest(name, known) if known else f"Declare it as [arms.NAME] in {FILE_NAME}."
            raise BadInput(f"there is no arm '{name}'. {hint}")
        if names.count(name) > 1:
            raise BadInput(f"the arm '{name}' is named twice. To see the noise, declare the same arm under two names.")
        try:
            _check(project, known[name])
        except BadInput as error:
            raise BadInput(f"the arm '{name}': {error}") from error
    return _design(project, names, request.build)


def _check(project: Project, arm: DeclaredArm) -> None:
    catalog = project.catalog  # A mistake in it is the user's to mend now, and no arm's failure.
    patches = catalog.select(arm.patches, project.checkout.target.name) if arm.patches else []
    check_settings(arm.settings, patches)
    for patch in patches:
        patch.values(arm.settings)
    if arm.ref:
        with ExitStack() as stack:
            other_sources(project.checkout, arm.ref, project.sources(), stack)


def stale_arms(project: Project, runs: Sequence[Run]) -> dict[ArmOfRun, str]:
    """When -C names a checkout: the arms that it would build from other sources now, on the very same commit."""

    @functools.cache
    def today(labels: tuple[str, ...], backend: str) -> dict[str, PreparedArm]:
        design = _design(project, labels, BuildOptions(backend))
        with suppress(BadInput), redirect_stderr(io.StringIO()), prepare(project, design) as experiment:
            return {arm.label: arm for arm in experiment.arms}
        return {}

    stale = {}
    for run in (run for run in runs if project.is_named and run.subject.target == project.checkout.target.name):
        declared = run.details.declared if isinstance(run.details, Benchmark) else {}
        labels = tuple(label for label in declared if label in project.config.arms)
        for label, facts in declared.items():
            now = today(labels, facts.backend).get(label) if label in labels and facts.backend in BACKENDS else None
            then = run.subject.arm_sources.get(label)
            if now and then and now.commit == facts.commit and now.sources.digest != then:
                stale[run.id, label] = "the checkout gives other code for it now"
    return stale


def _design(project: Project, labels: Sequence[str], shared: BuildOptions) -> Design:
    return Design(tuple(_arm(project, label, shared) for label in labels), is_independent=True, keeps_going=True)


def _arm(project: Project, label: str, shared: BuildOptions) -> Arm:
    declared = project.config.arms[label]
    backend = declared.backend or ("hip" if declared.rocm else shared.backend)
    build = dataclasses.replace(
        shared,
        backend=backend_for(project, BuildOptions(backend)).name,
        # It is that of the backend which it was given with.
        architecture=shared.architecture if shared.backend in (None, backend) else None,
        rocm=declared.rocm,
        flags=declared.flags,
    )
    return Arm(
        label,
        declared.patches,
        declared.settings,
        declared.ref,
        environment={name: str(value) for name, value in declared.environment.items()},
        arguments=tuple(map(str, declared.arguments)),
        build=build,
    )


# Corrected for their number, the intervals of three rounds would say next to nothing.
_ARM_ROUNDS = 5


def bench(project: Project, request: BenchRequest) -> Answer:
    store = Store().check()
    if request.cases:
        request = replace(request, operations=operations_of_own_cases(request))
    if request.sequences and (request.kernel or request.operations):
        raise BadInput("--sequences times whole models. Leave out --kernel, -o and --case.")
    if request.kernel and not request.arms:
        return _bench_kernels(project, request, store)
    wanted: ComparisonFlags | Design = request.choice
    if request.arms:
        wanted = declared_design(project, request)
        backends = [backend_for(project, arm.build) for arm in wanted.arms if arm.build]
        # The default models are those of a GPU, if any arm has one.
        backend = max(backends, key=lambda it: it.device is not None and not it.device.is_software)
        workload = _workload(project, request, backend, usual_rounds=_ARM_ROUNDS)
    else:
        toolchain = builder_for(project, request.build).toolchain
        toolchain.require_gpu()
        patches, is_about_them = (
            chosen_patches(project, request.choice),
            not (request.choice.baseline or request.choice.pairing == "a-a"),
        )
        if is_about_them and (lack := lack_of_a_gpu(project, request.build, patches)):
            raise BadInput(lack)
        workload = _workload(project, request, toolchain.backend, patches)
    has_no_tests = project.checkout.layout.test is None
    workload = dataclasses.replace(workload, own=OwnCases(request.cases))
    built_arms = built_arms_for(
        project,
        wanted,
        request.build,
        workload.program_of(project.checkout).targets,
        also_plain=has_no_tests and not request.arms,
        own_cases=bool(request.cases),
    )
    gpus = [gpu for arm in built_arms.arms if (gpu := arm.builder.toolchain.gpu)]
    guard = guard_for(project, request.guarding, min(gpus, key=_least_guardable_first, default=None))
    return Answer.of([run_benchmark(built_arms, store, guard, workload)])


def operations_of_own_cases(request: BenchRequest | TuneRequest) -> str:
    if request.models or (isinstance(request, BenchRequest) and request.kernel):
        raise BadInput("--case times single operations in the upstream's tests. Leave out --kernel and --model.")
    names = dict.fromkeys(parse(case)[0].strip().upper() for case in request.cases)
    if request.operations and set(request.operations.upper().split(",")) != set(names):
        raise BadInput(f"-o names {request.operations}, but the cases are of {listed(names)}. Leave out -o.")
    return ",".join(names)


def _least_guardable_first(gpu: Gpu) -> tuple[bool, bool]:
    return gpu.is_software, not BACKENDS[gpu.backend].compiles_shaders


def _bench_kernels(project: Project, request: BenchRequest, store: Store) -> Answer:
    if request.operations or request.budget is not None:
        raise BadInput("-o and --budget are for the upstream's own benchmarks. Leave them out, or --kernel.")
    compiler = HarnessCompiler.for_timing(backend_for(project, request.build))
    guard, workload = guard_for(project, request.guarding, compiler.gpu), _workload(project, request, None)
    with prepare(project, request.choice) as experiment:
        harnesss = [LiftedHarness.of(experiment, patch) for patch in experiment.required_patches()]
    if compiler.backend.is_emulated:
        return Answer.of([dry_run_benchmark(harness, compiler, store, workload) for harness in harnesss])
    return Answer.of([run_kernel_benchmark(harness, compiler, store, guard, workload) for harness in harnesss])


def _workload(
    project: Project,
    request: BenchRequest,
    backend: Backend | None,
    patches: Sequence[Patch] = (),
    usual_rounds: int = MIN_ROUNDS,
) -> Workload:
    workload = benchmark_workload(project, request, backend, patches, usual_rounds)
    if request.sequences:  # The configured arguments and the patches' are for the other program.
        workload = dataclasses.replace(workload, sequences=request.sequences, arguments=request.arguments)
    return dataclasses.replace(workload, resume=request.resume, budget_s=request.budget)
