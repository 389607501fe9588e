from pathlib import Path

import click

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.experiment.logits import DECIDED_GAP, compare_traces
from patchforge.project import Project

_LISTED = 20


@click.command()
@click.argument("reference", type=options.EXISTING_FILE)
@click.argument("candidate", type=options.EXISTING_FILE)
@click.option(
    "--gap",
    type=click.FloatRange(min=0),
    default=DECIDED_GAP,
    show_default=True,
    help="The lead that decides a position.",
)
@options.with_project
def command(project: Project, reference: Path, candidate: Path, gap: float) -> int:
    """Count the positions where the reference was decided and the candidate picks another token.

    Any such mismatch exits 1.
    """
    found = compare_traces(reference, candidate, gap)
    lines = [
        f"{found.positions} positions, {found.decided_positions} decided; "
        f"{found.mismatches} mismatches, {found.decided_mismatches} of them decided",
        *(
            f"  chunk {chunk}, position {at}: {old} became {new}"
            for chunk, at, old, new in found.decided_mismatches_at[:_LISTED]
        ),
    ]
    answer(found, "\n".join(lines))
    return 1 if found.decided_mismatches else 0
