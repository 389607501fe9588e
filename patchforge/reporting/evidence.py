"""The recorded results that speak for one patch as it stands in a checkout."""

from dataclasses import dataclass

from patchforge.results.model import Conclusion, Result, Run, Subject
from patchforge.results.payloads import Kind, Outputs, Shares
from patchforge.results.selection import Filter, staleness
from patchforge.results.store import Store


@dataclass(frozen=True)
class Evidence:
    """What the store holds on one diff. A result gives way only to a later one of the same work on the same device."""

    subject: Subject
    # Oldest first, and those that were cut short too.
    results: list[Result]
    stale: list[Run]

    @staticmethod
    def gather(store: Store, subject: Subject) -> "Evidence":
        latest: dict[tuple[object, ...], Run] = {}
        stale = []
        for run in Filter(patch=subject.patches[0].name).select(store.runs()):
            if run.subject.mutation or run.kind == "tune":
                continue
            # A profile is of the workload, which the diff does not change.
            if run.kind != "profile" and staleness(run, subject):
                stale.append(run)
                continue
            work, has_ended = _work_of(run), run.conclusion is not Conclusion.UNFINISHED
            for replaced in {False, has_ended}:
                latest.pop((work, replaced), None)
            latest[work, has_ended] = run
        return Evidence(subject, store.get_all([run.id for run in latest.values()]), stale)

    @property
    def current(self) -> list[Result]:
        """Those that came to a conclusion."""
        return [result for result in self.results if result.run.conclusion is not Conclusion.UNFINISHED]

    def of(self, kind: Kind) -> list[Result]:
        """Only comparisons with the plain baseline can settle a requirement."""
        return [result for result in self.results if result.run.kind == kind and not result.run.subject.baseline]

    @property
    def skip_verdict(self) -> Result | None:
        skips = (
            item for item in self.results if isinstance(shares := item.run.details, Shares) and shares.verdict == "skip"
        )
        return next(skips, None)


def place_of(run: Run) -> tuple[str, ...]:
    return (run.machine.device, run.machine.architecture, run.backend)


def _work_of(run: Run) -> tuple[object, ...]:
    if run.kind == "profile":
        return (run.kind,)
    work: tuple[object, ...] = (run.kind, place_of(run), run.subject.baseline, run.subject.measuring)
    if isinstance(run.details, Outputs):
        return (*work, run.flags, tuple(run.models), run.details.text)
    return (*work, run.flags, tuple(run.models), run.commands) if run.kind in ("bench", "test") else work
