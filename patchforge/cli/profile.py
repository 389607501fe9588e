from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.serving import present
from patchforge.experiment.arms import Choice, MeasuringMode
from patchforge.profiling.shares import THRESHOLD_PERCENT
from patchforge.project import Project
from patchforge.workflows.profile import profile
from patchforge.workflows.requests import ProfileRequest

_FILE = click.Path(exists=True, dir_okay=False)


@click.command(cls=comparing.PassingThrough)
@options.patch_name
@click.option("--from", "trace", type=_FILE, help="Read this trace instead of recording one.")
@click.option(
    "--log",
    type=_FILE,
    help="The run's output, with its phase marks.  [default: beside the trace]",
)
@click.option("--decode-from", "decode_trace", type=_FILE, help="A trace of decode alone; --from is then of prefill.")
@click.option("--phase", type=click.Choice(["prefill", "decode"]), help="The trace holds this phase and nothing else.")
@click.option(
    "--threshold",
    type=options.Amount(0, 100),
    default=THRESHOLD_PERCENT,
    show_default=True,
    metavar="PERCENT",
    help="The least share of GPU time that is worth a patch.",
)
@options.settings
@comparing.model_option
@comparing.measuring_option
@comparing.build_options
@comparing.guard_options
@options.with_project
def command(project: Project, name: str, settings: dict[str, str], measuring: MeasuringMode, **given: Any) -> int:
    """The share of GPU time in a patch's kernels, and the verdict: patch or skip.

    It reads --from FILE, or records the command after --, or else the checkout's own benchmark.
    """
    words = comparing.passed_arguments()
    if given["trace"] and words:
        raise click.UsageError("give either --from FILE or a command after --.")
    if given["phase"] and (given["log"] or given["decode_trace"]):
        raise click.UsageError("--phase is for a trace of one phase. Leave out --log and --decode-from.")
    if settings and (given["trace"] or words):
        raise click.UsageError("--set shapes the build that `profile` makes itself. Leave it out here.")
    request = ProfileRequest(choice=Choice((name,), settings, measuring=measuring), arguments=words, **given)
    return present(profile(project, request))
