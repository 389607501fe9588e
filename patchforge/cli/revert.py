import click

from patchforge.cli import options
from patchforge.cli.changes import carry_out
from patchforge.project import Project


@click.command()
@options.patch_names
@options.writing
@options.with_project
def command(project: Project, names: tuple[str, ...], dry_run: bool, force: bool) -> None:
    """Take patches (default: all) out again. Your own edits elsewhere in the same files stay."""
    with project.planning() as plan:
        plan.revert(plan.select(names), force=force, for_now=not names)
        carry_out(plan, dry_run=dry_run)
