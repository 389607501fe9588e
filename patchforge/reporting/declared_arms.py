"""What to say about a benchmark of declared arms."""

import os
import shlex

from patchforge.reporting.phrases import Table, View, figure
from patchforge.results.arm_ranks import ArmRank, Placings, arm_ranks_of
from patchforge.results.model import Result
from patchforge.results.payloads import ArmFacts, Benchmark, Dropout, Execution
from patchforge.results.statistics import OPERATIONS

_USELESS_PERCENT = 1000


def add_arms(result: Result, benchmark: Benchmark, view: View) -> None:
    arms = [
        (label, facts.backend, facts.device, _code(facts), _differences(facts), facts.compiler)
        for label, facts in benchmark.declared.items()
    ]
    view.tables.append(Table(("arm", "backend", "device", "code", "with", "compiler"), arms))
    if rows := arm_ranks_of(result):
        view.tables.append(_ranking(rows, result, benchmark))
        if any(item.verdict == "inconclusive" for row in rows for item in row.ranking):
            view.notes.append("To settle what is inconclusive, run it again with `--resume --budget SECONDS`.")
    for dropout in benchmark.dropouts:
        what = "was not run" if dropout.model is None else f"{dropout.outcome} on {dropout.model}"
        view.notes.append(f"{dropout.arm} {what}: {' '.join(dropout.message.split())}")


def _code(facts: ArmFacts) -> str:
    commit = (facts.commit or "")[:9]
    name = "work tree" if facts.ref is None else os.path.basename(facts.ref) if facts.ref[0] == "/" else facts.ref
    start = name if commit.startswith(name[:9]) or not commit else f"{name} ({commit})"
    return " + ".join((start, *facts.patches))


def _differences(facts: ArmFacts) -> str:
    variables = (f"{name}={value}" for name, value in facts.environment.items())
    return shlex.join([*([f"rocm={facts.rocm}"] if facts.rocm else []), *facts.flags, *variables, *facts.arguments])


def _ranking(rows: list[Placings], result: Result, benchmark: Benchmark) -> Table:
    lines = []
    for row in rows:
        model = row.model if result.run.models else OPERATIONS
        lines += [
            (row.model, row.test, *_cells(item, row, benchmark.declared[item.label].executions.get(model)))
            for item in row.ranking
        ]
        ranked = {item.label for item in row.ranking}
        lines += [
            (row.model, row.test, "-", label, "", "", "", _absence(label, model, benchmark.dropouts))
            for label in result.run.arms
            if label not in ranked
        ]
    rounds = min(item.rounds for row in rows for item in row.ranking)
    when = ", after every round" if benchmark.sequential else ""
    caption = (
        f"Geometric means of {rounds} round{'s' * (rounds != 1)}; a change is in speed. "
        f"All the intervals hold together in 95% of runs{when}. A place counts only the surely faster arms."
    )
    return Table(("model", "test", "place", "arm", rows[0].unit, "change", "interval", "verdict"), lines, caption)


def _cells(item: ArmRank, row: Placings, execution: Execution | None) -> tuple[str, ...]:
    change = "" if item.change_percent is None else f"{item.change_percent:+.1f}%"
    interval = " to ".join(f"{bound:+.1f}%" for bound in item.interval_percent or ())
    if item.verdict == "inconclusive" and (not item.interval_percent or item.interval_percent[1] > _USELESS_PERCENT):
        interval = "needs more rounds"
    verdict = "reference" if item.label == row.reference else item.verdict or ""
    remark = "; its patches did NOT run" if execution is Execution.NOT_RUN else ""
    return str(item.place), item.label, figure(item.mean), change, interval, verdict + remark


def _absence(label: str, model: str, dropouts: tuple[Dropout, ...]) -> str:
    return next((it.outcome for it in dropouts if it.arm == label and it.model in (None, model)), "no figure")
