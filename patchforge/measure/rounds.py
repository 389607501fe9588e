"""Rounds under the guard, with the arms in rotating order. Each finished round is stored at once."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from patchforge.devices.backends import sensors
from patchforge.measure.guard import Guard
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Benchmark, Breakdown, Dropout, KernelBenchmark
from patchforge.results.statistics import MAX_USEFUL_ROUNDS, MIN_ROUNDS, is_settled
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed
from patchforge.support.progress import say

# Takes an arm's label.
Measure = Callable[[str], list[Sample]]
Tell = Callable[[str], None]


class BrokeDown(Failed):
    """An arm did not get through a benchmark."""

    def __init__(self, breakdown: Breakdown) -> None:
        super().__init__(breakdown.message)
        self.breakdown = breakdown


def resumed(store: Store, run: Run) -> Result:
    """The latest run that measured the same thing, to add rounds to."""
    if earlier := store.latest(run.fingerprint):
        return store.get(earlier.id)
    raise BadInput(
        "there is no earlier run with the same code, toolchain, flags, models and machine to resume. "
        "Leave out --resume."
    )


def measured(
    store: Store,
    result: Result,
    measures: Mapping[str, Measure],
    guard: Guard,
    rounds: int,
    budget_s: float | None = None,
) -> Run:
    """Brings a benchmark up to `rounds` clean rounds, or with a budget until its verdicts settle.

    `measures` are by the name of their model. The run is left to finish. A breakdown is stored, and raised.
    """
    run, details = under(guard, result.run), result.run.details
    assert isinstance(details, Benchmark | KernelBenchmark)
    if earlier := details.breakdown:
        run = run.noting(f"An earlier attempt stopped: {earlier.message.splitlines()[0]}")
    needed = () if isinstance(details, Benchmark) and details.declared else run.arms
    done = len(clean_rounds(result, needed))
    adds_rounds = done < rounds or budget_s is not None
    was_judged = result.run.finished and done >= MIN_ROUNDS and not getattr(details, "sequential", False)
    details = replace(details, breakdown=None, looks=max(details.looks, 1) + (was_judged and adds_rounds))
    run = replace(run, details=details if budget_s is None else replace(details, sequential=True))
    store.save(run if result.samples else run.before_anything_ran)
    indices = _counted(done, rounds) if budget_s is None else _until_settled(store, run, done, rounds, budget_s)
    try:
        for index, title in indices:
            run, _ = add_round(store, run, run.arms, index, measures, guard, title)
    except BrokeDown as error:
        store_breakdown(store, run, error.breakdown)
        raise
    return run


def _counted(done: int, rounds: int) -> Iterator[tuple[int, str]]:
    return ((index, f"round {index + 1} of {rounds}") for index in range(done, rounds))


def _until_settled(store: Store, run: Run, done: int, least: int, budget_s: float) -> Iterator[tuple[int, str]]:
    """No round is begun that would end after the budget, if it takes as long as the last."""
    started, last_s = time.monotonic(), 0.0
    for index in range(done, MAX_USEFUL_ROUNDS):
        if index >= least and is_settled(store.so_far(run.id)):
            return
        now = time.monotonic()
        if index >= least and now - started + last_s > budget_s:
            say(f"the budget of {budget_s:g} s is spent")
            return
        yield index, f"round {index + 1}, at {now - started:.0f} of {budget_s:g} s"
        last_s = time.monotonic() - now


def store_breakdown(store: Store, run: Run, breakdown: Breakdown) -> None:
    assert isinstance(run.details, Benchmark | KernelBenchmark)
    store.finish(replace(run, details=replace(run.details, breakdown=breakdown)), is_complete=False)


def under(guard: Guard, run: Run) -> Run:
    """The run as it stands while rounds are added to it."""
    return replace(run.reopened, alternated=True, guarded=guard.guarded and run.guarded is not False).noting(
        *guard.notes
    )


def alternate(
    store: Store, run: Run, arms: Sequence[str], measure: Measure, guard: Guard, rounds: int, tell: Tell = say
) -> None:
    """Add rounds until the stored run has that many clean ones of these arms."""
    for index, title in _counted(len(clean_rounds(store.so_far(run.id), arms)), rounds):
        add_round(store, run, arms, index, {"": measure}, guard, title, tell)


def _in_turn(run: Run, arms: Sequence[str], index: int, model: str) -> list[str]:
    """The arms that are still in for this model. They alone take turns, or one would go first too often."""
    dropouts = run.details.dropouts if isinstance(run.details, Benchmark) else ()
    left = [arm for arm in arms if not any(it.arm == arm and it.model in (None, model) for it in dropouts)]
    first = index % max(len(left), 1)
    return [*left[first:], *left[:first]]


def add_round(
    store: Store,
    run: Run,
    arms: Sequence[str],
    index: int,
    measures: Mapping[str, Measure],
    guard: Guard,
    title: str,
    tell: Tell = say,
) -> tuple[Run, list[Sample]]:
    """Stores each attempt. Returns the run with any arms that have dropped out, and the clean attempt."""

    def attempt() -> list[Sample]:
        nonlocal run
        samples = []
        for model, measure in measures.items():
            for arm in _in_turn(run, arms, index, model):
                run, own = _unless_it_drops_out(run, measure, model, arm)
                # Asking the driver takes longer than many a variant's timing.
                readings = {} if run.kind == "tune" else sensors(guard.gpu)
                samples += [replace(sample, arm=arm, sensors=readings) for sample in own]
        return samples

    first = next((arm for model in measures for arm in _in_turn(run, arms, index, model)), None)
    tell(f"{title}: {first} first" if first else f"{title}: no arm is left")
    number = max((sample.round for sample in store.so_far(run.id).samples), default=0)
    for samples, culprits in guard.attempts(attempt):
        number += 1
        store.save(run, [replace(sample, round=number, contended=bool(culprits)) for sample in samples])
    return run, samples


def _unless_it_drops_out(run: Run, measure: Measure, model: str, arm: str) -> tuple[Run, list[Sample]]:
    """A declared arm that fails is left out for that model, and the rest go on."""
    if not (isinstance(details := run.details, Benchmark) and details.declared):
        return run, measure(arm)
    try:
        return run, measure(arm)
    except (Failed, BadInput) as error:
        say(f"going on without {arm} on {model}: {str(error).splitlines()[0]}")
        has_crashed = isinstance(error, BrokeDown) and not error.breakdown.timed_out
        dropouts = (*details.dropouts, Dropout(arm, model, str(error), not has_crashed))
        return replace(run, details=replace(details, dropouts=dropouts)), []


def clean_rounds(result: Result, arms: Sequence[str]) -> list[int]:
    """The numbers of those that hold all these arms. They count from 1."""
    present = defaultdict(set)
    for sample in result.samples:
        if sample.round and not sample.contended:
            present[sample.round].add(sample.arm)
    return sorted(number for number, labels in present.items() if labels.issuperset(arms))
