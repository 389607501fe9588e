"""`bench`, of the whole upstream or of the lifted kernels."""

from collections.abc import Sequence
from dataclasses import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.protocol import Backend
from patchforge.experiment.benchmark import Workload, run_benchmark
from patchforge.experiment.preparing import prepare
from patchforge.kernels.harness import Rig
from patchforge.kernels.rehearsal import rehearse_benchmark
from patchforge.kernels.timing import run_kernel_benchmark
from patchforge.patching.catalog import Patch
from patchforge.project import Project
from patchforge.results.statistics import MIN_ROUNDS
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.workflows.answers import Answer
from patchforge.workflows.declared_arms import bench_arms, declared_arms, options_of
from patchforge.workflows.equipment import (
    backend_for,
    benchmark_workload,
    builder_for,
    chosen_patches,
    guard_for,
    lineup_for,
)
from patchforge.workflows.requests import BenchRequest

# Corrected for their number, the intervals of three rounds would say next to nothing.
_ARM_ROUNDS = 5


def bench(project: Project, request: BenchRequest) -> Answer:
    store = Store().check()
    if request.arms:
        return _bench_arms(project, request, store)
    if request.kernel:
        return _bench_kernels(project, request, store)
    builder = builder_for(project, request.build)
    builder.toolchain.require_gpu()
    workload = _workload(project, request, builder.toolchain.backend, chosen_patches(project, request.choice))
    lineup = lineup_for(project, request.choice, builder, also_plain=project.checkout.layout.test is None)
    guard = guard_for(project, request.guarding, builder.toolchain.gpu)
    return Answer.of([run_benchmark(lineup, store, guard, workload)])


def _bench_arms(project: Project, request: BenchRequest, store: Store) -> Answer:
    arms = declared_arms(project, request)
    backends = [backend_for(project, options_of(arm, request.build)) for arm in arms.values()]
    # The default models are those of a GPU, if any arm has one.
    backend = max(backends, key=lambda it: it.device is not None and not it.device.is_software)
    workload = _workload(project, request, backend, usual_rounds=_ARM_ROUNDS)
    return Answer.of([bench_arms(project, arms, request, workload, store)])


def _bench_kernels(project: Project, request: BenchRequest, store: Store) -> Answer:
    if request.operations or request.budget is not None:
        raise BadInput("-o and --budget are for the upstream's own benchmarks. Leave them out, or --kernel.")
    compiler = KernelCompiler.for_timing(backend_for(project, request.build))
    guard, workload = guard_for(project, request.guarding, compiler.gpu), _workload(project, request, None)
    with prepare(project, request.choice, None) as experiment:
        rigs = [Rig.of(experiment, patch) for patch in experiment.required_patches()]
    if compiler.backend.is_emulated:
        return Answer.of([rehearse_benchmark(rig, compiler, store, workload) for rig in rigs])
    return Answer.of([run_kernel_benchmark(rig, compiler, store, guard, workload) for rig in rigs])


def _workload(
    project: Project,
    request: BenchRequest,
    backend: Backend | None,
    patches: Sequence[Patch] = (),
    usual_rounds: int = MIN_ROUNDS,
) -> Workload:
    workload = benchmark_workload(project, request, backend, patches, usual_rounds)
    return replace(workload, resume=request.resume, budget_s=request.budget)
