from pathlib import Path

import click

from patchforge.authoring.export import changesets
from patchforge.authoring.series import write_series
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.reporting.plans import warn


@click.command()
@options.patch_names
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The series' folder.")
@options.settings
@options.with_project
def command(project: Project, names: tuple[str, ...], out: Path, settings: dict[str, str]) -> None:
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
