import click

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.registry import backend_named
from patchforge.cli import comparing, options
from patchforge.cli.comparing import BuildOptions, GuardOptions
from patchforge.cli.remote import elsewhere
from patchforge.experiment.arms import Choice, prepare
from patchforge.experiment.benchmark import Workload, run_benchmark
from patchforge.experiment.models import resolve_models
from patchforge.kernels.rehearsal import rehearse_benchmark
from patchforge.kernels.timing import run_kernel_benchmark
from patchforge.project import Project
from patchforge.results.store import Store


@click.command(cls=comparing.PassingThrough)
@click.option("--kernel", is_flag=True, help="Time the lifted kernels alone: seconds, with no upstream build.")
@comparing.model_option
@comparing.rounds_option
@click.option("--margin", type=click.FloatRange(0, 50), metavar="PERCENT", help="What counts as parity.  [default: 1]")
@click.option("--resume", is_flag=True, help="Add rounds to the latest run of the same comparison, up to --rounds.")
@click.option("--timeout", type=click.FloatRange(min=0, min_open=True), help="Seconds for one arm on one model.")
@comparing.bench_choice_options
@comparing.build_or_emulator_options
@comparing.guard_options
@options.with_project
@elsewhere
def command(
    project: Project,
    choice: Choice,
    build: BuildOptions,
    guarding: GuardOptions,
    kernel: bool,
    models: tuple[str, ...],
    rounds: int | None,
    margin: float | None,
    resume: bool,
    timeout: float | None,
) -> int:
    """Benchmark both arms in alternated rounds. Arguments after -- go to the benchmark program.

    Exits 1 when a test is slower by more than the margin, over its whole interval.
    """
    store, configured = Store().check(), project.config.bench
    rounds = rounds or configured.rounds
    margin = configured.margin_percent if margin is None else margin
    if kernel:
        compiler = KernelCompiler.for_timing(backend_named(build.backend or project.config.build.backend))
        guard = guarding.guard(project, compiler.gpu)
        workload = Workload((), comparing.passed_arguments(), rounds, margin, timeout, resume)
        with prepare(project, choice, None) as arms:
            return comparing.present(
                [
                    rehearse_benchmark(arms, patch, compiler, store, workload)
                    if compiler.backend.is_emulated
                    else run_kernel_benchmark(arms, patch, compiler, store, guard, workload)
                    for patch in arms.required_patches()
                ]
            )
    builder = build.builder(project)
    builder.toolchain.require_gpu()
    resolved = resolve_models(models or configured.models, project.checkout.target, builder.toolchain.backend.name)
    workload = Workload(resolved, comparing.passed_arguments() or configured.arguments, rounds, margin, timeout, resume)
    with comparing.built_arms(project, choice, builder) as built:
        return comparing.present(
            [run_benchmark(built, store, guarding.guard(project, builder.toolchain.gpu), workload)]
        )
