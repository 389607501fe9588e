from pathlib import Path

import click

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.cli.results import filter_options, stale_among
from patchforge.project import Project
from patchforge.reporting.html import write_report
from patchforge.results.selection import Filter
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.workflows.declared_arms import stale_arms


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("-o", "--out", type=click.Path(dir_okay=False, path_type=Path), default="report.html", show_default=True)
@click.option(
    "--plots", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Also write each chart there."
)
@click.option(
    "--format", "form", type=click.Choice(["svg", "png"]), default="svg", show_default=True, help="For --plots."
)
@filter_options
@options.with_project
def command(project: Project, ids: tuple[str, ...], out: Path, plots: Path | None, form: str, wanted: Filter) -> None:
    """Write results (default: all that match) as one self-contained HTML page. With -C, stale ones are marked."""
    store = Store()
    results = store.get_all(ids or [run.id for run in wanted.select(store.runs())])
    if not results:
        raise BadInput("there is no such result to report. Record one with `bench`, or bring one in with `import`.")
    runs = [result.run for result in results]
    stale, arms = stale_among(project, runs), stale_arms(project, runs)
    files = write_report(results, stale, out, plots, form, wanted, arms, by_id=bool(ids))
    answer({"files": files, "results": len(results)}, "\n".join(f"wrote {path}" for path in files))
