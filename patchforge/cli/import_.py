from pathlib import Path

import click

from patchforge.cli import options
from patchforge.cli.serving import present
from patchforge.project import Project
from patchforge.workflows.importing import import_files


@click.command()
@click.argument(
    "files",
    nargs=-1,
    required=True,
    metavar="FILE...",
    type=options.EXISTING_FILE,
)
@options.with_project
def command(project: Project, files: tuple[Path, ...]) -> int:
    """Store llama-bench output, test-backend-ops logs or exported results.

    If one file cannot be read, none is stored. A test log that is not a pass is stored, and exits 1.
    """
    return present(import_files(files))
