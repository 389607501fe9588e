"""Rounds under the guard, with the arms in rotating order. Each finished round is stored at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from patchforge.backends import registry
from patchforge.experiment.guard import Guard
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Benchmark, Breakdown, KernelBenchmark
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed
from patchforge.support.progress import say

# Takes an arm's label.
Measure = Callable[[str], list[Sample]]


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


def benchmark(store: Store, result: Result, measures: Sequence[Measure], guard: Guard, rounds: int) -> Result:
    """Bring a benchmark up to `rounds` clean rounds and conclude it. A breakdown is stored, and raised."""
    run, details = under(guard, result.run), result.run.details
    assert isinstance(details, Benchmark | KernelBenchmark)
    if earlier := details.breakdown:
        note = f"An earlier attempt stopped: {earlier.message.splitlines()[0]}"
        run = replace(run, details=replace(details, breakdown=None)).noting(note)
    store.save(run if result.samples else run.before_anything_ran)
    try:
        alternate(store, run, run.arms, measures, guard, rounds)
    except BrokeDown as error:
        store_breakdown(store, run, error.breakdown)
        raise
    return store.finish(run)


def store_breakdown(store: Store, run: Run, breakdown: Breakdown) -> None:
    assert isinstance(run.details, Benchmark | KernelBenchmark)
    store.finish(replace(run, details=replace(run.details, breakdown=breakdown)), is_complete=False)


def under(guard: Guard, run: Run) -> Run:
    """The run as it stands while rounds are added to it."""
    return replace(run.reopened, alternated=True, guarded=guard.guarded and run.guarded is not False).noting(
        *guard.notes
    )


def alternate(
    store: Store, run: Run, arms: Sequence[str], measures: Sequence[Measure], guard: Guard, rounds: int
) -> None:
    """Add rounds until the stored run has that many clean ones of these arms. Each measure runs them all in turn."""
    stored = store.get(run.id)
    number = max((sample.round for sample in stored.samples), default=0)
    for index in range(len(clean_rounds(stored, arms)), rounds):
        first = index % len(arms)
        order = [*arms[first:], *arms[:first]]
        say(f"round {index + 1} of {rounds}: {order[0]} first")
        for samples, culprits in guard.attempts(partial(_one_round, order, measures, guard)):
            number += 1
            store.save(run, [replace(sample, round=number, contended=bool(culprits)) for sample in samples])


def clean_rounds(result: Result, arms: Sequence[str]) -> list[int]:
    """The numbers of those that hold all these arms. They count from 1."""
    present = defaultdict(set)
    for sample in result.samples:
        if sample.round and not sample.contended:
            present[sample.round].add(sample.arm)
    return sorted(number for number, labels in present.items() if labels.issuperset(arms))


def _one_round(order: Sequence[str], measures: Sequence[Measure], guard: Guard) -> list[Sample]:
    samples = []
    for measure in measures:
        for arm in order:
            measured = measure(arm)
            sensors = registry.sensors(guard.gpu)
            samples += [replace(sample, arm=arm, sensors=sensors) for sample in measured]
    return samples
