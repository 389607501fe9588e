import click

from patchforge.building.arms import Choice
from patchforge.cli import comparing, options
from patchforge.cli.comparing import BuildOptions
from patchforge.measuring.testing import DEFAULT_TIMEOUT_S, run_tests
from patchforge.project import Project
from patchforge.results.store import Store


@click.command(cls=comparing.PassingThrough)
@click.option(
    "-o", "--op", "only", metavar="NAME", help="The operations or tests to run.  [default: MUL_MAT_ID]"
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_TIMEOUT_S,
    show_default=True,
    help="Seconds an arm.",
)
@comparing.choice_options
@comparing.build_options
@options.with_project
def command(project: Project, choice: Choice, build: BuildOptions, only: str | None, timeout: float) -> int:
    """Run the upstream's own tests on both arms. Arguments after -- go to the test program.

    A crash, a time-out, a run of no case, or a failure that the baseline does not share exits 1.
    """
    store, builder = Store().check(), build.builder(project)
    builder.toolchain.require_gpu()
    with comparing.built_arms(project, choice, builder) as built:
        return comparing.present([run_tests(built, store, comparing.passed_arguments(), only, timeout)])
