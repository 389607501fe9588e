import re
import shlex
from pathlib import Path

import click

from patchforge.carrying.changes import read_changes
from patchforge.carrying.new_patch import write_patch
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.errors import BadInput
from patchforge.project import Project


@click.command()
@click.argument("name")
@click.option("--commit", metavar="REV", help="Take this commit's change instead of the uncommitted edits.")
@click.option(
    "--from", "patch_file", type=options.EXISTING_FILE, help="Take this .patch file, which must apply to HEAD."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of your patches.  [default: the first configured, else ./patches]",
)
@click.option("--summary", help="One line on what the patch does.")
@click.option("--requires", multiple=True, metavar="PATCH", help="A patch that this one builds on.")
@options.with_project
def command(
    project: Project,
    name: str,
    commit: str | None,
    patch_file: Path | None,
    out: Path | None,
    summary: str | None,
    requires: tuple[str, ...],
) -> None:
    """Turn uncommitted edits, a commit or a .patch file into a patch folder."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise BadInput(f"'{name}' cannot name a folder. Use letters, digits and hyphens.")
    if commit and patch_file:
        raise click.UsageError("give either --commit or --from.")
    checkout = project.checkout
    if name in project.catalog.patches:
        raise BadInput(
            f"there is a patch {name} already, in {project.catalog.patches[name].folder}. Choose another name."
        )
    for required in requires:
        project.catalog.named(required, checkout.target.name)
    home = (out or next(iter(project.folders), Path("patches"))).resolve()
    if home.is_relative_to(checkout.root) and not out and not project.folders:
        raise BadInput("./patches would lie inside the checkout. Name a folder outside it with --out.")
    changes = read_changes(checkout.root, commit, patch_file)
    manifest = write_patch(
        home / name, checkout, changes, summary or f"Changes {', '.join(c.path for c in changes[:3])}.", requires
    )
    is_known = home in (folder.resolve() for folder in project.folders)
    usage = shlex.join(
        ["patchforge", "status", name, "-C", str(checkout.root), *([] if is_known else ["--patches", str(home)])]
    )
    answer(
        {
            "name": name,
            "folder": home / name,
            "edits": len(manifest.edits),
            "files": [change.path for change in changes],
        },
        f"wrote {home / name}: {len(manifest.edits)} edits in {len(changes)} files\nNext: {usage}",
    )
