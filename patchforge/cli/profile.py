from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from patchforge.backends.registry import visible_gpus
from patchforge.cli import comparing, options
from patchforge.cli.comparing import BuildOptions, GuardOptions
from patchforge.cli.gate import print_verdict, run_of_file, threshold_option
from patchforge.experiment.arms import Choice, MeasuringMode, prepare
from patchforge.experiment.models import resolve_models
from patchforge.experiment.programs import BuiltArms
from patchforge.patching.catalog import Patch
from patchforge.profiling import profilers
from patchforge.profiling.shares import profile_of, read_phases, with_verdict
from patchforge.project import Project
from patchforge.results.model import PATCHED, Result, Run
from patchforge.results.provenance import this_machine
from patchforge.results.store import Store
from patchforge.support import paths, process


@click.command(cls=comparing.PassingThrough)
@options.patch_name
@click.option("--from", "trace", type=options.EXISTING_FILE, help="Read this trace instead of recording one.")
@click.option(
    "--log",
    type=options.EXISTING_FILE,
    help="The run's output, with its phase marks.  [default: beside the trace]",
)
@click.option("--decode-from", type=options.EXISTING_FILE, help="A trace of decode alone; --from is then of prefill.")
@threshold_option
@options.settings
@comparing.model_option
@comparing.measuring_option
@comparing.build_options
@comparing.guard_options
@options.with_project
def command(
    project: Project,
    name: str,
    trace: Path | None,
    log: Path | None,
    decode_from: Path | None,
    threshold: float,
    settings: dict[str, str],
    models: tuple[str, ...],
    measuring: MeasuringMode,
    build: BuildOptions,
    guarding: GuardOptions,
) -> int:
    """The share of GPU time in a patch's kernels, and the verdict: patch or skip.

    It reads --from FILE, or records the command after --, or else the checkout's own benchmark.
    """
    store, patch, words = Store().check(), project.catalog.named(name), comparing.passed_arguments()
    profile_of(patch)
    if trace and words:
        raise click.UsageError("give either --from FILE or a command after --.")
    if settings and (trace or words):
        raise click.UsageError("--set shapes the build that `profile` makes itself. Leave it out here.")
    if trace:
        run = run_of_file(patch, trace)
    elif words:
        run, trace = _record_command(project, patch, words, guarding)
    else:
        run, trace, decode_from = _record_benchmark(
            project, Choice((name,), settings, measuring=measuring), models, build, guarding
        )
    run = with_verdict(run, patch, read_phases(trace, log, decode_from), threshold)
    store.save(run)
    print_verdict(Result(run))
    return 1 if run.passed is False else 0


def _folder(run: Run, name: str) -> Path:
    return paths.cache_dir() / "traces" / f"{run.id}-{name}"


def _record_command(project: Project, patch: Patch, words: tuple[str, ...], guarding: GuardOptions) -> tuple[Run, Path]:
    gpu = next(iter(visible_gpus()), None)
    profiler, guard = profilers.profiler_for(gpu), guarding.guard(project, gpu)
    layouts = project.target(patch.manifest.target).layouts
    environment = {name: value for layout in layouts for name, value in layout.profile_environment.items()}
    run = replace(run_of_file(patch, None), level="ran", machine=this_machine(gpu), commands=(words,))
    with guard.holding():
        trace = guard.clean(
            lambda: profilers.record(
                profiler,
                words,
                _folder(run, "all"),
                lambda argv, log: process.run(argv, env=environment, log=log),
            )
        )
    return replace(run, guarded=guard.guarded, notes=(*guard.notes, f"The trace is {trace}")), trace


def _record_benchmark(
    project: Project, choice: Choice, models: tuple[str, ...], build: BuildOptions, guarding: GuardOptions
) -> tuple[Run, Path, Path | None]:
    builder, layout = build.builder(project), project.checkout.layout
    gpu, program = builder.toolchain.gpu, builder.part(layout.bench, "a benchmark")
    profiler, guard = profilers.profiler_for(gpu), guarding.guard(project, gpu)
    model = resolve_models(
        models[:1] or project.config.bench.models[:1], project.checkout.target, builder.toolchain.backend.name
    )[0]
    with prepare(project, choice, builder.toolchain.backend.name) as arms:
        # The gate asks about the code as it is, unless the patch adds kernels whose place must be shown.
        arm = arms.patched if any(profile_of(patch).prefill_only for patch in arms.patches) else arms.baseline
        built = BuiltArms.of_one(arms, builder, arm)
    environment = (
        built.environment(program.environment, PATCHED) | program.probe_environment | layout.profile_environment
    )
    run = replace(built.new_run("profile", environment), models={model.name: model.facts})

    def execute(argv: list[str], log: Path) -> process.Finished:
        return built.execute(argv, PATCHED, environment, log, None)

    traces = {}
    with guard.holding():
        for phase, arguments in (program.phases or {"all": ()}).items():
            argv = built.command(program, arguments, PATCHED, model=model.path)
            traces[phase] = guard.clean(partial(profilers.record, profiler, argv, _folder(run, phase), execute))
            run = replace(run, commands=(*run.commands, built.portable(argv)))
    first = next(iter(traces.values()))
    return (
        replace(run, guarded=guard.guarded, notes=guard.notes),
        traces.get("prefill", first),
        traces.get("decode"),
    )
