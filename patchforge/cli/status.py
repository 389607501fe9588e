import click

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.patching.catalog import check_settings
from patchforge.patching.records import REBASE_FILE_NAME
from patchforge.project import Project


@click.command()
@options.patch_names
@options.settings
@options.with_project
def command(project: Project, names: tuple[str, ...], settings: dict[str, str]) -> None:
    """Show the state of each patch. With --set, a patch applied with other parameters is outdated."""
    with project.planning() as plan:
        patches = plan.select(names)
        check_settings(settings, patches)
        statuses = [plan.status(patch, plan.values(patch, settings) if settings else None) for patch in patches]
    rows = [
        {
            "name": status.name,
            "state": status.state.value,
            "reason": status.reason,
            "parameters": dict(status.found.values) if status.found else None,
        }
        for status in statuses
    ]
    checkout = project.checkout
    width = max((len(status.name) for status in statuses), default=0)
    lines = [
        f"  {status.name:<{width}}  {status.state:<10}  {status.reason}".replace("\n", "\n" + " " * (width + 16))
        for status in statuses
    ]
    if is_rebasing := (checkout.state_dir / REBASE_FILE_NAME).exists():
        lines.append("A rebase is under way. End it with `patchforge rebase --continue` or `--abort`.")
    answer(
        {
            "target": checkout.target.name,
            "layout": checkout.layout.name,
            "root": checkout.root,
            "patches": rows,
            "rebasing": is_rebasing,
        },
        "\n".join([f"{checkout.target.name} at {checkout.root}", *lines]),
    )
