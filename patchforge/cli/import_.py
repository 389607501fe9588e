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
@click.option("--label", metavar="TEXT", help="What lists and rankings call them.  [default: each file's name]")
@click.option("--keep-going", is_flag=True, help="Store what can be read, and crashes as failed; list the rest.")
@options.with_project
def command(project: Project, files: tuple[Path, ...], label: str | None, keep_going: bool) -> int:
    """Store llama-bench or MLX benchmark output, test-backend-ops logs or exported results.

    If one file cannot be read, none is stored, unless --keep-going is given. It exits 1 if it stores a run that
    gave no figure or a test log that is not a pass, or leaves a file out.
    """
    return present(import_files(files, label, keep_going=keep_going))
