from pathlib import Path

import click

from patchforge.cli import options
from patchforge.cli.serving import present
from patchforge.project import Project
from patchforge.workflows.pr import PullRequestRequest, prepare_pull_request


@click.command()
@options.patch_name
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), metavar="FOLDER")
@click.option("--branch", metavar="NAME", help="Also commit the diff to this new local branch.")
@click.option("-m", "--message", help="Your own commit message, for --branch.")
@options.settings
@options.with_project
def command(
    project: Project, name: str, out: Path, branch: str | None, message: str | None, settings: dict[str, str]
) -> int:
    """Turn recorded evidence into a diff, the filled PR template and a readiness list. It never pushes.

    Exits 1 while an item of the list is open.
    """
    if bool(branch) != bool(message and message.strip()):
        raise click.UsageError("--branch and --message go together: the upstreams want the author's own words.")
    return present(prepare_pull_request(project, PullRequestRequest(name, settings, str(out), branch, message)))
