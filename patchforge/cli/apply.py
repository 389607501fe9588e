import click

from patchforge.cli import options
from patchforge.cli.changes import carry_out
from patchforge.project import Project


@click.command()
@options.patch_names
@options.settings
@options.writing
@options.with_project
def command(
    project: Project, names: tuple[str, ...], settings: dict[str, str], dry_run: bool, force: bool
) -> None:
    """Render patches (default: all that the checkout needs) and write them, together or not at all."""
    with project.planning() as plan:
        plan.apply(names, settings, force=force)
        carry_out(plan, dry_run=dry_run)
