from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.serving import present
from patchforge.experiment.arms import Choice
from patchforge.project import Project
from patchforge.workflows.bisect import MOST_ROUNDS, bisect
from patchforge.workflows.requests import BisectRequest


@click.command(cls=comparing.PassingThrough)
@click.argument("good")
@click.argument("bad")
@click.option("--test", is_flag=True, help="Look for the commit that made a test fail, and not for a loss of speed.")
@click.option("-o", "--operation", "operations", metavar="OP", help="Time or test this operation, with no model.")
@comparing.model_option
@click.option(
    "--rounds", type=click.IntRange(3, 1000), help=f"The most rounds for one decision.  [default: {MOST_ROUNDS}]"
)
@click.option(
    "--margin", type=options.Amount(0, 50), metavar="PERCENT", help="The least loss to look for.  [default: 1]"
)
@click.option("--timeout", type=options.Amount(min=0, min_open=True), help="Seconds for one run of a commit.")
@click.option("--restart", is_flag=True, help="Do not resume an unfinished search.")
@comparing.gathered("choice", Choice, options.patch_names, options.settings)
@comparing.build_options
@comparing.guard_options
@options.with_project
def command(project: Project, **given: Any) -> int:
    """Find the commit after GOOD, up to BAD, that made the benchmark slower. Named patches are carried along.

    The checkout is not changed. Arguments after -- go to the benchmark or the tests. Exits 1 if no single commit is
    confirmed.
    """
    return present(bisect(project, BisectRequest(arguments=comparing.passed_arguments(), **given)))
