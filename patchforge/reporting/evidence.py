"""The recorded results that speak for one patch as it stands in a checkout."""

import fnmatch
from dataclasses import dataclass

from patchforge.results.model import Result, Run, Subject
from patchforge.results.selection import Filter, staleness
from patchforge.results.store import Store


@dataclass(frozen=True)
class Evidence:
    subject: Subject
    # The latest of each kind for each device, and for a benchmark each workload.
    current: list[Result]
    stale: list[Run]

    @staticmethod
    def gather(store: Store, subject: Subject) -> "Evidence":
        latest: dict[tuple[object, ...], Run] = {}
        stale = []
        for run in Filter(patch=subject.patches[0].name).select(store.runs()):
            if not run.finished or run.subject.mutation or run.kind == "tune":
                continue
            # A profile is of the workload, which the diff does not change.
            if run.kind != "profile" and staleness(run, subject):
                stale.append(run)
                continue
            device = "" if run.kind == "profile" else (run.machine.device, run.machine.architecture, run.backend)
            workload = (tuple(run.models), run.commands) if run.kind in ("bench", "test") else ()
            latest[run.kind, device, run.subject.baseline, workload] = run
        return Evidence(subject, [store.get(run.id) for run in latest.values()], stale)

    def of(self, kind: str) -> list[Result]:
        """Only comparisons with the plain baseline can settle a requirement."""
        return [result for result in self.current if result.run.kind == kind and not result.run.subject.baseline]

    def is_on_gate(self, run: Run) -> bool:
        gate = self.subject.patches[0].gate or ("*",)
        matches = any(fnmatch.fnmatchcase(run.machine.architecture, pattern) for pattern in gate)
        return matches and run.executed is not False and not run.subject.measuring

    @property
    def skip_verdict(self) -> Result | None:
        return next((result for result in self.of("profile") if result.run.details["verdict"] == "skip"), None)
