"""The recorded results that speak for one patch as it stands in a checkout."""

from collections import defaultdict
from dataclasses import dataclass

from patchforge.results.conclusions import conclusion_of
from patchforge.results.model import Conclusion, Result, Run, Subject
from patchforge.results.payloads import Kind, Outputs, Shares, Tuning
from patchforge.results.selection import Filter, staleness
from patchforge.results.store import Store


@dataclass(frozen=True)
class Evidence:
    """What the store holds on one diff. A result gives way only to a later one of the same work on the same device."""

    subject: Subject
    # Oldest first, and those that were cut short too.
    results: list[Result]
    stale: list[Run]
    # Of this diff on other sources, where the same work has not been done again.
    left_behind: list[Result]
    # By a result's id, those that it took the place of.
    replaced: dict[str, list[Result]]

    @staticmethod
    def gather(store: Store, subject: Subject) -> "Evidence":
        runs = Filter(patch=subject.patches[0].name).select(store.runs())
        runs = [run for run in runs if not run.subject.mutation and (run.kind != "tune" or _wrote_it(run))]
        stale = {run.id: run for run in runs if staleness(run, subject)}
        results = store.get_all(
            [run.id for run in runs if run.id not in stale or run.subject.diff_hash == subject.diff_hash]
        )
        by_work: dict[object, list[Result]] = defaultdict(list)
        replaced: dict[str, list[Result]] = defaultdict(list)
        for new in results:
            standing = by_work[_work_of(new.run)]
            for old in [old for old in standing if _gives_way(old, new)]:
                if old.run.id in stale or new.run.id not in stale:
                    standing.remove(old)
                    replaced[new.run.id] += [old, *replaced.pop(old.run.id, ())]
            standing.append(new)
        ids = {result.run.id for standing in by_work.values() for result in standing}
        kept = [result for result in results if result.run.id in ids]
        current, left_behind = (
            [item for item in kept if (item.run.id in stale) is is_stale] for is_stale in (False, True)
        )
        return Evidence(subject, current, list(stale.values()), left_behind, dict(replaced))

    @property
    def concluded(self) -> list[Result]:
        """A search that its budget ended has written its patch all the same."""
        return [it for it in self.results if it.run.conclusion is not Conclusion.UNFINISHED or _wrote_it(it.run)]

    def of(self, kind: Kind) -> list[Result]:
        """Only comparisons with the plain baseline can settle a requirement."""
        return [result for result in self.results if result.run.kind == kind and result.run.has_plain_baseline]

    @property
    def skip_verdict(self) -> Result | None:
        profiles = (
            item for item in self.results if isinstance(shares := item.run.details, Shares) and shares.verdict == "skip"
        )
        return next(profiles, None)


def _wrote_it(run: Run) -> bool:
    """A search of a patch's parameters is about many diffs."""
    return isinstance(run.details, Tuning) and bool(run.details.patch)


def place_of(run: Run) -> tuple[str, ...]:
    return (run.machine.device, run.machine.architecture, run.backend)


def rounds_of(result: Result) -> int:
    return len({sample.round for sample in result.samples if not sample.contended})


def _gives_way(old: Result, new: Result) -> bool:
    if new.run.conclusion is Conclusion.UNFINISHED:
        return old.run.conclusion is Conclusion.UNFINISHED and rounds_of(new) >= rounds_of(old)
    # A short, lucky run does not outweigh a sure loss.
    return conclusion_of(old) is not Conclusion.SLOWER or rounds_of(new) >= rounds_of(old)


def _work_of(run: Run) -> tuple[object, ...]:
    if run.kind == "profile":
        return (run.kind,)
    baseline = None if run.has_plain_baseline else run.subject.baseline
    work: tuple[object, ...] = (run.kind, place_of(run), baseline, run.subject.measuring)
    if run.kind in ("check", "kernel-bench"):
        return (*work, run.repeat[run.repeat.index("--") :] if "--" in run.repeat else ())
    if run.level == "emulated" or run.kind == "asm":
        return (*work, run.repeat, frozenset(run.environment.items()))
    what = run.details.text if isinstance(run.details, Outputs) else frozenset(run.commands)
    return (*work, run.flags, frozenset(run.environment.items()), frozenset(run.models), what)
