"""The profile gate, as `profile` and `apply --profile` share it."""

from pathlib import Path

import click

from patchforge.cli.output import answer
from patchforge.patching.catalog import Patch
from patchforge.profiling.shares import THRESHOLD_PERCENT, profile_of, read_phases, with_verdict
from patchforge.results.model import PatchUse, Result, Run, Subject
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.support.progress import say

threshold_option = click.option(
    "--threshold",
    type=click.FloatRange(0, 100),
    default=THRESHOLD_PERCENT,
    show_default=True,
    metavar="PERCENT",
    help="The least share of GPU time that is worth a patch.",
)


def run_of_file(patch: Patch, trace: Path | None) -> Run:
    subject = Subject(target=patch.manifest.target, patches=(PatchUse(patch.name),))
    return Run(
        kind="profile",
        level="imported",
        subject=subject,
        notes=(f"Read from {trace.name}.",) if trace else (),
    )


def print_verdict(result: Result) -> None:
    """As Markdown, so that it can be posted as it stands."""
    from patchforge.reporting import markdown
    from patchforge.reporting.exports import document
    from patchforge.reporting.views import view_of

    answer(document(result), markdown.view(view_of(result)))


def gated_settings(patches: list[Patch], trace: Path, threshold: float | None) -> dict[str, str]:
    """The settings that limit the patches to the kernels in the trace. Raises if a verdict is `skip`."""
    gated = [patch for patch in patches if patch.manifest.profile]
    if not gated:
        raise BadInput("none of these patches has a [profile] table, so --profile cannot judge them. Leave it out.")
    threshold = THRESHOLD_PERCENT if threshold is None else threshold
    phases, settings = read_phases(trace), {}
    for patch in gated:
        run = with_verdict(run_of_file(patch, trace), patch, phases, threshold)
        Store().save(run)
        share = f"its kernels take {run.details['share_percent']:.2f}% of GPU time ({run.details['window']})"
        if run.details["verdict"] == "skip":
            print_verdict(Result(run))
            raise DoesNotFit(f"{patch.name}: {share}, under the threshold of {threshold:g}%. Nothing was written.")
        for line in (f"{patch.name}: {share}", *run.notes[1:]):
            say(line)
        if parameter := profile_of(patch).parameter:
            settings[parameter] = ",".join(run.details["selected"])
    return settings
