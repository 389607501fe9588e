import click

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.patching.catalog import check_settings
from patchforge.patching.records import REBASE_FILE_NAME
from patchforge.patching.state import State, Status
from patchforge.project import Project


@click.command()
@options.patch_names
@options.settings
@options.with_project
def command(project: Project, names: tuple[str, ...], settings: dict[str, str]) -> None:
    """Show the state of each patch. With --set, a patch applied with other parameters is outdated."""
    with project.planning() as plan:
        foreign = plan.catalog.foreign_to(plan.checkout.target.name)
        others = [name for name in names if name not in foreign]
        patches = plan.select(others) if others or not names else []
        check_settings(settings, [*patches, *(plan.catalog.named(name) for name in names)])
        statuses = [plan.status(patch, plan.values(patch, settings) if settings else None) for patch in patches]
    statuses += [Status(name, State.FOREIGN, why) for name, why in foreign.items() if name in names or not names]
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
