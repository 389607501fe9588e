"""Which operations a test on the emulator takes: those that were named, or those that reach the change."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from patchforge.cases.listed import Listed
from patchforge.emulator.arms import NO_PATCH, EmulatedArms
from patchforge.emulator.coverage import Coverage
from patchforge.emulator.reach import Focus, reach_of
from patchforge.emulator.runner import Job, Runner
from patchforge.emulator.survey import Survey
from patchforge.emulator.work import Filter, Work, by_operation, named, names_in
from patchforge.measure.changes import Change
from patchforge.measure.testing import operations_named_by, operations_of
from patchforge.support.process import in_parallel


class Operations:
    """`unreached` has the keys of those of their cases whose dry runs do not come to the change."""

    def __init__(self, arms: EmulatedArms, work: Work, old: Runner, new: Runner, survey: Survey, focus: Focus) -> None:
        self._arms, self._work, self._filter = arms, work, Filter.of(work.arguments)
        self._old, self._new, self._survey, self._focus = old, new, survey, focus
        self.unreached = set[str]()

    def names(self) -> list[str]:
        arms, cases = self._arms, self._new.listed
        asked = self._filter.only or self._work.only
        if only := asked or operations_of(arms.experiment):
            known = [*cases, *self._old.listed]
            names = names_in(only if asked else self._as_named_here(only, known), known)
            outside = arms.changes.get(NO_PATCH) if not asked else None
            return list(dict.fromkeys((*names, *self._reaching(outside, cases, names)))) if outside else names
        if not arms.all_changes and not arms.unwatched and not arms.experiment.patches:
            return sorted({case.operation for case in cases})
        return self._reaching(arms.all_changes, cases)

    def _as_named_here(self, only: str, cases: Sequence[Listed]) -> str:
        """Without the names that an operation has only in other trees."""
        test, here = self._arms.experiment.checkout.layout.test, {case.operation for case in cases}
        kept = (it for it in only.split(",") if it in here or not test or here.isdisjoint(test.names_of(it)))
        return ",".join(kept)

    def _reaching(self, changes: Sequence[Change], cases: Sequence[Listed], taken: Sequence[str] = ()) -> list[str]:
        """Of an operation that only may reach them, the cases whose dry runs say otherwise are left out."""
        arms, routes = self._arms, self._survey.routes
        reach = reach_of(arms.patched.code, changes, cases)
        possible = self._filter.narrowed(named(cases, set(reach.possible) - set(taken)))
        groups = by_operation(case for case in possible if len(case.steps) > 1 or not reach.likely)
        folders = {name: Path(tempfile.mkdtemp(dir=self._new.scratch)) for name in groups}
        self._survey.look_at([Job(group, "dry", folders[name]) for name, group in groups.items()])
        on_the_host = [change for change in changes if change.place.file in arms.changed_units]

        def reaching(name: str) -> list[Listed]:
            if on_the_host and self._focus.has_host_code:
                if any(map(Coverage(arms, [folders[name]]).entered, on_the_host)):
                    return groups[name]
                if len(on_the_host) == len(changes) and not self._focus.has_device_code:
                    return []
            return [case for case in groups[name] if case.key in routes and routes[case.key].reaches_the_change]

        found = [case for group in in_parallel(reaching, groups, arms.patched.setup.jobs) for case in group]
        self.unreached |= {case.key for group in groups.values() for case in group} - {case.key for case in found}
        return sorted({*reach.likely, *(case.operation for case in found)})

    def meant_for_the_patches(self, cases: Sequence[Listed]) -> list[Listed]:
        """Of each operation, those that its patches are `reached_by`. A hand edit may be reached by any."""
        experiment, meant = self._arms.experiment, []
        for operation, group in by_operation(cases).items():
            patterns = [
                patch.manifest.reached_by.cases
                for patch in experiment.patches
                if operation in (operations_named_by(patch, experiment) or [operation])
            ]
            matching = [case for case in group if any(re.search(it, case.parameters) for it in patterns)]
            meant += matching if matching and not self._arms.changes.get(NO_PATCH) else group
        return meant
