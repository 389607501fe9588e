"""`tune`."""

import time

from msgspec.structs import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.experiment.arms import design_of
from patchforge.experiment.building import backend_for
from patchforge.experiment.models import write_missing
from patchforge.kernels.rehearsal import rehearse_search
from patchforge.kernels.tuning import Search, variant_arms
from patchforge.kernels.variants import BuildVariants, KernelVariants
from patchforge.project import Project
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.support.files import digest
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import guard_for, workload_for
from patchforge.workflows.requests import TuneRequest


def tune(project: Project, request: TuneRequest) -> Answer:
    store, choice, started = Store().check(), request.choice, time.monotonic()
    patch = project.catalog.named(choice.names[0], project.checkout.target.name)
    if not any(parameter.tune for parameter in patch.manifest.parameters.values()):
        raise BadInput(f"{patch.name} has no parameter with `tune = true`, so there is nothing to search.")
    compiler = KernelCompiler.for_timing(backend := backend_for(project, request.build))
    with project.planning() as plan:
        measuring = design_of(plan, choice).arms[-1].measuring
        arms = variant_arms(patch, plan.values(patch, choice.settings), choice.settings, measuring)
    by_build = patch.manifest.tune_with == "bench" and not backend.is_emulated
    workload = workload_for(project, request, backend if by_build else None, [patch])
    write_missing(workload.models, project.checkout.target)
    kernels = KernelVariants(project, patch, compiler, workload)
    if backend.is_emulated:
        return Answer.of([rehearse_search(kernels, arms, store, request.budget)])

    guard = guard_for(project, request.guarding, compiler.gpu)
    variants = BuildVariants(kernels, request.build, guard) if by_build else kernels
    run, workload = variants.new_run(arms[0]), kernels.workload
    what = (run.fingerprint, run.subject.arm_sources, run.compiler, run.flags, run.models, workload.arguments)
    run = replace(run, fingerprint=digest(what, sorted(choice.settings), run.machine.host, run.machine.device))
    command = ("patchforge", "apply", patch.name, *request.apply_flags)
    search = Search(arms, variants, store, guard, request.budget, request.leaders, workload.rounds, command, started)
    return Answer.of([search.run(run, restart=request.restart)])
