from pathlib import Path

import click

from patchforge.cli import options
from patchforge.cli.changes import carry_out
from patchforge.project import Project
from patchforge.support.errors import DoesNotFit


@click.command()
@options.patch_names
@options.settings
@options.writing
@click.option(
    "--profile", type=options.EXISTING_FILE, help="Patch only the kernels that this trace shows, if they matter."
)
@click.option("--threshold", type=options.Amount(0, 100), metavar="PERCENT", help="For --profile.  [default: 5]")
@options.with_project
def command(
    project: Project,
    names: tuple[str, ...],
    settings: dict[str, str],
    dry_run: bool,
    force: bool,
    profile: Path | None,
    threshold: float | None,
) -> None:
    """Render patches (default: all that the checkout needs) and write them, together or not at all."""
    if profile:
        from patchforge.cli.serving import present
        from patchforge.workflows.profile import gate

        gating = gate(project, names, profile, threshold)
        if gating.verdict:
            present(gating.verdict)
            raise DoesNotFit(gating.refusal)
        settings = gating.settings | settings
    with project.planning() as plan:
        plan.apply(names, settings, force=force)
        carry_out(plan, dry_run=dry_run)
