"""`run`: the whole pipeline."""

from collections.abc import Callable, Iterator

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.experiment.benchmark import Workload, run_benchmark
from patchforge.experiment.builder import Builder
from patchforge.experiment.preparing import prepare
from patchforge.experiment.testing import DEFAULT_TIMEOUT_S, run_tests
from patchforge.kernels.check import run_check
from patchforge.project import Project
from patchforge.reporting.exports import document
from patchforge.reporting.plans import describe, warn
from patchforge.results.model import Conclusion, Result, Run
from patchforge.results.payloads import Execution
from patchforge.results.store import Store
from patchforge.support.progress import say
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import builder_for, guard_for, lineup_for, workload_for
from patchforge.workflows.requests import RunRequest
from patchforge.workspace import obtain


def run(project: Project, request: RunRequest, show: Callable[[Result], None] | None = None) -> Answer:
    """`show` gets each stage's result as soon as there is one."""
    default_to_the_pinned_snapshot(project)
    store, builder = Store().check(), builder_for(project, request.build)
    builder.toolchain.require_gpu()
    workload = workload_for(project, request, builder.toolchain.backend)
    with project.planning() as plan:
        plan.apply(request.choice.names, request.choice.settings, keep_present=not request.choice.settings)
        plan.write()
    say(describe(plan))
    warn(plan)
    results = []
    for result in _stages(project, request, builder, workload, store):
        results.append(result)
        if show:
            show(result)
        if _fails_its_stage(result.run):
            break
    passed, root = not _fails_its_stage(results[-1].run), project.checkout.root
    return Answer(
        {"passed": passed, "root": root, "results": [document(result) for result in results]},
        text=f"{_summary(results) if passed else 'A stage failed.'} The patched checkout is {root}",
        succeeded=passed,
    )


def default_to_the_pinned_snapshot(project: Project) -> None:
    if not project.is_named:
        project.directory = obtain.pinned_snapshot(project.targets.values())


def _stages(
    project: Project, request: RunRequest, builder: Builder, workload: Workload, store: Store
) -> Iterator[Result]:
    compiler = KernelCompiler.for_checking(builder.toolchain.backend)
    with prepare(project, request.choice, None) as experiment:
        for patch in experiment.patches:
            yield run_check(experiment, patch, compiler, store)
    lineup = lineup_for(project, request.choice, builder)
    yield run_tests(lineup, store, (), None, DEFAULT_TIMEOUT_S)
    yield run_benchmark(lineup, store, guard_for(project, request.guarding, builder.toolchain.gpu), workload)


def _fails_its_stage(run: Run) -> bool:
    """The measuring mode runs code where it does not ship, so being slower there fails no stage."""
    return run.conclusion.is_trouble and not (run.conclusion is Conclusion.SLOWER and run.subject.measuring)


def _summary(results: list[Result]) -> str:
    unseen = dict.fromkeys(result.run.kind for result in results if result.run.execution is not Execution.SEEN)
    caveat = f", but the patched code was not seen to run in {' or '.join(unseen)}" if unseen else ""
    return f"Every stage passed{caveat}."
