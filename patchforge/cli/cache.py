import click
from rich.filesize import decimal

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.reporting.phrases import Table
from patchforge.reporting.terminal import print_table
from patchforge.support import cache, paths
from patchforge.workflows import pruning

_PARTS = {part.name: part for part in cache.PARTS}


@click.group(invoke_without_command=True)
@options.with_project
def command(project: Project) -> None:
    """Show what the cache holds. Each part is trimmed to its bound when a command that used it ends."""
    if click.get_current_context().invoked_subcommand:
        return
    held = [(part, len(part.entries()), cache.size_of(part.path)) for part in cache.PARTS]
    parts = [{**vars(part), "entries": entries, "bytes": size} for part, entries, size in held]
    rows = [(part.name, str(entries), decimal(size), _bound_of(part), part.holds) for part, entries, size in held]
    total = sum(size for _, _, size in held)
    caption = f"{decimal(total)} in {paths.cache_dir()}. `patchforge cache prune` empties it."
    table = Table(("part", "entries", "size", "bound", "holds"), rows, caption)
    answer({"folder": paths.cache_dir(), "bytes": total, "parts": parts}, lambda: print_table(table))


def _bound_of(part: cache.Part) -> str:
    return f"{part.max_bytes // cache.GIB} GiB" if part.max_bytes else f"{part.max_entries} entries"


@command.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)), metavar="[PART]...")
@click.option("--keep-days", type=options.Amount(0, 36500), default=0, metavar="N", help="Keep what was used since.")
@options.with_project
def prune(project: Project, parts: tuple[str, ...], keep_days: float) -> None:
    """Empty the cache, or these parts of it. Results stay, and so does all that a running command uses."""
    outcomes = pruning.prune([_PARTS[name] for name in parts or _PARTS], keep_days)
    freed = sum(outcome.freed_bytes for outcome in outcomes)
    lines = [
        *(f"left {outcome.name}, which a running command uses" for outcome in outcomes if outcome.in_use),
        *(f"left {path}, which holds work of your own" for outcome in outcomes for path in outcome.kept),
        f"freed {decimal(freed)}",
    ]
    answer({"freed_bytes": freed, "parts": outcomes}, "\n".join(lines))
