"""Build the winners as the patch that they will be, and hold that against the upstream's tests and benchmark."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from patchforge.authoring.drafts import Draft
from patchforge.measure.arms import BuildOptions, ComparisonFlags
from patchforge.measure.benchmark import Workload, run_benchmark
from patchforge.measure.building import build_arms
from patchforge.measure.built_arms import BuiltArms
from patchforge.measure.guard import Guard
from patchforge.measure.preparing import prepare
from patchforge.measure.testing import DEFAULT_TIMEOUT_S, run_tests
from patchforge.results.model import Conclusion, Result
from patchforge.results.payloads import Tests
from patchforge.results.statistics import Comparison, comparisons_of
from patchforge.results.store import Store
from patchforge.support.errors import Failed
from patchforge.support.progress import say
from patchforge.tuning.entries import Entry
from patchforge.tuning.table_patch import TablePatch
from patchforge.tuning.table_search import TableSearch

# Each takes a build.
_ATTEMPTS = 3
_MOST_ROUNDS = 20


class OutOfTime(Exception):
    """What remains of the winners has not been confirmed."""


@dataclass(frozen=True)
class Confirmed:
    draft: Draft
    tests: Result
    benchmark: Result


def confirmed(
    patch: TablePatch, search: TableSearch, options: BuildOptions, workload: Workload, guard: Guard, deadline: float
) -> Confirmed | None:
    """Entries that fail a case or lose a test are taken back. None if no gain remains.

    The first attempt is made whatever the deadline. Raises OutOfTime if another is needed after it.
    """
    store = Store()
    for attempt in range(_ATTEMPTS):
        if not (entries := [*search.changes]):
            return None
        if attempt and time.monotonic() > deadline:
            raise OutOfTime
        say(f"confirming {len(entries)} changed entries in a whole build")
        draft = patch.draft(search.changes)
        with patch.project_with(draft) as project, prepare(project, ComparisonFlags((patch.name,)), options) as it:
            built_arms, reach = build_arms(project, it), it.required_patches()[0].manifest.reached_by
        narrowed = (patch.tables.file.case_filter, reach.cases)
        tests = store.finish(run_tests(built_arms, store, narrowed, None, DEFAULT_TIMEOUT_S))
        if tests.run.conclusion is not Conclusion.PASSED:
            search.take_back(_behind_failures(patch, entries, tests), f"the tests {tests.run.id} failed with it")
            continue
        assert isinstance(tests.run.details, Tests)
        names, counts = patch.tables.witness_names(search.changes), tests.run.details.witness
        if untested := [entry for entry in entries if not counts.get(names[entry])]:
            search.take_back(untested, f"no case of the tests {tests.run.id} took it")
            continue
        benchmark, rounds = _settled(built_arms, replace(workload, arguments=reach.arguments), guard, deadline)
        items, margin, name = comparisons_of(benchmark), workload.margin_percent, benchmark.run.id
        if losses := [item for item in items if _is_a_loss(item, margin)]:
            for loss in losses:
                search.take_back(
                    _behind_loss([*search.changes], loss), f"{loss.test} was slower in the benchmark {name}"
                )
        elif any(item.verdict == "faster" and item.change_percent > margin for item in items):
            return Confirmed(patch.draft(search.changes, rounds=rounds), tests, benchmark)
        else:
            search.take_back(entries, f"the benchmark {name} showed no gain")
    search.take_back([*search.changes], f"{_ATTEMPTS} builds with it each failed or lost a test")
    return None


def _settled(built_arms: BuiltArms, workload: Workload, guard: Guard, deadline: float) -> tuple[Result, int]:
    """With its number of rounds. They are doubled while a loss is neither shown nor ruled out, and there is time."""
    started, margin = time.monotonic(), workload.margin_percent
    while True:
        benchmark, now = run_benchmark(built_arms, Store(), guard, workload), time.monotonic()
        doubts = [item for item in comparisons_of(benchmark) if not item.rules_out_a_loss_of(margin)]
        is_decided = not doubts or any(_is_a_loss(item, margin) for item in doubts)
        if is_decided or 2 * workload.rounds > _MOST_ROUNDS or now + (now - started) > deadline:
            return benchmark, workload.rounds
        workload = replace(workload, rounds=2 * workload.rounds, resume=True)


def _is_a_loss(item: Comparison, margin_percent: float) -> bool:
    """Noise alone would put one of many tests a little below the margin."""
    return item.change_percent < -margin_percent * (1 if item.verdict == "slower" else 3)


def _behind_failures(patch: TablePatch, entries: Sequence[Entry], result: Result) -> list[Entry]:
    tests = result.run.details
    assert isinstance(tests, Tests)
    failures = (*tests.new_failures, *tests.newly_unsupported)
    found = [entry for entry in entries if any(re.search(patch.cases_of([entry]), name) for name in failures)]
    if not found:
        raise Failed(
            f"the tuned tables did not pass, so no patch was written: see `patchforge results show {result.run.id}`."
        )
    return found


def _behind_loss(entries: Sequence[Entry], loss: Comparison) -> list[Entry]:
    """Those that were chosen in that test, or else any that it takes."""
    wanted = (loss.model, loss.test)
    chosen_in_it = [entry for entry in entries if any((it.model, it.name) == wanted for it in entry.tests)]
    return chosen_in_it or [
        it for it in entries if any((call.test.model, call.test.name) == wanted for call in it.calls)
    ]
