import click

from patchforge.carrying.drift import follow
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.errors import DoesNotFit
from patchforge.patching.catalog import check_settings
from patchforge.project import Project


@click.command()
@options.patch_name
@click.argument("revisions", metavar="RANGE")
@options.settings
@options.with_project
def command(project: Project, name: str, revisions: str, settings: dict[str, str]) -> int:
    """Show over which commits of RANGE (OLD..NEW) a patch fits, and where and why it stopped.

    Exits 3 unless it fits the newest one.
    """
    patch = project.catalog.named(name, project.checkout.target.name)
    check_settings(settings, [patch])
    wanted = {**project.config.parameters.get(name, {}), **settings}
    stretches, visited = follow(project, patch, patch.values(wanted) if wanted else None, revisions)
    lines = []
    for item in stretches:
        lines.append(
            f"{item.first[:9]}..{item.last[:9]}  {item.state:<10}  {item.commits} commit{'s' * (item.commits != 1)}"
        )
        if not item.state.fits:
            lines += [f"    from {item.first[:9]} {item.subject}", f"    {item.reason}"]
    fits = stretches[-1].state.fits
    stop = None if fits else stretches[-1]
    answer({"patch": name, "fits": fits, "stopped": stop, "stretches": stretches, "visited": visited}, "\n".join(lines))
    return 0 if fits else DoesNotFit.exit_code
