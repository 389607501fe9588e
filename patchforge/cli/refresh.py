from pathlib import Path

import click

from patchforge.authoring.belonging import Wishes
from patchforge.authoring.refresh import refresh
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.reporting.plans import warn


@click.command()
@options.patch_name
@options.added_files
@options.with_project
def command(project: Project, name: str, added: tuple[Path, ...]) -> None:
    """Fold the edits of an applied patch's files into it, anywhere in its stack. Other changed files are listed."""
    with project.planning() as plan:
        result = refresh(plan, plan.catalog.named(name, plan.checkout.target.name), Wishes(project.folders, added))
    warn(plan)
    lines = [f"{name}: unchanged (there is no edit to take)"]
    if result.changed:
        lines = [f"{name}: refreshed in {result.folder}, and now changes", *(f"  {path}" for path in result.files)]
    lines += [f"{other}: refitted" for other in result.refitted]
    lines += [f"The overwritten files are kept in {result.backup}"] if result.backup else []
    answer(result, "\n".join(lines))
