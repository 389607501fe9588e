"""Which samples count in a ranking, a comparison or an export: each round once, and only if its run lived."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from patchforge.results.bench_settings import CRASHED, EXPORTED_FROM, TestSettings
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Benchmark, Imported
from patchforge.results.statistics import standing_samples

# A result's id and one of its arms.
ArmOfRun = tuple[str, str]


@dataclass(frozen=True)
class _Process:
    """One run of a benchmark in an imported log."""

    run: Run
    round: int
    figures: frozenset[object]
    has_died: bool

    @property
    def rank(self) -> tuple[object, ...]:
        """Of several readings of one process, the highest knows most. Among equals, the first import keeps it."""
        return len(self.figures), self.has_died, bool(self.run.subject.commit)

    def is_part_of(self, other: "_Process") -> bool:
        pairs = ((it.subject.commit, it.machine.device) for it in (self.run, other.run))
        agrees = all(not ours or not theirs or ours == theirs for ours, theirs in zip(*pairs, strict=True))
        return agrees and self.figures <= other.figures


def surviving_samples(result: Result) -> list[Sample]:
    """Without those of an arm or a process that crashed."""
    details, dead = result.run.details, _dead_rounds(result)
    breakdown = details.breakdown if isinstance(details, Benchmark) else None
    broken = breakdown.arm if breakdown and not breakdown.timed_out else None
    return [it for it in standing_samples(result) if it.round not in dead and it.arm != broken]


def counted(results: Sequence[Result]) -> list[Result]:
    """The same results, each with its surviving samples that no other holds too."""
    return without_repeats(results, surviving_samples)


def without_repeats(
    results: Sequence[Result], samples_of: Callable[[Result], Sequence[Sample]] = lambda result: result.samples
) -> list[Result]:
    ids, repeats = {result.run.id for result in results}, set(_repeats(results))

    def is_new(run: Run, sample: Sample) -> bool:
        return (run.id, sample.round) not in repeats and str(sample.fields.get(EXPORTED_FROM)) not in ids

    return [replace(it, samples=tuple(s for s in samples_of(it) if is_new(it.run, s))) for it in results]


def replaced_arms(runs: Iterable[Run]) -> dict[ArmOfRun, str]:
    """Declared arms that were measured again with other sources, each with the reason."""
    latest: dict[object, str] = {}
    replaced = {}
    for run in sorted(runs, key=lambda run: run.started, reverse=True):
        for label, facts in run.details.declared.items() if isinstance(run.details, Benchmark) else ():
            sources = run.subject.arm_sources.get(label)
            arm = (label, run.subject.checkout, facts.ref, facts.backend, facts.device)
            if sources and latest.setdefault(arm, sources) != sources:
                replaced[run.id, label] = "it was measured again after its code changed"
    return replaced


def without_arms(result: Result, arms: Mapping[ArmOfRun, str]) -> Result:
    return replace(result, samples=tuple(it for it in result.samples if (result.run.id, it.arm) not in arms))


def _dead_rounds(result: Result) -> set[int]:
    """A crash that no sample is marked with ended the last process."""
    if not (isinstance(result.run.details, Imported) and result.run.details.crashed and result.samples):
        return set()
    return {it.round for it in result.samples if it.fields.get(CRASHED)} or {result.samples[-1].round}


def _repeats(results: Sequence[Result]) -> Iterator[tuple[str, int]]:
    """The rounds that another import holds too, as when a log is imported again after it has grown."""
    holders: dict[object, list[_Process]] = defaultdict(list)
    oldest_first = sorted(results, key=lambda result: result.run.started)
    for process in sorted(_processes(oldest_first), key=lambda it: it.rank, reverse=True):
        rivals = min((holders[figure] for figure in process.figures), key=len)
        if any(other.run.id != process.run.id and process.is_part_of(other) for other in rivals):
            yield process.run.id, process.round
        else:
            for figure in process.figures:
                holders[figure].append(process)


def _processes(results: Iterable[Result]) -> Iterator[_Process]:
    for result in (result for result in results if isinstance(result.run.details, Imported)):
        figures, dead = defaultdict[int, set[object]](set), _dead_rounds(result)
        for it in result.samples:
            trial = TestSettings.of(it)
            spread = str(it.fields.get("stddev_ts"))
            figures[it.round].add((it.model, trial.test, it.value, spread, it.raw, trial.value("environment")))
        yield from (_Process(result.run, number, frozenset(own), number in dead) for number, own in figures.items())
