from functools import partial
from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.output import wants_json
from patchforge.cli.serving import on_option, print_results, serve
from patchforge.experiment.arms import Choice
from patchforge.project import Project
from patchforge.workflows.requests import RunRequest
from patchforge.workflows.run import run


@click.command(cls=comparing.PassingThrough)
@comparing.model_option
@comparing.rounds_option
@comparing.gathered("choice", Choice, options.patch_names, options.settings, comparing.measuring_option)
@comparing.build_or_emulator_options
@comparing.guard_options
@options.with_project
@on_option
def command(project: Project, addresses: tuple[str, ...], **given: Any) -> int:
    """Apply, check, build, test and bench. It stops at the first stage that fails.

    Without -C it works on the pinned llama.cpp snapshot, which it downloads into its cache.
    Arguments after -- go to the benchmark program.
    """
    workflow = partial(run, show=None if wants_json() else lambda result: print_results([result]))
    return serve(project, workflow, RunRequest(arguments=comparing.passed_arguments(), **given), addresses)
