from pathlib import Path

import click

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.workspace import obtain
from patchforge.workspace.git import Git


@click.command()
@click.argument("target")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--ref", help="The branch, tag or commit to check out.")
@click.option("--snapshot", metavar="VERSION", help="A version of the upstream's package, `newest` or `pinned`.")
@click.option("--repository", metavar="URL", help="Clone this fork or mirror instead.")
@options.with_project
def command(
    project: Project, target: str, folder: Path, ref: str | None, snapshot: str | None, repository: str | None
) -> None:
    """Get an upstream into a new folder: a git clone, or a snapshot from a package on PyPI."""
    if snapshot and (ref or repository):
        raise click.UsageError("--snapshot cannot go with --ref or --repository.")
    upstream = project.target(target)
    if snapshot:
        snapshot = obtain.snapshot(upstream, folder, snapshot)
    else:
        obtain.clone(upstream, folder, ref, repository)
    commit = (Git(folder).ask("rev-parse", "HEAD") or "").strip()
    document = {"target": target, "root": folder.resolve(), "commit": commit, "snapshot": snapshot}
    answer(document, f"{target} {commit[:9]} is in {folder}")
