"""Build and run commits for a bisection, outside the user's tree, and store each step as it is made."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from patchforge.measure import rounds
from patchforge.measure.arms import Arm, Design
from patchforge.measure.benchmark import Benchmarker, Workload
from patchforge.measure.bisection.judges import Outcomes, Round
from patchforge.measure.bisection.search import Untriable, Verdict
from patchforge.measure.building import build_arms
from patchforge.measure.built_arms import BuiltArms, Call, log_path
from patchforge.measure.guard import Guard
from patchforge.measure.preparing import prepare
from patchforge.measure.testing import DEFAULT_TIMEOUT_S, attempt
from patchforge.patching.project import Project
from patchforge.patching.state import State
from patchforge.results.cases import aligned
from patchforge.results.model import Run, Sample
from patchforge.results.payloads import Bisection, Visit
from patchforge.results.statistics import speed
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, DoesNotFit, Failed, MachineFault
from patchforge.support.progress import say
from patchforge.workspace.revisions import other_sources

LABEL_LENGTH = 12


class StoredJournal:
    """A bisection's run, which is saved at every change."""

    def __init__(self, store: Store, run: Run, titles: Mapping[str, str]) -> None:
        self.store, self.run, self._titles = store, run, titles

    @property
    def details(self) -> Bisection:
        assert isinstance(self.run.details, Bisection)
        return self.run.details

    @property
    def verdicts(self) -> Mapping[str, Verdict]:
        return {visit.commit: visit.verdict for visit in self.details.visits}

    def record(self, commit: str, verdict: Verdict, why: str) -> None:
        say(f"{commit[:9]} is {verdict}: {why}")
        self.update(visits=(*self.details.visits, Visit(commit, self._titles.get(commit, ""), verdict, why)))

    def update(self, **changes: object) -> None:
        self.run = replace(self.run, details=replace(self.details, **changes))
        self.store.save(self.run)


@dataclass(frozen=True)
class Trials:
    """`carried` holds the patches, settings and build options for every commit."""

    project: Project
    carried: Arm
    workload: Workload
    guard: Guard
    journal: StoredJournal

    @contextmanager
    def timing(self, commits: Sequence[str]) -> Iterator[Callable[[], Round]]:
        benchmarker = Benchmarker(self._built(commits), self.workload)
        labels, numbers, benchmarker.run = benchmarker.run.arms, count(), self.journal.run

        def next_round() -> Round:
            index, journal = next(numbers), self.journal
            with _as_untriable():
                _, samples = rounds.add_round(
                    journal.store, journal.run, labels, index, benchmarker.measures, self.guard, f"round {index + 1}"
                )
            return round_of(samples, commits, self.workload, journal.details.symptom)

        with self.guard.holding():
            yield next_round

    def testing(self, commit: str) -> Outcomes:
        built_arms, workload = self._built([commit]), self.workload
        program = self.project.checkout.part(self.project.checkout.layout.test, "tests")
        call = Call(
            program, workload.arguments, {"only": workload.operations}, timeout=workload.timeout or DEFAULT_TIMEOUT_S
        )
        say(f"testing {commit[:9]}")
        tried = attempt(built_arms, built_arms.candidate, call, log_path(self.journal.run, built_arms.candidate.label))
        passed, failed = (
            frozenset(it.name for it in tried.log.cases if it.outcome == name) for name in ("passed", "failed")
        )
        return Outcomes(passed, failed, tried.problem, bool(tried.problem) and not tried.finished.ok)

    def _built(self, commits: Sequence[str]) -> BuiltArms:
        arms = tuple(
            dataclasses.replace(self.carried, label=it[:LABEL_LENGTH], patches=self._needed_at(it), ref=it)
            for it in dict.fromkeys(commits)
        )
        with _as_untriable(), prepare(self.project, Design(arms, is_independent=True)) as experiment:
            return build_arms(self.project, experiment)

    def _needed_at(self, commit: str) -> tuple[str, ...]:
        """Without the patches that upstream has made needless by then."""
        if not self.carried.patches:
            return ()
        with ExitStack() as stack, self.project.planning() as plan:
            there = plan.on(other_sources(self.project.checkout, commit, self.project.sources(), stack)[0])
            patches = there.select(self.carried.patches)
            return tuple(patch.name for patch in patches if there.status(patch).state is not State.SUPERSEDED)


def round_of(samples: Sequence[Sample], commits: Iterable[str], workload: Workload, followed: Sequence[str]) -> Round:
    """`followed` is the row that the search goes by, whose name later commits may have made longer."""
    if workload.operations:
        samples = aligned(samples, [(name, rest) for name, _, rest in (row.partition(" ") for row in followed)])
    by_label = {commit[:LABEL_LENGTH]: commit for commit in commits}
    speeds: dict[str, dict[str, float]] = defaultdict(dict)
    for sample in samples:
        if sample.arm in by_label and sample.value > 0:
            speeds[f"{sample.model} {sample.test}"][by_label[sample.arm]] = speed(sample.value, sample.unit)
    return dict(speeds)


@contextmanager
def _as_untriable() -> Iterator[None]:
    try:
        yield
    except MachineFault:
        raise
    except (Failed, DoesNotFit, BadInput) as error:
        raise Untriable(" ".join(str(error).split())) from error
