"""`check`, `build`, `test` and `logits`: whether a change is right."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from patchforge.build.builder import Builder, Built
from patchforge.build.harnesses import HarnessCompiler, require_lifted_kernels
from patchforge.cases.own import OwnCases
from patchforge.commands.requests import BuildRequest, CheckRequest, TestRequest
from patchforge.commands.setup import built_arms_for, chosen_patches, emulated_arms, lack_of_a_gpu
from patchforge.devices.backends import backend_named
from patchforge.devices.emulator import EMULATOR
from patchforge.emulator.arms import EmulatedArms
from patchforge.emulator.mutating import with_mutations
from patchforge.emulator.testing import run_emulated_tests
from patchforge.emulator.work import DEFAULT_BUDGET_S, Work
from patchforge.kernels.check import run_check
from patchforge.kernels.machine_code import refusal_of
from patchforge.measure.arms import BuildOptions, ComparisonFlags
from patchforge.measure.building import backend_for, builder_for
from patchforge.measure.built_arms import BuiltArms
from patchforge.measure.models import resolve_models, shapes_file, write_missing
from patchforge.measure.outputs import compare_outputs, compare_traces
from patchforge.measure.preparing import Experiment, prepare
from patchforge.measure.testing import run_tests
from patchforge.patching.project import Project
from patchforge.reporting.answers import Answer
from patchforge.reporting.outputs import remarks_on_outputs
from patchforge.results.conclusions import conclusion_of, conclusion_of_outputs
from patchforge.results.model import Case, Conclusion, Result, Run
from patchforge.results.payloads import Tests
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed
from patchforge.support.progress import say


def check(project: Project, request: CheckRequest) -> Answer:
    require_lifted_kernels(backend := backend_named(request.build.backend))
    store, compiler = Store().check(), HarnessCompiler.for_checking(backend)
    with prepare(project, request.choice) as experiment:
        return Answer.of([run_check(experiment, patch, compiler, store) for patch in experiment.required_patches()])


_UNITS_COMPILED = 2
_TOLD = ("arm", "binaries", "cached", "seconds", "compiled", "compiler")


def build(project: Project, request: BuildRequest) -> Answer:
    if backend_for(project, request.build).is_emulated:
        return _emulated_build(project, request)
    built_arms = built_arms_for(project, request.choice, request.build, probed=False)
    backend, measuring = built_arms.toolchain.backend, built_arms.experiment.subject.measuring
    notes = [*([f"Measuring mode: {measuring}."] if measuring else []), *built_arms.experiment.notes]
    if all(map(built_arms.mirrors_the_reference, built_arms.candidates)):
        notes.append(f"Both arms are the same binaries: the {backend} build does not reach the change.")
    return _answer(backend.name, [arm.built for arm in built_arms.arms], notes)


def _emulated_build(project: Project, request: BuildRequest) -> Answer:
    """Every unit that reads a changed file, since `test` compiles only those that its cases call."""
    built = []
    with emulated_arms(project, request.choice, request.build) as arms:
        compiler = arms.patched.setup.compiler
        for arm in (arms.reference, arms.patched):
            started, before = time.monotonic(), len(compiler.compiled)
            arm.start(arm.code.units_reading(arm.watched))
            compiled, seconds = len({*compiler.compiled[before:]}), time.monotonic() - started
            built.append(Built(arm.label, compiler.folder, not compiled, seconds, compiled, compiler.version))
    return _answer(EMULATOR.name, built, list(arms.experiment.notes))


def _answer(backend: str, arms: list[Built], notes: list[str]) -> Answer:
    lines = [
        f"{arm.arm}: {'unchanged' if arm.cached else f'{arm.compiled} files in {arm.seconds:.0f} s'}, {arm.binaries}"
        for arm in arms
    ]
    return Answer(
        {"backend": backend, "arms": [{key: getattr(arm, key) for key in _TOLD} for arm in arms], "notes": notes},
        text="\n".join(lines + notes),
    )


def test(project: Project, request: TestRequest) -> Answer:
    work = _work_of(project, request)
    if backend_for(project, request.build).is_emulated:
        if request.text:
            raise BadInput("the emulator runs no model. Leave out --text to test its shapes, or name another backend.")
        return Answer.of([emulated_tests(project, request.choice, request.build, work, Store().check())])
    if request.mutates:
        raise BadInput("--mutate is for the emulator. Add `--backend emulator`, or leave it out.")
    if request.sample or request.budget:
        flag = "--sample" if request.sample else "--budget"
        raise BadInput(f"{flag} is for the emulator. Add `--backend emulator`, or narrow the cases with -o.")
    if not request.choice.baseline and (
        lack := lack_of_a_gpu(project, request.build, chosen_patches(project, request.choice))
    ):
        raise BadInput(lack)
    store, builder, checkout = Store().check(), builder_for(project, request.build), project.checkout
    text = text_file(request.text, builder)
    builder.toolchain.require_gpu()
    models = resolve_models([request.model or ""], checkout.target, builder.toolchain.backend.name) if text else []
    write_missing(models, checkout.target)
    targets = builder.checkout.part(checkout.layout.quality, "a comparison of outputs").targets if models else ()
    built_arms = built_arms_for(project, request.choice, request.build, targets, own_cases=bool(work.own))
    results = [device_tests(project, request.choice, built_arms, work, store)]
    if text:
        results.append(compare_outputs(built_arms, store, models[0], text, request.timeout))
    return Answer.of(results)


def _work_of(project: Project, request: TestRequest) -> Work:
    own = OwnCases(request.cases, None if request.text else shapes_file(request.model, project.checkout.target))
    if own and (request.only or request.sample or request.arguments):
        flag = "--case" if request.cases else "--model without --text"
        raise BadInput(f"{flag} names all that runs. Leave out -o, --sample and the arguments after --.")
    if request.budget and (request.sample or request.cases):
        raise BadInput("--sample and --case say how much runs. Leave out --budget.")
    budget = request.budget or DEFAULT_BUDGET_S
    return Work(request.timeout, request.only, request.arguments, request.sample, budget, own, mutates=request.mutates)


def text_file(name: str | None, builder: Builder) -> Path | None:
    if not name:
        return None
    if not (text := Path(name)).is_file():
        raise BadInput(f"the text {name} is not a file. Check the path.")
    tokens = builder.checkout.part(builder.checkout.layout.quality, "a comparison of outputs").min_tokens
    if (size := text.stat().st_size) < tokens:
        raise BadInput(f"the text {name} has {size} bytes, too few for {tokens:,} tokens. Name a longer one.")
    return text


def device_tests(project: Project, choice: ComparisonFlags, built_arms: BuiltArms, work: Work, store: Store) -> Result:
    def against(other: ComparisonFlags) -> Result:
        others = built_arms_for(project, other, built_arms.candidate.prepared.arm.build, own_cases=bool(work.own))
        return device_tests(project, other, others, work, store)

    run = run_tests(built_arms, store, work.arguments, work.only, work.timeout, work.own)
    return _finished(run, (), built_arms.experiment, choice, against, store)


def emulated_tests(
    project: Project, choice: ComparisonFlags, options: BuildOptions, work: Work, store: Store
) -> Result:
    with emulated_arms(project, choice, options) as arms:
        started = time.monotonic()
        run, cases = run_emulated_tests(arms, work)
        seconds = time.monotonic() - started
        if (
            conclusion := conclusion_of(Result(replace(run, finished=True), cases=tuple(cases)))
        ) is not Conclusion.FAILED:
            _require_that_it_compiles(arms)
        if work.mutates and conclusion is Conclusion.PASSED:
            run = with_mutations(run, arms, work, seconds)
    assert isinstance(run.details, Tests)
    same_work = dataclasses.replace(work, only=None if work.own else run.details.only, mutates=False)
    return _finished(
        run, cases, arms.experiment, choice, lambda it: emulated_tests(project, it, options, same_work, store), store
    )


def _require_that_it_compiles(arms: EmulatedArms) -> None:
    """The emulator's compiler takes much that AMD's does not, such as a kernel that calls the host."""
    build, setup = arms.patched, arms.patched.setup
    launching = [unit for unit, sides in build.loader.libraries.items() if "device" in sides]
    units = dict.fromkeys((*arms.changed_units, *filter(build.is_watched, reversed(launching))))
    if error := refusal_of(arms.experiment, list(units)[:_UNITS_COMPILED], setup.gpu.architecture, setup.defines):
        raise Failed(f"the {build.label} arm does not compile for {setup.gpu.architecture}:\n{error}")


def _finished(
    run: Run,
    cases: Sequence[Case],
    experiment: Experiment,
    choice: ComparisonFlags,
    against: Callable[[ComparisonFlags], Result],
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


_LISTED = 20


def compare_logits(reference: Path, candidate: Path, gap: float) -> Answer:
    found, mismatches = compare_traces(reference, candidate, gap)
    conclusion = conclusion_of_outputs(found)
    lines = [
        f"{found.positions} positions, {found.decided_positions} decided; "
        f"{found.mismatches} mismatches, {found.decided_mismatches} of them decided",
        *(f"  chunk {chunk}, position {at}: {old} became {new}" for chunk, at, old, new in mismatches[:_LISTED]),
        *remarks_on_outputs(found),
    ]
    document = {**msgspec.structs.asdict(found), "decided_mismatches_at": mismatches, "conclusion": conclusion}
    return Answer(document, text="\n".join(lines), succeeded=not conclusion.is_trouble)
