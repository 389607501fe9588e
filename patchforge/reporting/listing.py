"""The table of `results list`."""

from collections.abc import Mapping, Sequence

from patchforge.reporting.phrases import Table, evidence, outcome_of, patches_of, without_empty_columns
from patchforge.results.labels import label_of
from patchforge.results.model import Run
from patchforge.results.payloads import Benchmark, Bisection
from patchforge.support.errors import listed

_HEADERS = (
    "id",
    "started (UTC)",
    "kind",
    "label",
    "patch",
    "model",
    "build",
    "backend",
    "outcome",
    "evidence",
    "stale",
)


def table_of_runs(runs: Sequence[Run], stale: Mapping[str, str]) -> Table:
    return without_empty_columns(Table(_HEADERS, [(*_cells(run), stale.get(run.id, "")) for run in runs]))


def _cells(run: Run) -> tuple[str, ...]:
    commits, backends, outcome = [run.subject.commit], [run.backend], outcome_of(run)
    match run.details:
        case Benchmark(declared=declared) if declared:
            commits, backends = [arm.commit for arm in declared.values()], [arm.backend for arm in declared.values()]
        case Bisection(culprit=culprit):
            commits, outcome = [culprit], f"found {culprit[:9]}" if culprit else outcome
    return (
        run.id,
        run.started[:16].replace("T", " "),
        run.kind,
        label_of(run),
        patches_of(run) if run.subject.patches or not label_of(run) else "",
        listed(run.models, 2),
        listed((_short(commit) for commit in commits if commit), 3),
        listed(filter(None, backends)),
        outcome,
        evidence(run) if run.kind != "import" else "",
    )


def _short(commit: str) -> str:
    """An imported table may name a build by its branch."""
    return commit[:9] if len(commit) >= 40 else commit
