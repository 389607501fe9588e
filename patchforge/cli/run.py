import click

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.cli import comparing, options
from patchforge.cli.changes import describe
from patchforge.cli.comparing import BuildOptions, GuardOptions
from patchforge.cli.output import answer, wants_json
from patchforge.cli.remote import elsewhere
from patchforge.experiment.arms import Choice, prepare
from patchforge.experiment.benchmark import Workload, run_benchmark
from patchforge.experiment.models import resolve_models
from patchforge.experiment.testing import DEFAULT_TIMEOUT_S, run_tests
from patchforge.kernels.check import run_check
from patchforge.project import Project
from patchforge.reporting.exports import document
from patchforge.results.model import Result
from patchforge.results.store import Store
from patchforge.support.progress import say
from patchforge.workspace import obtain


@click.command(cls=comparing.PassingThrough)
@comparing.model_option
@comparing.rounds_option
@comparing.gathered("choice", Choice, options.patch_names, options.settings, comparing.measuring_option)
@comparing.build_options
@comparing.guard_options
@options.with_project
@elsewhere
def command(
    project: Project,
    choice: Choice,
    build: BuildOptions,
    guarding: GuardOptions,
    models: tuple[str, ...],
    rounds: int | None,
) -> int:
    """Apply, check, build, test and bench. It stops at the first stage that fails.

    Without -C it works on the pinned llama.cpp snapshot, which it downloads into its cache.
    Arguments after -- go to the benchmark program.
    """
    if not click.get_current_context().meta.get("directory"):
        project.directory = obtain.pinned_snapshot(project.targets.values())
    store, configured, builder = Store().check(), project.config.bench, build.builder(project)
    builder.toolchain.require_gpu()
    backend = builder.toolchain.backend
    resolved = resolve_models(models or configured.models, project.checkout.target, backend.name)
    with project.planning() as plan:
        plan.apply(choice.names, choice.settings, keep_present=not choice.settings)
        plan.write()
    for line in (describe(plan), *(f"warning: {notice}" for notice in plan.notices)):
        say(line)
    results: list[Result] = []

    def passes(result: Result) -> bool:
        results.append(result)
        if not wants_json():
            comparing.print_results([result])
        # The measuring mode runs code where it does not ship, so being slower there fails no stage.
        return result.run.passed is not False if result.run.subject.measuring else not comparing.failed(result)

    compiler = KernelCompiler.for_checking(backend)
    with prepare(project, choice, None) as arms:
        passed = all(passes(run_check(arms, patch, compiler, store)) for patch in arms.patches)
    if passed:
        arguments = comparing.passed_arguments() or configured.arguments
        workload = Workload(resolved, arguments, rounds or configured.rounds, configured.margin_percent)
        with comparing.built_arms(project, choice, builder) as built:
            passed = passes(run_tests(built, store, (), None, DEFAULT_TIMEOUT_S)) and passes(
                run_benchmark(built, store, guarding.guard(project, builder.toolchain.gpu), workload)
            )
    root = project.checkout.root
    answer(
        {"passed": passed, "root": root, "results": [document(result) for result in results]},
        f"{'Every stage passed' if passed else 'A stage failed'}. The patched checkout is {root}",
    )
    return 0 if passed else 1
