"""`run`: the whole pipeline, on a checkout or on a snapshot."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from patchforge.build.builder import Builder
from patchforge.build.harnesses import HarnessCompiler
from patchforge.commands.asm import asm_stage
from patchforge.commands.requests import RunRequest
from patchforge.commands.setup import built_arms_for, guard_for, lack_of_a_gpu, workload_for
from patchforge.commands.test import device_tests, emulated_tests, text_file
from patchforge.devices import llvm
from patchforge.devices.emulator import emulated_gpu
from patchforge.devices.protocol import Backend
from patchforge.emulator.arms import changes_gpu_code, settings_of
from patchforge.emulator.work import Work
from patchforge.kernels.check import run_check
from patchforge.measure.arms import BuildOptions, ComparisonFlags, design_of
from patchforge.measure.benchmark import Workload, run_benchmark
from patchforge.measure.building import backend_for, builder_for
from patchforge.measure.models import Model, resolve_models, write_missing
from patchforge.measure.outputs import compare_outputs
from patchforge.measure.preparing import prepare
from patchforge.measure.testing import DEFAULT_TIMEOUT_S
from patchforge.patching.catalog import Patch
from patchforge.patching.plan import Plan
from patchforge.patching.project import Project
from patchforge.patching.state import State
from patchforge.reporting.answers import Answer
from patchforge.reporting.exports import document
from patchforge.reporting.patches import describe, warn
from patchforge.results.model import Conclusion, Result, Run
from patchforge.results.payloads import Execution
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, DoesNotFit, listed
from patchforge.support.progress import say
from patchforge.workspace import obtain


def snapshot_for(project: Project, choice: ComparisonFlags, version: str | None) -> Path:
    """That of `version`, or else the newest that fits the patches which are named, or whose parameters are set."""
    with_snapshots = [target for target in project.targets.values() if target.snapshots]
    names = choice.names or [
        patch.name
        for patch in project.catalog.select((), with_snapshots[0].name)
        if choice.settings.keys() & patch.defaults.keys()
    ]
    wanted = {project.catalog.named(name).manifest.target for name in names}
    target = next((target for target in with_snapshots if target.name in wanted), with_snapshots[0])
    for name in names:
        project.catalog.named(name, target.name)
    assert target.snapshots
    if version or not names:
        return obtain.cached_snapshot(target, version or "newest")
    reasons = []
    for candidate in target.snapshots.newest_first:
        folder = obtain.cached_snapshot(target, candidate)
        with project.at(folder).planning() as plan:
            unfit = [status for status in map(plan.status, plan.select(names)) if not status.state.fits]
        if not unfit:
            return folder
        reasons += [f"On {candidate}, {status.name} is {status.state}: {status.reason}" for status in unfit]
        if any(status.state in (State.TOO_OLD, State.FOREIGN) for status in unfit):
            break
        say(f"passing over {target.name} {candidate}, where {unfit[0].name} is {unfit[0].state}")
    raise DoesNotFit("\n".join([*reasons, "No snapshot fits. Name a checkout with -C, or fewer patches."]))


# Of each operation. `test` runs them all.
EMULATED_CASES = 40


def run(project: Project, request: RunRequest, show: Callable[[Result], None] | None = None) -> Answer:
    """`show` gets each stage's result as soon as there is one."""
    store, backend = Store().check(), backend_for(project, request.build)
    with project.planning() as plan:
        apply_chosen(plan, request)
        patches = [plan.catalog.named(name) for name in design_of(plan, request.choice).patches]
        on_a_device = _device_work(project, request, backend, patches, store)
        plan.write()
    say(describe(plan))
    warn(plan)
    results = []
    for result in _stages(project, request, store, on_a_device):
        results.append(result)
        if show:
            show(result)
        if result.run.conclusion is Conclusion.FAILED:
            break
    troubles, root = [result.run for result in results if _is_trouble(result.run)], project.checkout.root
    passed = not troubles
    return Answer(
        {"passed": passed, "root": root, "results": [document(result) for result in results]},
        text=f"{_summary(results, troubles)} The patched checkout is {root}",
        succeeded=passed,
    )


def apply_chosen(plan: Plan, request: RunRequest) -> None:
    held = {patch: presence for patch in plan.in_order(plan.select(())) if (presence := plan.presence(patch))}
    if request.afresh and not any(presence.holds_edits for presence in held.values()):
        for patch in reversed(held):
            plan.take_out(patch)
    plan.apply(request.choice.names, request.choice.settings, keep_present=not request.choice.settings)


def _device_work(
    project: Project, request: RunRequest, backend: Backend, patches: Sequence[Patch], store: Store
) -> Callable[[], Iterator[Result]] | None:
    """Refuses what cannot be done, before the checkout is touched. None: the emulator was asked for."""
    if backend.is_emulated:
        if _asks_for_a_benchmark(request):
            raise BadInput(
                "the emulator runs no model and gives no speed. "
                "Leave out --model, --text, --rounds and arguments after --, or name another backend."
            )
        settings_of(project.checkout)
        emulated_gpu(request.build.architecture)
        llvm.require()
        return None
    lack = lack_of_a_gpu(project, request.build, patches)
    if lack and not project.checkout.layout.emulation and not _asks_for_a_benchmark(request):
        if not all(patch.manifest.harness for patch in patches):
            raise BadInput(lack)
        return partial(_no_stages, lack)
    builder = builder_for(project, request.build)
    builder.toolchain.require_gpu()
    is_timed = project.checkout.layout.bench or _asks_for_a_benchmark(request)
    workload = workload_for(project, request, backend, patches) if is_timed else None
    models = workload.models if workload else []
    if request.text_model:
        models = resolve_models([request.text_model], project.checkout.target, backend.name)
    real = [model for model in models if not model.writer]
    if text_file(request.text, builder) and not real:
        raise BadInput("--text needs a real model, since a synthetic one has no tokenizer. Add --model FILE.")
    return partial(_device_stages, project, request, builder, workload, real, store)


def _stages(
    project: Project, request: RunRequest, store: Store, on_a_device: Callable[[], Iterator[Result]] | None
) -> Iterator[Result]:
    backend = backend_for(project, request.build)
    compiler = HarnessCompiler.for_checking(backend)
    with prepare(project, request.choice) as experiment:
        for patch in experiment.patches:
            yield run_check(experiment, patch, compiler, store)
        yield from asm_stage(project, experiment, backend, store)
        # A build for the CPU would not hold the patch, so it is made only for those who ask.
        is_free = not (backend.needs_gpu or request.build.backend or project.config.build.backend)
        emulates = on_a_device is None or (is_free and changes_gpu_code(experiment))
    if emulates and isinstance(missing := llvm.find(), str):
        say(f"The upstream's tests cannot run on the emulator: {missing}. To get all it needs: {llvm.HOW_TO_GET}.")
        emulates = all(patch.manifest.harness for patch in experiment.patches)
    elif emulates:
        options = request.build if on_a_device is None else BuildOptions(jobs=request.build.jobs)
        yield emulated_tests(project, request.choice, options, Work(DEFAULT_TIMEOUT_S, sample=EMULATED_CASES), store)
    if on_a_device and (not emulates or _asks_for_a_benchmark(request)):
        yield from on_a_device()


def _no_stages(lack: str) -> Iterator[Result]:
    say(f"The upstream's tests and benchmark did not run: {lack}")
    return iter(())


def _asks_for_a_benchmark(request: RunRequest) -> bool:
    return bool(request.models or request.arguments or request.rounds or request.text)


def _device_stages(
    project: Project, request: RunRequest, builder: Builder, workload: Workload | None, real: list[Model], store: Store
) -> Iterator[Result]:
    text, quality = text_file(request.text, builder), project.checkout.layout.quality
    built_arms = built_arms_for(project, request.choice, request.build, quality.targets if text and quality else ())
    yield device_tests(project, request.choice, built_arms, Work(DEFAULT_TIMEOUT_S), store)
    if text:
        yield from (compare_outputs(built_arms, store, it, text, DEFAULT_TIMEOUT_S) for it in real)
    elif quality:
        say("The arms' outputs are not compared. For that, which `pr` needs, add --model FILE --text FILE.")
    if workload is None:
        say(f"Nothing is timed, since {project.checkout.target.name} has no benchmark that runs a model.")
        return
    write_missing(workload.models, project.checkout.target)
    yield run_benchmark(built_arms, store, guard_for(project, request.guarding, builder.toolchain.gpu), workload)


def _is_trouble(run: Run) -> bool:
    """A patch with no harness is left to the tests. The measuring mode may be slower, since it does not ship."""
    is_excused = run.level == "rendered" or (run.conclusion is Conclusion.SLOWER and run.subject.measuring)
    return run.conclusion.is_trouble and not is_excused


def _summary(results: list[Result], troubles: list[Run]) -> str:
    if troubles:
        return f"Not every stage passed: {', '.join(f'{run.kind} came out {run.conclusion}' for run in troubles)}."
    runs = (result.run for result in results if result.run.kind != "asm")
    unseen = dict.fromkeys(run.kind for run in runs if run.execution is not Execution.SEEN)
    caveat = f", but the patched code was not seen to run in {' or '.join(unseen)}" if unseen else ""
    return f"Every stage that ran ({listed(result.run.kind for result in results)}) passed{caveat}."
