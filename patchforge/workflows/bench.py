"""`bench`, of the whole upstream or of the lifted kernels."""

from dataclasses import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.protocol import Backend
from patchforge.experiment.benchmark import Workload, run_benchmark
from patchforge.experiment.preparing import prepare
from patchforge.kernels.harness import Rig
from patchforge.kernels.rehearsal import rehearse_benchmark
from patchforge.kernels.timing import run_kernel_benchmark
from patchforge.project import Project
from patchforge.results.store import Store
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import backend_for, builder_for, guard_for, lineup_for, workload_for
from patchforge.workflows.requests import BenchRequest


def bench(project: Project, request: BenchRequest) -> Answer:
    store = Store().check()
    if request.kernel:
        return _bench_kernels(project, request, store)
    builder = builder_for(project, request.build)
    builder.toolchain.require_gpu()
    workload = _workload(project, request, builder.toolchain.backend)
    lineup = lineup_for(project, request.choice, builder, also_plain=project.checkout.layout.test is None)
    guard = guard_for(project, request.guarding, builder.toolchain.gpu)
    return Answer.of([run_benchmark(lineup, store, guard, workload)])


def _bench_kernels(project: Project, request: BenchRequest, store: Store) -> Answer:
    compiler = KernelCompiler.for_timing(backend_for(project, request.build))
    guard, workload = guard_for(project, request.guarding, compiler.gpu), _workload(project, request, None)
    with prepare(project, request.choice, None) as experiment:
        rigs = [Rig.of(experiment, patch) for patch in experiment.required_patches()]
    if compiler.backend.is_emulated:
        return Answer.of([rehearse_benchmark(rig, compiler, store, workload) for rig in rigs])
    return Answer.of([run_kernel_benchmark(rig, compiler, store, guard, workload) for rig in rigs])


def _workload(project: Project, request: BenchRequest, backend: Backend | None) -> Workload:
    workload = workload_for(project, request, backend)
    margin = workload.margin_percent if request.margin is None else request.margin
    return replace(workload, margin_percent=margin, timeout=request.timeout, resume=request.resume)
