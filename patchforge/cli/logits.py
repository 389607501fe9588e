from pathlib import Path

import click

from patchforge.cli import options
from patchforge.cli.serving import present
from patchforge.experiment.logits import DECIDED_GAP
from patchforge.project import Project
from patchforge.workflows.logits import compare_logits


@click.command()
@click.argument("reference", type=options.EXISTING_FILE)
@click.argument("candidate", type=options.EXISTING_FILE)
@click.option(
    "--gap",
    type=options.Amount(min=0),
    default=DECIDED_GAP,
    show_default=True,
    help="The lead that decides a position.",
)
@options.with_project
def command(project: Project, reference: Path, candidate: Path, gap: float) -> int:
    """Count the positions where the reference was decided and the candidate picks another token.

    Any such mismatch exits 1, as do a NaN in the candidate and a reference with no decided position.
    """
    return present(compare_logits(reference, candidate, gap))
