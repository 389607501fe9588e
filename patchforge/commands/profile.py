"""`profile`, and the same verdict for `apply --profile`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from patchforge.commands.requests import ProfileRequest
from patchforge.commands.setup import guard_for
from patchforge.devices.backends import visible_gpus
from patchforge.measure.building import build_arms, builder_for
from patchforge.measure.built_arms import Call
from patchforge.measure.models import resolve_models, write_missing
from patchforge.measure.preparing import prepare
from patchforge.measure.profiling import (
    THRESHOLD_PERCENT,
    Phases,
    backend_with_profiler,
    profile_of,
    read_phases,
    record,
    shares_of,
)
from patchforge.patching.catalog import Patch
from patchforge.patching.project import Project
from patchforge.reporting import markdown
from patchforge.reporting.answers import Answer
from patchforge.reporting.details import share_of
from patchforge.reporting.exports import document
from patchforge.reporting.views import view_of
from patchforge.results.model import PatchUse, Result, Run, Subject
from patchforge.results.payloads import Payload, Shares
from patchforge.results.provenance import this_machine
from patchforge.results.store import Store
from patchforge.support import cache, process
from patchforge.support.errors import BadInput
from patchforge.support.progress import say


@dataclass(frozen=True)
class ProfileDecision:
    """What a trace says of some patches: the settings that limit them to its kernels, or the verdict against one."""

    settings: dict[str, str]
    verdict: Answer | None = None
    refusal: str = ""


def profile(project: Project, request: ProfileRequest) -> Answer:
    store, patch = Store().check(), project.catalog.named(request.choice.names[0])
    profile_of(patch)
    log, decode_trace = (Path(name) if name else None for name in (request.log, request.decode_trace))
    if request.trace:
        run, trace = _run_of_file(patch), Path(request.trace)
    elif request.arguments:
        run, trace = _record_command(project, patch, request)
    else:
        run, trace, decode_trace = _record_benchmark(project, patch, request)
    phases = read_phases(trace, project.target(patch.manifest.target).phase_marks, log, decode_trace)
    if request.phase:
        phases = Phases(phases.whole, **{request.phase: phases.whole})
    return _as_markdown(_judged(store, run, patch, phases, request.threshold, trace)[0])


def gate(project: Project, names: Sequence[str], trace: Path, threshold: float | None) -> ProfileDecision:
    target = project.checkout.target
    with project.planning() as plan:
        patches = [patch for patch in plan.wanted(names) if patch.manifest.profile]
    if not patches:
        raise BadInput("none of these patches has a [profile] table, so --profile cannot judge them. Leave it out.")
    threshold = THRESHOLD_PERCENT if threshold is None else threshold
    phases, settings = read_phases(trace, target.phase_marks), {}
    for patch in patches:
        result, shares = _judged(Store(), _run_of_file(patch), patch, phases, threshold, trace)
        share = f"{patch.name}: its kernels take {share_of(shares)} of GPU time ({shares.window})"
        if shares.verdict == "skip":
            return ProfileDecision(
                {}, _as_markdown(result), f"{share}, under the threshold of {threshold:g}%. Nothing was written."
            )
        unknown = (
            f"The trace does not show {profile_of(patch).phase} apart, so whether it is worth applying is unknown."
        )
        for line in (share, *([unknown] if shares.verdict == "unknown" else result.run.notes)):
            say(line)
        if parameter := profile_of(patch).parameter:
            settings[parameter] = ",".join(shares.selected)
    return ProfileDecision(settings)


def _judged(
    store: Store, run: Run, patch: Patch, phases: Phases, threshold: float, trace: Path
) -> tuple[Result, Shares]:
    shares, notes = shares_of(patch, phases, threshold)
    shares = replace(shares, trace=trace.name if run.level == "imported" else str(trace))
    return store.finish(replace(run, details=shares).noting(*notes)), shares


def _as_markdown(result: Result) -> Answer:
    """So that it can be posted as it stands."""
    return Answer(document(result), text=markdown.view(view_of(result)), succeeded=not result.run.conclusion.is_trouble)


def _run_of_file(patch: Patch) -> Run:
    subject = Subject(target=patch.manifest.target, patches=(PatchUse(patch.name),))
    return Run(details=Payload(), level="imported", subject=subject)


def _folder(run: Run, name: str) -> Path:
    return cache.TRACES.use() / f"{run.id}-{name}"


def _record_command(project: Project, patch: Patch, request: ProfileRequest) -> tuple[Run, Path]:
    gpu, words = next(iter(visible_gpus()), None), request.arguments
    backend, guard = backend_with_profiler(gpu), guard_for(project, request.guarding, gpu)
    layouts = project.target(patch.manifest.target).layouts
    environment = {name: value for layout in layouts for name, value in layout.profile_environment.items()}
    run = replace(_run_of_file(patch), level="ran", machine=this_machine(gpu), commands=(words,), guarded=guard.guarded)

    def execute(log: Path, launcher: Sequence[str]) -> process.Finished:
        return process.run([*launcher, *words], env=environment, log=log)

    with guard.holding():
        return run.noting(*guard.notes), guard.clean(partial(record, backend, _folder(run, "all"), execute))


def _record_benchmark(project: Project, patch: Patch, request: ProfileRequest) -> tuple[Run, Path, Path | None]:
    builder, layout = builder_for(project, request.build), project.checkout.layout
    gpu, program = builder.toolchain.gpu, builder.checkout.part(layout.bench, "a benchmark")
    backend, guard = backend_with_profiler(gpu), guard_for(project, request.guarding, gpu)
    names = request.models[:1] or project.config.bench.models[:1]
    model = resolve_models(names, project.checkout.target, backend.name, [patch])[0]
    write_missing([model], project.checkout.target)
    with prepare(project, request.choice, request.build) as experiment:
        # The question is about the code as it is, unless the patch adds kernels whose place must be shown.
        built_arms = build_arms(project, experiment, [experiment.labels[-1 if profile_of(patch).prefill_only else 0]])
    calls = {
        phase: Call(program, arguments, {"model": model.path}, program.probe_environment | layout.profile_environment)
        for phase, arguments in (program.phases or {"all": ()}).items()
    }
    run = built_arms.new_run(Payload(), list(calls.values()))
    with guard.holding():
        traces = {
            phase: guard.clean(partial(record, backend, _folder(run, phase), partial(built_arms.candidate.run, call)))
            for phase, call in calls.items()
        }
    run = replace(run, models={model.name: model.facts}, guarded=guard.guarded).noting(*guard.notes)
    return run, traces.get("prefill", next(iter(traces.values()))), traces.get("decode")
