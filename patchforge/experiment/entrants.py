"""Arms that are each built their own way, in one benchmark. One that fails drops out, and the rest go on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from patchforge.experiment import rounds
from patchforge.experiment.benchmark import Benchmarker, Workload, name_of
from patchforge.experiment.guard import Guard
from patchforge.experiment.lineup import Lineup
from patchforge.experiment.models import Model
from patchforge.results.model import Result, Run, Sample, Subject
from patchforge.results.payloads import ArmFacts, Benchmark, Dropout, Execution
from patchforge.results.provenance import relevant_environment, this_machine
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import digest
from patchforge.support.progress import say


@dataclass(frozen=True)
class Entrant:
    """A declared arm: built, or with the reason why it is not."""

    facts: ArmFacts
    lineup: Lineup | None
    problem: str = ""


def run_entrants(
    entrants: Mapping[str, Entrant], subject: Subject, store: Store, guard: Guard, workload: Workload
) -> Result:
    field = _Field(entrants, workload)
    run = field.new_run(subject, guard)
    if not field.benchmarkers:
        return store.finish(replace(field.amended(run), level="rendered"))
    with guard.holding():
        result = rounds.resumed(store, run) if workload.resume else Result(run)
        field.take_up(result)
        measures = [partial(field.measure, task) for task in workload.tasks]
        return rounds.benchmark(store, result, measures, guard, workload.rounds, workload.budget_s, field.amended)


class _Field:
    """The arms as the rounds go on."""

    def __init__(self, entrants: Mapping[str, Entrant], workload: Workload) -> None:
        self._workload = workload
        self._facts = {label: entrant.facts for label, entrant in entrants.items()}
        self._dropouts = [Dropout(label, None, it.problem) for label, it in entrants.items() if not it.lineup]
        self.benchmarkers = {label: Benchmarker(it.lineup, workload) for label, it in entrants.items() if it.lineup}

    def new_run(self, subject: Subject, guard: Guard) -> Run:
        own, workload = {label: it.run for label, it in self.benchmarkers.items()}, self._workload
        sources = {label: run.subject.arm_sources[label] for label, run in own.items()}
        run = Run(
            details=Benchmark(declared=self._facts),
            level="ran",
            execution=Execution.NO_PATCH,
            arms=tuple(self._facts),
            subject=replace(subject, arm_sources=sources),
            machine=this_machine(guard.gpu),
            backend=", ".join(dict.fromkeys(run.backend for run in own.values())),
            environment=relevant_environment({}),
            commands=tuple(command for run in own.values() for command in run.commands),
            models={model.name: model.facts for model in workload.models},
            margin_percent=workload.margin_percent,
            fingerprint=digest(list(self._facts), {label: run.fingerprint for label, run in own.items()}),
        )
        gpus = {label: it.lineup.toolchain.gpu for label, it in self.benchmarkers.items()}
        watched = guard.gpu and guard.gpu.id
        return run.noting(
            *(
                f"{label} ran on {gpu.name}, which the guard did not watch."
                for label, gpu in gpus.items()
                if gpu and not gpu.is_software and gpu.id != watched
            )
        )

    def take_up(self, result: Result) -> None:
        """Go on from what a resumed run has found out, or else ask each arm's witness."""
        details = result.run.details
        assert isinstance(details, Benchmark)
        for benchmarker in self.benchmarkers.values():
            benchmarker.run = replace(benchmarker.run, id=result.run.id)
        if result.samples:
            self._facts, self._dropouts = dict(details.declared), list(details.dropouts)
            return
        for label in self.benchmarkers:
            self._facts[label] = replace(self._facts[label], executions=self._executions(label))

    def amended(self, run: Run) -> Run:
        assert isinstance(run.details, Benchmark)
        return replace(run, details=replace(run.details, declared=dict(self._facts), dropouts=tuple(self._dropouts)))

    def measure(self, task: Model | None, label: str) -> list[Sample]:
        if any(it.arm == label and it.model in (None, name_of(task)) for it in self._dropouts):
            return []
        try:
            samples = self.benchmarkers[label].measure(task, label)
        except (Failed, BadInput) as error:
            say(f"going on without {label} on {name_of(task)}: {str(error).splitlines()[0]}")
            has_crashed = isinstance(error, rounds.BrokeDown) and not error.breakdown.timed_out
            self._dropouts.append(Dropout(label, name_of(task), str(error), not has_crashed))
            return []
        self._note_device(label, samples)
        return samples

    def _executions(self, label: str) -> dict[str, Execution]:
        benchmarker, found = self.benchmarkers[label], {}
        for task in self._workload.tasks if benchmarker.lineup.experiment.patches else ():
            try:
                found[name_of(task)] = benchmarker.probed(benchmarker.run, [task]).execution
            except (Failed, BadInput):  # Its first round will show why.
                found[name_of(task)] = Execution.UNKNOWN
        return found

    def _note_device(self, label: str, samples: Sequence[Sample]) -> None:
        """An arm's arguments or variables may lead the program to another device than was expected."""
        facts, benchmarker = self._facts[label], self.benchmarkers[label]
        told = str(samples[0].fields.get(benchmarker.program.gpu_field or "") or "") if samples else ""
        if told and benchmarker.lineup.toolchain.gpu and told not in facts.device:
            self._facts[label] = replace(facts, device=f"{facts.device}; the program says {told}")
