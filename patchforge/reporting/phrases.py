"""The words and small tables with which every output describes results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from patchforge.results.labels import label_of
from patchforge.results.model import Result, Run
from patchforge.results.payloads import Benchmark, Execution
from patchforge.results.statistics import MIN_ROUNDS, Comparison, Spread

_LISTED_ROWS = 20
_EXECUTIONS = {
    Execution.SEEN: "; patched path seen to execute",
    Execution.NOT_RUN: "; patched code did NOT run",
    Execution.UNKNOWN: "; patched code not known to have run",
    Execution.NO_PATCH: "",
}


@dataclass(frozen=True)
class Table:
    """Rows of text, which each output draws in its own way."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class View:
    """All that is said of one result."""

    title: str
    facts: list[tuple[str, str]]
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def without_empty_columns(table: Table) -> Table:
    kept = [at for at in range(len(table.headers)) if any(row[at] for row in table.rows)]
    return Table([table.headers[at] for at in kept], [[row[at] for at in kept] for row in table.rows], table.caption)


def listing(header: str, rows: Sequence[Sequence[str]], *more_headers: str) -> Table:
    caption = f"The first {_LISTED_ROWS} of {len(rows)}." if len(rows) > _LISTED_ROWS else ""
    return Table((header, *more_headers), rows[:_LISTED_ROWS], caption)


def evidence(run: Run) -> str:
    where = {"ran": f"ran on {device_of(run)}", "emulated": "emulated on the CPU", "imported": "imported"}
    # A trace is of the workload, and says itself which kernels ran. Nothing runs in `asm`.
    claims_no_run = run.kind in ("profile", "import", "asm")
    return where.get(run.level, run.level) + ("" if claims_no_run else _EXECUTIONS[run.execution])


def device_of(run: Run) -> str:
    if run.level == "emulated":
        return "CPU emulator"
    machine = run.machine
    return (machine.device or "an unnamed device") + (f" ({machine.architecture})" if machine.architecture else "")


def by_device(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(device_of(result.run), []).append(result)
    return groups


def patches_of(run: Run) -> str:
    return ", ".join(" ".join((use.name, *use.settings)) for use in run.subject.patches) or "no patch"


def name_of(run: Run) -> str:
    if isinstance(run.details, Benchmark) and run.details.labels:
        return " against ".join(run.details.labels.values())
    if run.kind == "asm" and not run.subject.patches:
        return "the work tree"
    if run.kind == "tune" and not run.subject.patches:
        return "launch tables"
    return label_of(run) or patches_of(run)


def outcome_of(run: Run) -> str:
    return run.conclusion.upper() if run.conclusion.is_trouble else run.conclusion.value


def count_of_cases(result: Result) -> str:
    counts = {it: sum(case.outcome == it for case in result.cases) for it in ("passed", "failed", "unsupported")}
    return ", ".join(f"{count} {it}" for it, count in counts.items() if count or it != "unsupported")


def figure(value: float) -> str:
    return f"{value:.2f}" if value < 1000 else f"{value:.0f}"


def with_spread(mean: float, spread: float) -> str:
    return f"{mean:.2f} +/- {spread:.2f}" if spread else f"{mean:.2f}"


def change_of(item: Comparison, *, as_ratio: bool = False) -> tuple[str, str]:
    """The change and its interval."""

    def show(percent: float) -> str:
        return f"{1 + percent / 100:.2f}x" if as_ratio else f"{percent:+.1f}%"

    needed = "needs 3 rounds" if item.rounds < MIN_ROUNDS else "needs more rounds"
    interval = " to ".join(map(show, item.interval_percent)) if item.interval_percent else needed
    return show(item.change_percent), interval


def verdict_of(item: Comparison, margin_percent: float) -> str:
    if item.verdict == "inconclusive":
        return f"inconclusive ({f'about {item.more_rounds}' if item.more_rounds else 'over 1000'} more rounds)"
    if item.verdict == "parity":
        return f"parity within {margin_percent:g}%"
    return item.verdict or "not exercised"


def _spread(spread: Spread) -> str:
    extent = f" ({figure(spread.low)}-{figure(spread.high)})" if spread.low != spread.high else ""
    return figure(spread.median) + extent


def comparison_table(items: Sequence[Comparison], margin_percent: float) -> Table:
    are_many = len({item.arm for item in items}) > 1
    rows = [
        (
            *[item.arm] * are_many,
            item.model,
            item.test,
            _spread(item.baseline),
            _spread(item.patched),
            *change_of(item),
            verdict_of(item, margin_percent),
        )
        for item in items
    ]
    unit, rounds = items[0].unit, min(item.rounds for item in items)
    headers = (
        *["arm"] * are_many,
        "model",
        "test",
        f"baseline {unit}",
        f"patched {unit}",
        "change",
        "95% interval",
        "verdict",
    )
    return Table(headers, rows, f"Median (range) of {rounds} round{'s' * (rounds != 1)} an arm.")
