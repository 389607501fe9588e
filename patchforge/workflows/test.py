"""`test`."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from patchforge.emulation.testing import Work, run_emulated_tests
from patchforge.experiment.arms import BuildOptions, Choice
from patchforge.experiment.builder import Builder
from patchforge.experiment.building import backend_for, builder_for
from patchforge.experiment.lineup import Lineup
from patchforge.experiment.models import resolve_models, write_missing
from patchforge.experiment.preparing import Experiment
from patchforge.experiment.quality import compare_outputs
from patchforge.experiment.testing import run_tests
from patchforge.project import Project
from patchforge.results.model import Case, Result, Run
from patchforge.results.payloads import Tests
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.support.progress import say
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import emulated_arms, lineup_for
from patchforge.workflows.requests import TestRequest


def test(project: Project, request: TestRequest) -> Answer:
    if backend_for(project, request.build).is_emulated:
        return _emulated(project, request)
    if request.sample:
        raise BadInput("--sample is for the emulator. Add `--backend emulator`, or narrow the cases with -o.")
    store, builder, checkout = Store().check(), builder_for(project, request.build), project.checkout
    text = text_file(request.text, builder)
    builder.toolchain.require_gpu()
    models = resolve_models([request.model], checkout.target, builder.toolchain.backend.name) if request.model else []
    write_missing(models, checkout.target)
    targets = builder.checkout.part(checkout.layout.quality, "a comparison of outputs").targets if models else ()
    lineup = lineup_for(project, request.choice, request.build, targets)
    work = Work(request.timeout, request.only, request.arguments)
    results = [device_tests(project, request.choice, lineup, work, store)]
    if text:
        results.append(compare_outputs(lineup, store, models[0], text, request.timeout))
    return Answer.of(results)


def text_file(name: str | None, builder: Builder) -> Path | None:
    if not name:
        return None
    if not (text := Path(name)).is_file():
        raise BadInput(f"the text {name} is not a file. Check the path.")
    tokens = builder.checkout.part(builder.checkout.layout.quality, "a comparison of outputs").min_tokens
    if (size := text.stat().st_size) < tokens:
        raise BadInput(f"the text {name} has {size} bytes, too few for {tokens:,} tokens. Name a longer one.")
    return text


def device_tests(project: Project, choice: Choice, lineup: Lineup, work: Work, store: Store) -> Result:
    def against(other: Choice) -> Result:
        return device_tests(project, other, lineup_for(project, other, lineup.featured.prepared.arm.build), work, store)

    run = run_tests(lineup, store, work.arguments, work.only, work.timeout)
    return _finished(run, (), lineup.experiment, choice, against, store)


def emulated_tests(project: Project, choice: Choice, options: BuildOptions, work: Work, store: Store) -> Result:
    with emulated_arms(project, choice, options) as arms:
        run, cases = run_emulated_tests(arms, work)
    assert isinstance(run.details, Tests)
    same_work = dataclasses.replace(work, only=run.details.only)
    return _finished(
        run, cases, arms.experiment, choice, lambda it: emulated_tests(project, it, options, same_work, store), store
    )


def _emulated(project: Project, request: TestRequest) -> Answer:
    if request.model:
        raise BadInput("the emulator runs no model. Leave out --model and --text, or name another backend.")
    store, work = Store().check(), Work(request.timeout, request.only, request.arguments, request.sample)
    return Answer.of([emulated_tests(project, request.choice, request.build, work, store)])


def _finished(
    run: Run,
    cases: Sequence[Case],
    experiment: Experiment,
    choice: Choice,
    against: Callable[[Choice], Result],
    store: Store,
) -> Result:
    """What fails in both arms is upstream's only if the last commit has it too, so that is asked where it may not."""
    tests = run.details
    assert isinstance(tests, Tests)
    faults = tests.emulated.upstream_faults if tests.emulated else ()
    edited = experiment.uncommitted_paths() if (tests.shared_failures or faults) and not choice.baseline else []
    faults = tuple(fault for fault in faults if fault.place.rpartition(":")[0] in edited)
    if edited and (tests.shared_failures or faults):
        say("both arms fail alike and have uncommitted edits, so the last commit is tested too")
        other = against(dataclasses.replace(choice, names=tuple(it.name for it in experiment.patches), baseline="HEAD"))
        theirs = other.run.details
        assert isinstance(theirs, Tests)
        new_faults = {(it.kind, it.code) for it in theirs.emulated.new_faults} if theirs.emulated else set()
        own = [name for name in tests.shared_failures if name in theirs.new_failures]
        own += [fault.first_case for fault in faults if (fault.kind, fault.code) in new_faults]
        run = replace(run, details=replace(tests, uncommitted_failures=tuple(dict.fromkeys(own))))
        run = run.noting(f"Both arms have uncommitted edits. The result {other.run.id} is against the last commit.")
    return store.finish(run, cases)
