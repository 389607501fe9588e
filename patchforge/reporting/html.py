"""One self-contained page of results, and their charts as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from patchforge.reporting import phrases, views
from patchforge.reporting.plots import INK, Plot, across_commits, plots_of
from patchforge.results.model import Result
from patchforge.support.files import write_atomically


def _inline(plot: Plot) -> Markup:
    svg = plot.render("svg").decode()
    return Markup(svg[svg.index("<svg") :].replace(INK, "currentColor"))


def write_report(
    results: Sequence[Result], stale: Mapping[str, str], page: Path, plot_folder: Path | None, form: str = "svg"
) -> list[Path]:
    """Returns the files written."""
    plots = {result.run.id: plots_of(result) for result in results}
    history = list(across_commits(results))
    by_device = phrases.by_device(results)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    diffs = {result.run.subject.diff_hash: result.run for result in results if result.run.subject.diff}
    text = environment.get_template("report.html").render(
        by_device=by_device,
        plots=plots,
        history=history,
        stale=stale,
        diffs=diffs,
        view_of=views.view_of,
        phrases=phrases,
        inline=_inline,
    )
    files = {page: text.encode(errors="replace")}
    if plot_folder:
        every = [*history, *(plot for own in plots.values() for plot in own)]
        files |= {plot_folder / f"{plot.name}.{form}": plot.render(form) for plot in every}
    for path, data in files.items():
        write_atomically(path, data)
    return list(files)
