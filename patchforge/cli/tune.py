import click
from msgspec.structs import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.registry import backend_named
from patchforge.cli import comparing, options
from patchforge.cli.comparing import BuildOptions, GuardOptions
from patchforge.cli.remote import elsewhere
from patchforge.experiment.arms import Choice, MeasuringMode, prepare
from patchforge.experiment.benchmark import Workload
from patchforge.experiment.models import resolve_models
from patchforge.kernels.check import new_run
from patchforge.kernels.rehearsal import rehearse_search
from patchforge.kernels.tuning import Search, Variants, search_space
from patchforge.kernels.variants import BuildVariants, KernelVariants
from patchforge.project import Project
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.support.files import digest


@click.command(cls=comparing.PassingThrough)
@options.patch_name
@options.settings_option("--set", "settings", "Hold a parameter fixed.")
@click.option("--budget", type=click.FloatRange(min=0), default=1800, show_default=True, metavar="SECONDS")
@click.option("--leaders", type=click.IntRange(1, 20), default=3, show_default=True, help="Variants to measure again.")
@click.option("--restart", is_flag=True, help="Do not resume an unfinished search.")
@comparing.model_option
@comparing.rounds_option
@comparing.measuring_option
@comparing.build_or_emulator_options
@comparing.guard_options
@options.with_project
@elsewhere
def command(
    project: Project,
    name: str,
    settings: dict[str, str],
    budget: float,
    leaders: int,
    restart: bool,
    models: tuple[str, ...],
    rounds: int | None,
    measuring: MeasuringMode,
    build: BuildOptions,
    guarding: GuardOptions,
) -> int:
    """Search a patch's parameters on this GPU, and print the `apply` command for the best.

    The checkout is not changed. Arguments after -- go to the benchmark.
    With --backend emulator every variant is checked and run, and none is timed.
    """
    store, configured = Store().check(), project.config.bench
    patch = project.catalog.named(name, project.checkout.target.name)
    if not any(parameter.tune for parameter in patch.manifest.parameters.values()):
        raise BadInput(f"{name} has no parameter with `tune = true`, so there is nothing to search.")
    compiler = KernelCompiler.for_timing(backend_named(build.backend or project.config.build.backend))
    is_emulated = compiler.backend.is_emulated
    by_build = patch.manifest.tune_with == "bench" and not is_emulated
    choice = Choice((name,), {**patch.values(settings), **settings}, measuring=measuring)
    with prepare(project, choice, compiler.backend.name if by_build else None) as arms:
        run = replace(new_run("tune", arms, compiler), executed=None if is_emulated else True)
    resolved = (
        resolve_models(models or configured.models, project.checkout.target, compiler.backend.name) if by_build else []
    )
    arguments = comparing.passed_arguments() or (configured.arguments if by_build else ())
    workload = Workload(resolved, arguments, rounds or configured.rounds)
    kernels = KernelVariants(project, patch, choice, compiler, workload)
    if is_emulated:
        space = search_space(patch, settings)
        return comparing.present([rehearse_search(run, space, kernels.rig, compiler, store, workload, budget)])
    variants: Variants = kernels
    if by_build:
        builder = build.builder(project)
        run = replace(run, flags=builder.flags, models={model.name: model.facts for model in resolved})
        variants = BuildVariants(kernels, builder, run)
    what = (run.subject.arm_sources, run.compiler, run.flags, run.models, arguments, sorted(settings))
    run = replace(run, fingerprint=digest(what, run.machine.host, run.machine.device))
    search = Search(
        patch,
        settings,
        variants,
        store,
        guarding.guard(project, compiler.gpu),
        budget,
        leaders,
        workload.rounds,
    )
    return comparing.present([search.run(run, restart=restart)])
