import re
import shlex
from pathlib import Path

import click

from patchforge.authoring.belonging import Wishes
from patchforge.authoring.folders import home_of_patches
from patchforge.authoring.new_patch import Origin, make_patches
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.reporting.plans import warn
from patchforge.support.errors import BadInput, listed


@click.command()
@click.argument("name")
@click.option("--commit", metavar="REV", help="Take this commit, or each of OLD..NEW, not the uncommitted edits.")
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, path_type=Path),
    help="Take this diff, mailbox or folder of patches, which must apply to HEAD.",
)
@click.option("--strip", type=click.IntRange(0), metavar="N", help="For --from: as in `patch -pN`.  [default: guessed]")
@click.option("--fuzz", is_flag=True, help="For --from: take hunks whose context has changed, and show where.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of your patches.  [default: the first configured, else ./patches]",
)
@click.option("--summary", help="One line on what the patch does.")
@click.option("--requires", multiple=True, metavar="PATCH", help="A patch that this one builds on.")
@options.added_files
@options.with_project
def command(
    project: Project,
    name: str,
    commit: str | None,
    source: Path | None,
    strip: int | None,
    fuzz: bool,
    out: Path | None,
    summary: str | None,
    requires: tuple[str, ...],
    added: tuple[Path, ...],
) -> None:
    """Turn uncommitted edits, commits or patch files into patch folders.

    Several commits or patches become a stack: NAME-1, NAME-2 and so on, with NAME on top.
    """
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise BadInput(f"'{name}' cannot name a folder. Use letters, digits and hyphens.")
    if commit and source:
        raise click.UsageError("give either --commit or --from.")
    if not source and (fuzz or strip is not None):
        raise click.UsageError("--strip and --fuzz go with --from.")
    if added and (commit or source):
        raise click.UsageError("--add is for uncommitted edits. Leave it out with --commit and --from.")
    root = project.checkout.root
    home = out.resolve() if out else home_of_patches(project.folders, root)
    is_known = home in (folder.resolve() for folder in project.folders)
    if not is_known and home.is_dir():  # Its patches may be applied, or required.
        project.folders = (*project.folders, home)
    with project.planning() as plan:
        for required in requires:
            plan.catalog.named(required, plan.checkout.target.name)
        origin = Origin(commit, source, strip, fuzz)
        made = make_patches(plan, name, origin, Wishes([home, *project.folders], added), summary, requires)
    warn(plan)
    usage = shlex.join(["patchforge", "status", name, "-C", str(root), *([] if is_known else ["--patches", str(home)])])
    lines = [f"wrote {item.folder}: {item.edits} edits in {listed(item.files, 20)}" for item in made]
    answer(
        {
            "name": name,
            "folder": home / name,
            "edits": sum(item.edits for item in made),
            "files": sorted({path for item in made for path in item.files}),
            "patches": made,
        },
        "\n".join([*lines, f"Next: {usage}"]),
    )
