"""Alternated rounds under the guard. Each finished round is stored at once."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from patchforge.backends import registry
from patchforge.experiment.guard import Guard
from patchforge.results.model import BASELINE, PATCHED, Result, Run, Sample
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.support.progress import say

Measure = Callable[[str], list[Sample]]


def resumed(store: Store, run: Run) -> Result:
    """The latest run that measured the same thing, to add rounds to."""
    for earlier in reversed(store.runs()):
        if earlier.kind == run.kind and earlier.fingerprint == run.fingerprint:
            return store.get(earlier.id)
    raise BadInput(
        "there is no earlier run with the same code, flags, models and machine to resume. Leave out --resume."
    )


def clean_rounds(result: Result) -> int:
    return len({sample.round for sample in result.samples if not sample.contended})


def alternate(store: Store, result: Result, rounds: int, guard: Guard, measures: Sequence[Measure]) -> Result:
    """Bring the run up to `rounds` clean rounds. Each measure, one for each model, runs both arms in turn."""
    guarded = guard.guarded and result.run.guarded is not False
    notes = tuple(dict.fromkeys((*result.run.notes, *guard.notes)))
    run = replace(result.run, finished=False, alternated=True, guarded=guarded, notes=notes)
    store.save(run if result.samples else run.before_anything_ran)
    number = max((sample.round for sample in result.samples), default=0)
    for index in range(clean_rounds(result), rounds):
        order = (PATCHED, BASELINE) if index % 2 else (BASELINE, PATCHED)
        say(f"round {index + 1} of {rounds}: {order[0]} first")
        for samples, culprits in guard.attempts(partial(_one_round, order, measures, guard)):
            number += 1
            store.save(run, [replace(sample, round=number, contended=bool(culprits)) for sample in samples])
    return store.finish(run)


def _one_round(order: Sequence[str], measures: Sequence[Measure], guard: Guard) -> list[Sample]:
    samples = []
    for measure in measures:
        for arm in order:
            measured = measure(arm)
            sensors = registry.sensors(guard.gpu)
            samples += [replace(sample, arm=arm, sensors=sensors) for sample in measured]
    return samples
