import textwrap
from pathlib import Path

import click

from patchforge.authoring import rebase
from patchforge.authoring.belonging import Wishes
from patchforge.authoring.rebase_abort import abort
from patchforge.authoring.rebase_state import Outcome
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.reporting.plans import warn
from patchforge.support.errors import DoesNotFit, listed


@click.command()
@options.patch_names
@click.option("--base", metavar="REF_OR_DIR", help="A commit or a checkout that the patches fit.  [default: their own]")
@click.option("--continue", "resumes", is_flag=True, help="Go on once the conflict is resolved in the files.")
@click.option("--abort", "aborts", is_flag=True, help="Put the files back as they were before the rebase.")
@click.option("--force", is_flag=True, help="With --continue: take files that git has restored as the resolution.")
@options.added_files
@options.with_project
def command(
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
    lines = [*map(_describe, report.outcomes), *(f"{name}: waiting" for name in report.waiting)]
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


def _describe(item: Outcome) -> str:
    if item.outcome == "conflict":
        lines = [f"{item.name}: conflict" + f" at {listed(item.conflicts, 20)}" * bool(item.conflicts)]
        lines += [textwrap.indent(item.detail, "    ")] if item.detail else []
    else:
        lines = [f"{item.name}: {item.outcome}" + f" ({item.detail})" * bool(item.detail)]
    if item.merged_parts:
        lines.append(f"    upstream has merged it in part, at {listed(item.merged_parts)}")
    return "\n".join(lines)
