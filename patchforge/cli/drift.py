import textwrap

import click

from patchforge.authoring.drift import follow
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.patching.catalog import check_settings
from patchforge.project import Project
from patchforge.support.errors import DoesNotFit


@click.command()
@options.patch_names
@click.argument("revisions", metavar="RANGE")
@options.settings
@options.with_project
def command(project: Project, names: tuple[str, ...], revisions: str, settings: dict[str, str]) -> int:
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
