"""`bisect`."""

import math
from collections import defaultdict
from collections.abc import Sequence

from patchforge.build.builder import Builder
from patchforge.commands.requests import BisectRequest
from patchforge.commands.setup import benchmark_workload, guard_for
from patchforge.measure import rounds
from patchforge.measure.arms import Arm
from patchforge.measure.benchmark import Workload
from patchforge.measure.bisection.history import Stretch, stretch_between, ways_inside
from patchforge.measure.bisection.judges import (
    FailureJudge,
    RoundLimits,
    SpeedJudge,
    compare_ends,
    symptom_of,
    worst_row,
)
from patchforge.measure.bisection.search import Finding, Judge, Untriable, search
from patchforge.measure.bisection.trials import LABEL_LENGTH, StoredJournal, Trials, round_of
from patchforge.measure.building import builder_for
from patchforge.patching.catalog import check_settings
from patchforge.patching.project import Project
from patchforge.reporting.answers import Answer
from patchforge.results.cases import akin
from patchforge.results.model import Run, Sample, Subject
from patchforge.results.payloads import Bisection, Execution
from patchforge.results.provenance import relevant_environment, this_machine
from patchforge.results.statistics import Comparison
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed, listed
from patchforge.support.files import digest
from patchforge.support.progress import say
from patchforge.workspace import work_tree
from patchforge.workspace.git import Git

MOST_ROUNDS = 40


def bisect(project: Project, request: BisectRequest) -> Answer:
    store, builder, checkout = Store().check(), builder_for(project, request.build), project.checkout
    builder.toolchain.require_gpu()
    with Git.of_repository(checkout.root) as git:
        stretch = stretch_between(git, request.good, request.bad, checkout.layout, builder.toolchain.backend.name)
    workload, carried = _workload(project, request, builder), _carried(project, request)
    run = _new_run(project, request, builder, stretch, workload, carried)
    if not request.restart and (earlier := store.latest(run.fingerprint)) and not earlier.finished:
        say(f"resuming {earlier.id}; --restart would begin again")
        run = earlier
    guard = guard_for(project, request.guarding, builder.toolchain.gpu)
    journal = StoredJournal(store, run if request.test else rounds.under(guard, run), stretch.titles)
    trials = Trials(project, carried, workload, guard, journal)
    say(f"{len(stretch.candidates)} of {len(stretch.line) - 1} commits change the build")
    store.save(journal.run if journal.details.symptom else journal.run.before_anything_ran)
    try:
        limits = RoundLimits(request.rounds or MOST_ROUNDS, workload.margin_percent)
        if judge := _failure_judge(trials) if request.test else _speed_judge(trials, limits):
            _conclude(project, journal, stretch, search(stretch.line, stretch.candidates, judge, journal))
    except Untriable as error:
        raise Failed(
            f"{error}\nThe search needs that commit. Name ends that build and run, or mend the cause."
        ) from error
    return Answer.of([store.finish(journal.run)])


def _workload(project: Project, request: BisectRequest, builder: Builder) -> Workload:
    if not request.test:
        return benchmark_workload(project, request, builder.toolchain.backend)
    if request.models:
        raise BadInput("--test runs no model. Leave out --model, and narrow the cases with -o.")
    return Workload((), request.arguments, 0, timeout=request.timeout, operations=request.operations)


def _carried(project: Project, request: BisectRequest) -> Arm:
    """With the parameters that the work tree has them in."""
    names, settings = request.choice.names, request.choice.settings
    with project.planning() as plan:
        patches = plan.select(names) if names else []
        check_settings(settings, patches)
        in_use = {
            name: value
            for patch in patches
            for name, value in plan.values_in_use(patch, settings).items()
            if value != patch.defaults[name] or name in settings
        }
    return Arm("", tuple(patch.name for patch in patches), in_use, build=request.build)


def _new_run(
    project: Project, request: BisectRequest, builder: Builder, stretch: Stretch, workload: Workload, carried: Arm
) -> Run:
    checkout, (good, *_, bad) = project.checkout, stretch.line
    machine, environment = this_machine(builder.toolchain.gpu), relevant_environment({})
    models = {model.name: model.facts for model in workload.models}
    folders = [work_tree.of_folder(project.catalog.named(name).folder).digest for name in carried.patches]
    work = (request.test, workload.arguments, workload.operations, workload.margin_percent, models, environment)
    spelled = " ".join((*carried.patches, *(f"{name}={value}" for name, value in carried.settings.items())))
    return Run(
        details=Bisection(good, bad, commits=len(stretch.line) - 1, candidates=len(stretch.candidates)),
        level="ran",
        execution=Execution.UNKNOWN if carried.patches else Execution.NO_PATCH,
        arms=(good[:LABEL_LENGTH], bad[:LABEL_LENGTH]),
        subject=Subject(target=checkout.target.name, checkout=str(checkout.root), commit=bad),
        machine=machine,
        backend=builder.toolchain.backend.name,
        flags=builder.flags,
        environment=environment,
        models=models,
        margin_percent=workload.margin_percent,
        fingerprint=digest(good, bad, builder.configuration, work, spelled, folders, machine.host, machine.device),
    ).noting(spelled and f"Carried along, wherever upstream lacks it: {spelled}.")


def _failure_judge(trials: Trials) -> Judge | None:
    journal = trials.journal
    good = trials.testing(journal.details.good)
    if good.problem:
        raise Failed(f"the tests at {journal.details.good[:9]} prove nothing: {good.problem}. Name another good end.")
    if not journal.details.symptom:
        bad = trials.testing(journal.details.bad)
        journal.update(symptom=symptom_of(good, bad))
        if not journal.details.symptom:
            why = bad.problem or "no case fails there that does not fail at the good end too"
            journal.update(finding=f"No culprit: the bad end shows no new failure ({why}).")
            return None
    return FailureJudge(trials.testing, journal.details.symptom, bool(akin(journal.details.symptom, good.passed)))


def _speed_judge(trials: Trials, limits: RoundLimits) -> Judge | None:
    journal = trials.journal
    ends = journal.details.good, journal.details.bad
    if not journal.details.symptom:
        found = compare_ends(trials.timing, *ends, limits)
        if (row := worst_row(found)) is None:
            journal.update(finding=_why_no_step(found, limits))
            return None
        say(f"following {row}, which changes by {found[row].change_percent:+.1f}%")
        journal.update(symptom=(row,))
    (row,) = journal.details.symptom
    ratios = _stored_ratios(journal.store.get(journal.run.id).samples, trials.workload, row, ends)
    return SpeedJudge(trials.timing, *ends, row, limits, ratios)


def _stored_ratios(samples: Sequence[Sample], workload: Workload, row: str, ends: tuple[str, str]) -> list[float]:
    by_round: dict[int, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_round[sample.round] += [] if sample.contended else [sample]
    speeds = (round_of(own, ends, workload, [row]).get(row, {}) for own in by_round.values())
    return [math.log(it[ends[1]] / it[ends[0]]) for it in speeds if len(it) == len(ends)]


def _why_no_step(found: dict[str, Comparison], limits: RoundLimits) -> str:
    if not found:
        return "No culprit: the two ends have no test in common."
    if all(item.rules_out_a_loss_of(limits.margin_percent) for item in found.values()):
        return f"No culprit: the bad end is not slower by more than {limits.margin_percent:g}% in any test."
    row, item = min(found.items(), key=lambda pair: pair[1].change_percent)
    return (
        f"No culprit: after {item.rounds} rounds the bad end is not surely slower by more than "
        f"{limits.margin_percent:g}%. The worst is {row}, at {item.change_percent:+.1f}%. More --rounds may tell."
    )


def _conclude(project: Project, journal: StoredJournal, stretch: Stretch, finding: Finding) -> None:
    *others, last = finding.suspects
    named, confirmation = f"{last[:9]} ({stretch.titles[last]})", finding.confirmation
    if confirmation is None:
        journal.update(
            finding=f"No culprit: the search ended at {named}, but fresh runs do not show a step there. "
            "The loss may be spread over many commits, or the runs vary too much."
        )
        return
    journal.update(change_percent=confirmation.change_percent, interval_percent=confirmation.interval_percent)
    if others:
        suspects = listed([commit[:9] for commit in finding.suspects], 10)
        words = f"The culprit is one of {suspects}, since all but the last were skipped. Up to the last, "
        journal.update(suspects=finding.suspects, finding=f"{words}{confirmation.words}.")
        return
    words = f"The culprit is {named}. Against its parent, {confirmation.words}."
    if last in stretch.merged:
        with Git.of_repository(project.checkout.root) as git:
            words += f" {ways_inside(git, stretch.merged[last])}"
    journal.update(culprit=last, finding=words)
