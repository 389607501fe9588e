"""The commands that make patches and carry them over upstream's changes."""

import re
import shlex
import textwrap
from pathlib import Path

import click

from patchforge.authoring import rebase
from patchforge.authoring.belonging import Wishes
from patchforge.authoring.drift import follow
from patchforge.authoring.export import changesets
from patchforge.authoring.folders import home_of_patches
from patchforge.authoring.new_patch import ChangeSource, make_patches
from patchforge.authoring.rebase_abort import abort
from patchforge.authoring.rebase_state import Outcome
from patchforge.authoring.refresh import refresh
from patchforge.authoring.series import write_series
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.patching.catalog import check_settings
from patchforge.patching.project import Project
from patchforge.reporting.patches import warn
from patchforge.support.errors import BadInput, DoesNotFit, listed


@click.command("new")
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
def new_command(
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
        origin = ChangeSource(commit, source, strip, fuzz)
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


@click.command("refresh")
@options.patch_name
@options.added_files
@options.with_project
def refresh_command(project: Project, name: str, added: tuple[Path, ...]) -> None:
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


@click.command("rebase")
@options.patch_names
@click.option("--base", metavar="REF_OR_DIR", help="A commit or a checkout that the patches fit.  [default: their own]")
@click.option("--continue", "resumes", is_flag=True, help="Go on once the conflict is resolved in the files.")
@click.option("--abort", "aborts", is_flag=True, help="Put the files back as they were before the rebase.")
@click.option("--force", is_flag=True, help="With --continue: take files that git has restored as the resolution.")
@options.added_files
@options.with_project
def rebase_command(
    project: Project,
    names: tuple[str, ...],
    base: str | None,
    resumes: bool,
    aborts: bool,
    force: bool,
    added: tuple[Path, ...],
) -> int:
    """Refit patches (default: your own, and shipped ones in use) to the checkout, and leave them applied.

    Exits 3 at a conflict, with git's markers in the files.
    """
    if (resumes and aborts) or ((resumes or aborts) and names):
        raise click.UsageError("--continue and --abort each stand alone, with no patch named.")
    if (force or added) and not resumes:
        raise click.UsageError("--force and --add go with --continue.")
    with project.planning() as plan:
        if aborts:
            report = rebase.Report([], backup=abort(plan))
        elif resumes:
            report = rebase.resume(plan, base, Wishes(project.folders, added), force=force)
        else:
            report = rebase.start(plan, names, base, project.folders)
    warn(plan)
    lines = [*map(_describe_outcome, report.outcomes), *(f"{name}: waiting" for name in report.waiting)]
    if report.has_stopped:
        lines.append("Resolve it in the files, then use `patchforge rebase --continue`. `--abort` goes back.")
    if aborts:
        lines.append("The rebase is aborted.")
    if report.backup:
        lines.append(f"The overwritten files are kept in {report.backup}")
    keys = ("name", "outcome", "detail", "merged_parts", "conflicts")
    patches = [{key: getattr(item, key) for key in keys} for item in report.outcomes]
    answer({"patches": patches, "waiting": report.waiting, "backup": report.backup}, "\n".join(lines))
    return DoesNotFit.exit_code if report.has_stopped else 0


def _describe_outcome(item: Outcome) -> str:
    if item.outcome == "conflict":
        lines = [f"{item.name}: conflict" + f" at {listed(item.conflicts, 20)}" * bool(item.conflicts)]
        lines += [textwrap.indent(item.detail, "    ")] if item.detail else []
    else:
        lines = [f"{item.name}: {item.outcome}" + f" ({item.detail})" * bool(item.detail)]
    if item.merged_parts:
        lines.append(f"    upstream has merged it in part, at {listed(item.merged_parts)}")
    return "\n".join(lines)


@click.command("drift")
@options.patch_names
@click.argument("revisions", metavar="RANGE")
@options.settings
@options.with_project
def drift_command(project: Project, names: tuple[str, ...], revisions: str, settings: dict[str, str]) -> int:
    """Show over which commits of RANGE (OLD..NEW) patches (default: all) fit, and where and why they stopped.

    Exits 3 if `apply` would on the newest one.
    """
    patches = project.catalog.select(names, project.checkout.target.name)
    patches = [patch for patch in patches if names or not patch.manifest.on_request]
    if not names and revisions in project.catalog.patches:
        raise click.UsageError("give a range after the patch, such as HEAD..origin/master.")
    check_settings(settings, patches)
    stretches, visited = follow(project, names, settings, revisions)
    lines = []
    for item in stretches:
        count = f"{item.commits} commit{'s' * (item.commits != 1)}"
        lines.append(f"{item.first[:9]}..{item.last[:9]}  {item.state:<10}  {count}")
        if not item.fits:
            reason = item.reason if (item.patch,) == names else f"{item.patch}: {item.reason}"
            lines += [f"    from {item.first[:9]} {item.subject}", textwrap.indent(reason, "    ")]
    last = stretches[-1]
    answer(
        {
            "patch": names[-1] if names else last.patch,
            "patches": [patch.name for patch in patches],
            "fits": last.fits,
            "stopped": None if last.fits else last,
            "stretches": stretches,
            "visited": visited,
        },
        "\n".join(lines),
    )
    return 0 if last.fits else DoesNotFit.exit_code


@click.command("export")
@options.patch_names
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The series' folder.")
@options.settings
@options.with_project
def export_command(project: Project, names: tuple[str, ...], out: Path, settings: dict[str, str]) -> None:
    """Write patches (default: your own, and shipped ones in use) as a series for git am, patch -p1 and quilt."""
    with project.planning() as plan:
        series = changesets(plan, names, settings)
    files = write_series(out, series)
    warn(plan)
    answer(
        {
            "folder": out.resolve(),
            "base": plan.history.head,
            "patches": list(series),
            "files": [it.name for it in files],
        },
        "\n".join(f"wrote {path}" for path in (*files, out / "series")),
    )
