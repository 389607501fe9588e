"""One self-contained page of results, and their charts as files."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path

import jinja2
from markupsafe import Markup

from patchforge.reporting import phrases, rankings, views
from patchforge.reporting.plots import INK, Plot, across_commits, plots_of, ranking_plot, sweep_plot
from patchforge.results.counting import ArmOfRun
from patchforge.results.model import Result
from patchforge.results.points import grouped
from patchforge.results.publishing import as_plain_text, without_private_parts
from patchforge.results.selection import Filter
from patchforge.results.store import Store
from patchforge.results.sweeps import sweeps_of
from patchforge.support.files import write_output

# For one model. A grid of settings and sizes holds dozens, and each takes a tenth of a second to draw.
_MOST_SWEEPS = 6


def _inline(plot: Plot) -> Markup:
    svg = plot.render("svg").decode()
    return Markup(svg[svg.index("<svg") :].replace(INK, "currentColor"))


def write_report(
    results: Sequence[Result],
    stale: Mapping[str, str],
    page: Path,
    plot_folder: Path | None,
    form: str = "svg",
    wanted: Filter | None = None,
    stale_arms: Mapping[ArmOfRun, str] | None = None,
    *,
    by_id: bool = False,
) -> list[Path]:
    """Returns the files written. A report is made to be passed on, so it holds no private path."""
    results = [as_plain_text(without_private_parts(result)) for result in results]
    plots = {result.run.id: plots_of(result) for result in results}
    history = list(across_commits(results))
    ranked = rankings.Rankings.of(results, wanted, stale_arms, by_id=by_id)
    imports = [result for result in results if result.run.kind == "import"]
    imported = {result.run.id for result in imports}

    def is_drawn_nowhere_else(ids: Set[str]) -> bool:
        """A benchmark's own section draws what is its alone."""
        return len(ids) > 1 or ids <= imported

    sweeps = [sweep for sweep in sweeps_of(ranked.points) if is_drawn_nowhere_else(sweep.run_ids)]
    swept = grouped(sorted(sweeps, key=lambda it: -sum(map(len, it.curves.values()))), lambda sweep: sweep.model)
    curves = {model: list(map(sweep_plot, own[:_MOST_SWEEPS])) for model, own in swept.items()}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    diffs = {result.run.subject.diff_hash: result.run for result in results if result.run.subject.diff}
    text = environment.get_template("report.html").render(
        by_device=phrases.by_device(result for result in results if result.run.id not in imported),
        imports=imports,
        ranked=ranked,
        rankings=rankings,
        curves=curves,
        swept=swept,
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
        every = [*history, *(plot for own in (*plots.values(), *curves.values()) for plot in own)]
        headlines = (row for model in ranked.models for row in model.headlines if row.ranking[1:])
        every += (ranking_plot(row) for row in headlines if is_drawn_nowhere_else(row.run_ids))
        files |= {plot_folder / f"{plot.name}.{form}": plot.render(form) for plot in every}
    store = Store()
    for path in files:
        store.keep_off(path)
    for path, data in files.items():
        write_output(path, data)
    return list(files)
