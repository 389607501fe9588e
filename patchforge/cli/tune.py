from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.serving import on_option, serve
from patchforge.experiment.arms import Choice, MeasuringMode
from patchforge.project import Project
from patchforge.workflows.requests import TuneRequest
from patchforge.workflows.tune import tune


@click.command(cls=comparing.PassingThrough)
@options.patch_name
@options.settings_option("--set", "settings", "Hold a parameter fixed.")
@click.option("--budget", type=options.Amount(min=0), default=1800, show_default=True, metavar="SECONDS")
@click.option("--leaders", type=click.IntRange(1, 20), default=3, show_default=True, help="Variants to measure again.")
@click.option("--restart", is_flag=True, help="Do not resume an unfinished search.")
@comparing.model_option
@comparing.rounds_option
@comparing.measuring_option
@comparing.build_or_emulator_options
@comparing.guard_options
@options.with_project
@on_option
def command(
    project: Project,
    name: str,
    settings: dict[str, str],
    measuring: MeasuringMode,
    addresses: tuple[str, ...],
    **given: Any,
) -> int:
    """Search a patch's parameters on this GPU, and print the `apply` command for the best.

    The checkout is not changed. Arguments after -- go to the benchmark.
    With --backend emulator every variant is checked and run, and none is timed.
    """
    choice, arguments = Choice((name,), settings, measuring=measuring), comparing.passed_arguments()
    request = TuneRequest(choice=choice, arguments=arguments, apply_flags=project.flags, **given)
    return serve(project, tune, request, addresses)
