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
from patchforge.workflows.snapshots import snapshot_for


@click.command(cls=comparing.PassingThrough)
@comparing.model_option
@click.option("--text", metavar="FILE", help="Also compare the arms' outputs on this text, for each real --model.")
@click.option("--text-model", metavar="FILE", help="For --text: this model instead, which is not benchmarked.")
@click.option("--snapshot", metavar="VERSION", help="Without -C.  [default: the newest that the named patches fit]")
@comparing.rounds_option
@comparing.gathered("choice", Choice, options.patch_names, options.settings, comparing.measuring_option)
@comparing.build_or_emulator_options
@comparing.guard_options
@options.with_project
@on_option
def command(project: Project, addresses: tuple[str, ...], snapshot: str | None, **given: Any) -> int:
    """Apply, check, build, test and bench. It stops at the first stage that fails.

    Without -C it works on a llama.cpp snapshot, which it downloads into its cache.
    Arguments after -- go to the benchmark program.
    """
    if given["text_model"] and not given["text"]:
        raise click.UsageError("--text-model goes with --text.")
    if afresh := not project.is_named:
        project = project.at(snapshot_for(project, given["choice"], snapshot))
    elif snapshot:
        raise click.UsageError("--snapshot and -C each name the checkout. Leave one out.")
    workflow = partial(run, show=None if wants_json() else lambda result: print_results([result]))
    return serve(
        project, workflow, RunRequest(arguments=comparing.passed_arguments(), afresh=afresh, **given), addresses
    )
