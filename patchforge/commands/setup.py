"""Turn a request's options and the configuration into built arms, a guard and a workload."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from patchforge.commands.requests import BenchRequest, BisectRequest, GuardOptions, TimedRequest
from patchforge.cxx.source import GPU_ENDINGS
from patchforge.devices.backends import CPU
from patchforge.devices.emulator import EMULATOR
from patchforge.devices.protocol import Backend, Gpu
from patchforge.emulator.arms import EmulatedArms, emulated, settings_of
from patchforge.measure.arms import BuildOptions, ComparisonFlags, Design, design_of
from patchforge.measure.benchmark import Workload
from patchforge.measure.building import backend_for, build_arms
from patchforge.measure.built_arms import BuiltArms, overlaid
from patchforge.measure.guard import Guard
from patchforge.measure.models import reaching_work, resolve_models, write_missing
from patchforge.measure.own_cases import taking_own_cases
from patchforge.measure.preparing import prepare
from patchforge.patching.catalog import Patch
from patchforge.patching.project import Project
from patchforge.patching.render import Renderer
from patchforge.probes.building import with_probes
from patchforge.results.statistics import MIN_ROUNDS
from patchforge.support.errors import BadInput, listed


@contextmanager
def emulated_arms(project: Project, choice: ComparisonFlags, options: BuildOptions) -> Iterator[EmulatedArms]:
    configured = project.config.build
    settings_of(project.checkout)
    options = dataclasses.replace(options, backend=EMULATOR.name, jobs=options.jobs or configured.jobs)
    with prepare(project, choice, options) as experiment:
        yield emulated(experiment, configured.flags)


def guard_for(project: Project, options: GuardOptions, gpu: Gpu | None) -> Guard:
    given = {"idle_seconds": options.idle_seconds, "max_wait_seconds": options.max_wait_seconds}
    settings = replace(project.config.guard, **{key: value for key, value in given.items() if value is not None})
    foreign = [target.guard for target in project.targets.values() if target.guard]
    return Guard(gpu, None if options.no_guard else settings, foreign)


def chosen_patches(project: Project, choice: ComparisonFlags) -> list[Patch]:
    with project.planning() as plan:
        return [plan.catalog.named(name) for name in design_of(plan, choice).patches]


def lack_of_a_gpu(project: Project, options: BuildOptions, patches: Sequence[Patch]) -> str | None:
    """What to do instead, if the CPU was not asked for and its build would hold none of these patches."""
    layout, is_named = project.checkout.layout, options.backend or project.config.build.backend

    def is_for_a_gpu(patch: Patch) -> bool:
        backends, paths = patch.manifest.backends, Renderer(patch, layout).paths
        return CPU.name not in backends if backends else all(path.endswith(GPU_ENDINGS) for path in paths)

    if is_named or not patches or backend_for(project, options) is not CPU or not all(map(is_for_a_gpu, patches)):
        return None
    ways = (
        *["`patchforge test --backend emulator` runs the upstream's tests on an emulated one"] * bool(layout.emulation),
        *["`patchforge check` runs the patched kernels on the emulator"] * any(it.manifest.harness for it in patches),
        "`--on ssh://HOST` uses another machine's GPU",
        "`patchforge doctor` says why a GPU of this machine is not used",
    )
    names = listed(patch.name for patch in patches)
    return f"there is no usable GPU here, and a build for the CPU would not hold {names}." + "".join(
        f"\n  {way}." for way in ways
    )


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
    usual_rounds = max([usual_rounds, *(patch.manifest.reached_by.rounds or 0 for patch in patches if backend)])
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


def built_arms_for(
    project: Project,
    wanted: ComparisonFlags | Design,
    options: BuildOptions | None = None,
    extra_targets: Sequence[str] = (),
    *,
    also_plain: bool = True,
    probed: bool = True,
    own_cases: bool = False,
) -> BuiltArms:
    with prepare(project, wanted, options) as plain:
        experiment = taking_own_cases(plain) if own_cases else plain
        built_arms = build_arms(project, experiment, extra_targets=extra_targets, also_plain=also_plain)
        return with_probes(built_arms) if probed else built_arms
