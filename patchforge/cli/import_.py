from pathlib import Path
from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.reporting.views import view_of
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.support.progress import say
from patchforge.workflows.importing import read_results


@click.command()
@click.argument(
    "files",
    nargs=-1,
    required=True,
    metavar="FILE...",
    type=options.EXISTING_FILE,
)
@options.with_project
def command(project: Project, files: tuple[Path, ...]) -> int:
    """Store llama-bench output, test-backend-ops logs or exported results.

    If one file cannot be read, none is stored. A test log that is not a pass is stored, and exits 1.
    """
    loaded = [read_results(path) for path in files]
    results = [result for found, _ in loaded for result in found]
    for result in results:
        try:
            view_of(result)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise BadInput(f"the result {result.run.id} is incomplete ({error!r}). Have it exported again.") from error
    added = Store().merge(results)
    say(f"stored {added} new of {len(results)} results")
    summaries: list[dict[str, Any]] = [
        {"file": path, "ids": [result.run.id for result in found], **summary}
        for path, (found, summary) in zip(files, loaded, strict=True)
    ]
    document = {**summaries[0]} if len(files) == 1 else {}
    document |= {
        "rows": [row for item in summaries for row in item["rows"]],
        "ids": [result.run.id for result in results],
    }
    document["files"] = [{key: value for key, value in item.items() if key != "rows"} for item in summaries]
    if logs := [item for item in summaries if "ok" in item]:
        document |= {key: sum(item[key] for item in logs) for key in ("passed", "failed", "unsupported")}
    answer(document, lambda: comparing.print_results(results))
    return 0 if all(item["ok"] for item in logs) else 1
