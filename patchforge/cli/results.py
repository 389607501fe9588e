"""The commands that store results, and show them to others."""

import sys
from pathlib import Path

import click

from patchforge.cli import measuring_options, options
from patchforge.cli.output import answer, wants_json
from patchforge.cli.serving import present
from patchforge.commands.bench import stale_arms
from patchforge.commands.importing import import_files
from patchforge.measure.preparing import current_subjects
from patchforge.patching.project import Project
from patchforge.pr.folder import PullRequestRequest, prepare_pull_request
from patchforge.reporting.answers import Answer
from patchforge.reporting.exports import EXPORTS, compared_arms
from patchforge.reporting.html import write_report
from patchforge.reporting.listing import table_of_runs
from patchforge.reporting.rankings import Rankings, crash_table, overview_table, ranking_table, stale_table
from patchforge.reporting.terminal import print_table
from patchforge.results.labels import label_of
from patchforge.results.model import Run
from patchforge.results.pairing import as_arms
from patchforge.results.payloads import Kind
from patchforge.results.points import is_ranked
from patchforge.results.publishing import without_private_parts
from patchforge.results.selection import Filter, staleness
from patchforge.results.store import Store
from patchforge.results.stored import run_to_json
from patchforge.support.errors import BadInput
from patchforge.support.files import encode, write_output
from patchforge.support.progress import say

filter_options = measuring_options.gathered(
    "wanted",
    Filter,
    click.option("--kind", type=click.Choice(Kind.__args__)),  # type: ignore[attr-defined]
    click.option("--patch", metavar="NAME"),
    click.option("--device", metavar="TEXT", help="Part of a device's name or architecture."),
    click.option("--model", metavar="TEXT", help="Part of a model's name."),
    click.option("--label", metavar="TEXT", help="Part of an import's label or an arm's name."),
    click.option("--commit", metavar="SHA"),
    click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the latest N."),
)


@click.group("results", invoke_without_command=True)
@filter_options
@options.with_project
def results_command(project: Project, wanted: Filter) -> None:
    """List, show, rank, compare, export and remove recorded results. Alone, it lists them."""
    context = click.get_current_context()
    context.meta["filter"] = wanted
    if context.invoked_subcommand is None:
        _list(project, wanted)


def stale_among(project: Project, runs: list[Run]) -> dict[str, str]:
    """Why each is stale, when -C names a checkout to compare with."""
    subjects = current_subjects(project, runs) if project.is_named else {}
    return {run.id: why for run in runs if run.id in subjects and (why := staleness(run, subjects[run.id]))}


def _list(project: Project, wanted: Filter) -> None:
    runs = wanted.select(Store().runs())
    stale = stale_among(project, runs)
    answer(
        {"results": [run_to_json(run) | {"label": label_of(run)} for run in runs], "stale": stale},
        (lambda: print_table(table_of_runs(runs, stale))) if runs else "No results.",
    )


@results_command.command("list")
@filter_options
@options.with_project
def list_results(project: Project, wanted: Filter) -> None:
    """List results, oldest first. With -C, those that are not about that checkout's code are marked stale."""
    _list(project, _either(wanted))


def _either(wanted: Filter) -> Filter:
    """Filters may stand before or after the subcommand."""
    outer: Filter = click.get_current_context().meta["filter"]
    return Filter(**{name: value or vars(outer)[name] for name, value in vars(wanted).items()})


@results_command.command()
@click.argument("result", default="last", metavar="[ID]")
@options.with_project
def show(project: Project, result: str) -> None:
    """Show one result, by the start of its id (default: the last)."""
    present(Answer.of([Store().get(result)]))


@results_command.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@filter_options
@options.with_project
def rank(project: Project, ids: tuple[str, ...], wanted: Filter) -> None:
    """Rank imports and the arms of `bench --arm` (default: all that match) for each model and test, best first."""
    store, wanted = Store(), _either(wanted)
    runs = store.runs() if not ids else [result.run for result in store.get_all(ids)]
    runs = wanted.select(filter(is_ranked, runs))
    rankings = Rankings.of(store.get_all([run.id for run in runs]), wanted, stale_arms(project, runs), by_id=bool(ids))

    def show() -> None:
        tables = [ranking_table(rankings.rows)] if rankings.rows else []
        tables += [crash_table(rankings.unplaced)] if rankings.unplaced else []
        tables += [stale_table(rankings.stale)] if rankings.stale else []
        tables += [overview_table(rankings)] if rankings.rows[1:] else []
        for table in tables:
            print_table(table)
            print()
        if not tables:
            print("No benchmark to rank. Bring logs in with `import`, or record one with `bench --arm`.")

    stale = [{"id": run, "label": arm, "reason": why} for (run, arm), why in rankings.stale.items()]
    answer({"rows": rankings.rows, "crashed": rankings.crashes, "stale": stale}, show)


@results_command.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@options.with_project
def remove(project: Project, ids: tuple[str, ...]) -> None:
    """Remove results for good. If one id names no result, none is removed."""
    runs = Store().remove(ids)
    lines = (f"removed {run.kind} {run.id} {label_of(run)}".strip() for run in runs)
    answer({"removed": [run.id for run in runs]}, "\n".join(lines))


@results_command.command()
@click.argument("baseline")
@click.argument("patched")
@options.with_project
def compare(project: Project, baseline: str, patched: str) -> int:
    """Compare two imports as arms. Several ids joined by commas make one arm, and each process is a round."""
    store = Store()
    old, new = (store.get_all(arm.split(",")) for arm in (baseline, patched))
    return present(Answer.of([as_arms(old, new, project.config.bench.margin_percent)]))


@results_command.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--format", "form", type=click.Choice(list(EXPORTS)), default="json", show_default=True)
@click.option("-o", "--out", type=click.Path(dir_okay=False, path_type=Path), help="[default: stdout]")
@click.option("--private", is_flag=True, help="Keep host names and the folders of paths.")
@filter_options
@options.with_project
def export(project: Project, ids: tuple[str, ...], form: str, out: Path | None, private: bool, wanted: Filter) -> None:
    """Export results (default: all that match). The JSON holds whole records, which `import` reads."""
    store = Store()
    results = store.get_all(ids or [run.id for run in _either(wanted).select(store.runs())])
    if not results:
        raise BadInput("there is no such result to export. `patchforge results` lists them.")
    if out:
        store.keep_off(out)
    text = EXPORTS[form](results if private else list(map(without_private_parts, results)))
    if form == "llama-bench":
        old, new = compared_arms(results)
        say(f"read it with: scripts/compare-llama-bench.py -t llama-bench -i {out or 'FILE.jsonl'} -b {old} -c {new}")
    if out:
        write_output(out, text.encode(errors="replace"))
        answer({"format": form, "path": out, "results": len(results)}, f"wrote {len(results)} results to {out}")
    elif wants_json() and form != "json":
        answer({"format": form, "text": text}, "")
    else:
        sys.stdout.buffer.write(encode(text))


@click.command("import")
@click.argument(
    "files",
    nargs=-1,
    required=True,
    metavar="FILE...",
    type=options.EXISTING_FILE,
)
@click.option("--label", metavar="TEXT", help="What lists and rankings call them.  [default: each file's name]")
@click.option("--keep-going", is_flag=True, help="Store what can be read, and crashes as failed; list the rest.")
@options.with_project
def import_command(project: Project, files: tuple[Path, ...], label: str | None, keep_going: bool) -> int:
    """Store the logs of llama.cpp's and MLX's benchmarks and tests, or exported results.

    If one file cannot be read, none is stored, unless --keep-going is given. It exits 1 if it stores a run that
    gave no figure or a test log that is not a pass, or leaves a file out.
    """
    return present(import_files(files, label, keep_going=keep_going))


@click.command("report")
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
def report_command(
    project: Project, ids: tuple[str, ...], out: Path, plots: Path | None, form: str, wanted: Filter
) -> None:
    """Write results (default: all that match) as one self-contained HTML page. With -C, stale ones are marked."""
    store = Store()
    results = store.get_all(ids or [run.id for run in wanted.select(store.runs())])
    if not results:
        raise BadInput("there is no such result to report. Record one with `bench`, or bring one in with `import`.")
    runs = [result.run for result in results]
    stale, arms = stale_among(project, runs), stale_arms(project, runs)
    files = write_report(results, stale, out, plots, form, wanted, arms, by_id=bool(ids))
    answer({"files": files, "results": len(results)}, "\n".join(f"wrote {path}" for path in files))


@click.command("pr")
@options.patch_name
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), metavar="FOLDER")
@click.option("--branch", metavar="NAME", help="Also commit the diff to this new local branch.")
@click.option("-m", "--message", help="Your own commit message, for --branch.")
@options.settings
@options.with_project
def pr_command(
    project: Project, name: str, out: Path, branch: str | None, message: str | None, settings: dict[str, str]
) -> int:
    """Turn recorded evidence into a diff, the filled PR template and a readiness list. It never pushes.

    Exits 1 while an item of the list is open.
    """
    if bool(branch) != bool(message and message.strip()):
        raise click.UsageError("--branch and --message go together: the upstreams want the author's own words.")
    return present(prepare_pull_request(project, PullRequestRequest(name, settings, str(out), branch, message)))
