"""`bench`, of the whole upstream or of the lifted kernels."""

from collections.abc import Sequence
from dataclasses import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.protocol import Backend, Gpu
from patchforge.backends.registry import BACKENDS
from patchforge.experiment.arms import Choice, Design
from patchforge.experiment.benchmark import Workload, run_benchmark
from patchforge.experiment.building import backend_for, builder_for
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
from patchforge.workflows.declared_arms import declared_design
from patchforge.workflows.equipment import benchmark_workload, chosen_patches, guard_for, lineup_for
from patchforge.workflows.requests import BenchRequest

# Corrected for their number, the intervals of three rounds would say next to nothing.
_ARM_ROUNDS = 5


def bench(project: Project, request: BenchRequest) -> Answer:
    store = Store().check()
    if request.kernel and not request.arms:
        return _bench_kernels(project, request, store)
    wanted: Choice | Design = request.choice
    if request.arms:
        wanted = declared_design(project, request)
        backends = [backend_for(project, arm.build) for arm in wanted.arms if arm.build]
        # The default models are those of a GPU, if any arm has one.
        backend = max(backends, key=lambda it: it.device is not None and not it.device.is_software)
        workload = _workload(project, request, backend, usual_rounds=_ARM_ROUNDS)
    else:
        toolchain = builder_for(project, request.build).toolchain
        toolchain.require_gpu()
        workload = _workload(project, request, toolchain.backend, chosen_patches(project, request.choice))
    has_no_tests = project.checkout.layout.test is None
    lineup = lineup_for(project, wanted, request.build, also_plain=has_no_tests and not request.arms)
    gpus = [gpu for arm in lineup.arms if (gpu := arm.builder.toolchain.gpu)]
    guard = guard_for(project, request.guarding, min(gpus, key=_least_guardable_first, default=None))
    return Answer.of([run_benchmark(lineup, store, guard, workload)])


def _least_guardable_first(gpu: Gpu) -> tuple[bool, bool]:
    return gpu.is_software, not BACKENDS[gpu.backend].compiles_shaders


def _bench_kernels(project: Project, request: BenchRequest, store: Store) -> Answer:
    if request.operations or request.budget is not None:
        raise BadInput("-o and --budget are for the upstream's own benchmarks. Leave them out, or --kernel.")
    compiler = KernelCompiler.for_timing(backend_for(project, request.build))
    guard, workload = guard_for(project, request.guarding, compiler.gpu), _workload(project, request, None)
    with prepare(project, request.choice) as experiment:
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
