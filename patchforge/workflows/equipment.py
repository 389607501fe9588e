"""Turn a request's options and the configuration into a builder, a guard and a workload."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from patchforge.backends.emulator import EMULATOR
from patchforge.backends.protocol import Backend, Gpu
from patchforge.backends.registry import backend_named
from patchforge.backends.toolchains import Toolchain
from patchforge.backends.unused_gpus import warn_of_unused_gpus
from patchforge.emulation.arms import Arms, Options, emulated, settings_of
from patchforge.experiment.arms import Choice, design_of
from patchforge.experiment.benchmark import Workload
from patchforge.experiment.builder import Builder
from patchforge.experiment.building import build_lineup
from patchforge.experiment.guard import Guard
from patchforge.experiment.lineup import Lineup
from patchforge.experiment.models import reaching_work, resolve_models, write_missing
from patchforge.experiment.preparing import prepare
from patchforge.experiment.programs import overlaid
from patchforge.patching.catalog import Patch
from patchforge.project import Project
from patchforge.results.statistics import MIN_ROUNDS
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.workflows.requests import BenchRequest, BisectRequest, BuildOptions, GuardOptions, TimedRequest


def backend_for(project: Project, options: BuildOptions) -> Backend:
    return backend_named(options.backend or project.config.build.backend)


def builder_for(project: Project, options: BuildOptions, backend: Backend | None = None) -> Builder:
    """`backend` is the one that the options name, as an arm has set it up."""
    backend, configured = backend or backend_for(project, options), project.config.build
    if backend.is_emulated:
        raise BadInput(
            "the emulator runs tests and lifted kernels, and no model. Add --kernel, or name another backend."
        )
    toolchain = Toolchain.of(backend, options.architecture)
    warn_of_unused_gpus(backend)
    defines = [f"-D{define}" for define in options.defines]
    spelled = ("--backend", backend.name, *(("--arch", options.architecture) if options.architecture else ()), *defines)
    return Builder(project.checkout, toolchain, (*configured.flags, *defines), options.jobs or configured.jobs, spelled)


@contextmanager
def emulated_arms(project: Project, choice: Choice, options: BuildOptions) -> Iterator[Arms]:
    configured = project.config.build
    settings_of(project.checkout)
    wanted = Options(options.architecture, options.defines, configured.flags, options.jobs or configured.jobs)
    with prepare(project, choice, EMULATOR.name) as experiment, emulated(experiment, wanted) as arms:
        yield arms


def guard_for(project: Project, options: GuardOptions, gpu: Gpu | None) -> Guard:
    given = {"idle_seconds": options.idle_seconds, "max_wait_seconds": options.max_wait_seconds}
    settings = replace(project.config.guard, **{key: value for key, value in given.items() if value is not None})
    foreign = [target.guard for target in project.targets.values() if target.guard]
    return Guard(gpu, None if options.no_guard else settings, foreign)


def chosen_patches(project: Project, choice: Choice) -> list[Patch]:
    with project.planning() as plan:
        return [plan.catalog.named(name) for name in design_of(plan, choice).patches]


def workload_for(
    project: Project,
    request: TimedRequest,
    backend: Backend | None,
    patches: Sequence[Patch] = (),
    usual_rounds: int = MIN_ROUNDS,
) -> Workload:
    """With no backend it is for kernels or operations, which have no model and take no configured arguments.

    What neither the request nor the configuration says comes from the patches. No model is written yet.
    """
    configured = project.config.bench
    rounds = request.rounds or (usual_rounds if configured.rounds is None else configured.rounds)
    if rounds < 1:
        raise BadInput(f"`bench.rounds` cannot be {rounds}. A verdict needs {MIN_ROUNDS} or more.")
    if backend is None:
        return Workload((), request.arguments, rounds, configured.margin_percent)
    models = resolve_models(request.models or configured.models, project.checkout.target, backend.name, patches)
    arguments, program = request.arguments or configured.arguments, project.checkout.layout.bench
    if program and len(reaching := {reaching_work(patch, backend.name).arguments for patch in patches}) == 1:
        arguments = tuple(overlaid(reaching.pop(), arguments, program))
    return Workload(models, arguments, rounds, configured.margin_percent)


def benchmark_workload(
    project: Project,
    request: BenchRequest | BisectRequest,
    backend: Backend | None,
    patches: Sequence[Patch] = (),
    usual_rounds: int = MIN_ROUNDS,
) -> Workload:
    if request.operations and request.models:
        raise BadInput("-o times operations with no model. Leave out -o or --model.")
    if request.operations and project.checkout.layout.operation_bench is None:
        raise BadInput(f"{project.checkout.target.name} has no program that times single operations. Leave out -o.")
    workload = workload_for(project, request, None if request.operations else backend, patches, usual_rounds)
    write_missing(workload.models, project.checkout.target)
    margin = workload.margin_percent if request.margin is None else request.margin
    return dataclasses.replace(workload, margin_percent=margin, timeout=request.timeout, operations=request.operations)


def lineup_for(
    project: Project, choice: Choice, builder: Builder, extra_targets: Sequence[str] = (), *, also_plain: bool = True
) -> Lineup:
    with prepare(project, choice, builder.toolchain.backend.name) as experiment:
        return build_lineup(experiment, builder, Store(), extra_targets, also_plain=also_plain)
