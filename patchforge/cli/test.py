from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.serving import on_option, serve
from patchforge.experiment.testing import DEFAULT_TIMEOUT_S
from patchforge.project import Project
from patchforge.workflows.requests import TestRequest
from patchforge.workflows.test import test


@click.command(cls=comparing.PassingThrough)
@click.option(
    "-o", "--op", "only", metavar="NAME", help="The operations or tests to run.  [default: the patch's, or all]"
)
@click.option(
    "--timeout",
    type=options.Amount(min=0, min_open=True),
    default=DEFAULT_TIMEOUT_S,
    show_default=True,
    help="Seconds an arm.",
)
@click.option(
    "--sample", type=click.IntRange(min=1), metavar="N", help="On the emulator: at most N cases of each operation."
)
@click.option("-m", "--model", help="With --text: also compare the two arms' outputs on this model.")
@click.option("--text", metavar="FILE", help="The text for that comparison.")
@comparing.choice_options
@comparing.build_or_emulator_options
@options.with_project
@on_option
def command(project: Project, addresses: tuple[str, ...], **given: Any) -> int:
    """Run the upstream's own tests on both arms. Arguments after -- go to the test program.

    A crash, a time-out, a run of no case, or a case that only the baseline passes exits 1.
    """
    if bool(given["model"]) != bool(given["text"]):
        raise click.UsageError("--model and --text go together.")
    return serve(project, test, TestRequest(arguments=comparing.passed_arguments(), **given), addresses)
