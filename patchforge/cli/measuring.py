"""The commands that build, test and measure."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from patchforge.cli import measuring_options, options
from patchforge.cli.output import answer, wants_json
from patchforge.cli.serving import on_option, present, print_results, serve
from patchforge.commands.asm import asm
from patchforge.commands.bench import bench
from patchforge.commands.bisect import MOST_ROUNDS, bisect
from patchforge.commands.profile import profile
from patchforge.commands.requests import (
    AsmRequest,
    BenchRequest,
    BisectRequest,
    BuildRequest,
    CheckRequest,
    GuardOptions,
    ProfileRequest,
    RunRequest,
    TestRequest,
)
from patchforge.commands.run import run, snapshot_for
from patchforge.commands.setup import guard_for
from patchforge.commands.test import build, check, compare_logits, test
from patchforge.devices.backends import BACKENDS, visible_gpus
from patchforge.emulator.work import DEFAULT_BUDGET_S
from patchforge.measure.arms import BuildOptions, ComparisonFlags, MeasuringMode
from patchforge.measure.outputs import DECIDED_GAP
from patchforge.measure.profiling import THRESHOLD_PERCENT
from patchforge.measure.testing import DEFAULT_TIMEOUT_S
from patchforge.patching.project import Project
from patchforge.support import process


@click.command("run", cls=measuring_options.PassingThrough)
@measuring_options.model_option
@click.option("--text", metavar="FILE", help="Also compare the arms' outputs on this text, for each real --model.")
@click.option("--text-model", metavar="FILE", help="For --text: this model instead, which is not benchmarked.")
@click.option("--snapshot", metavar="VERSION", help="Without -C.  [default: the newest that the named patches fit]")
@measuring_options.rounds_option
@measuring_options.gathered(
    "choice", ComparisonFlags, options.patch_names, options.settings, measuring_options.measuring_option
)
@measuring_options.build_or_emulator_options
@measuring_options.guard_options
@options.with_project
@on_option
def run_command(project: Project, addresses: tuple[str, ...], snapshot: str | None, **given: Any) -> int:
    """Apply, check, build, test and bench. It stops at the first stage that fails.

    Without -C it works on a llama.cpp snapshot, which it downloads into its cache.
    Arguments after -- go to the benchmark program.
    """
    if given["text_model"] and not given["text"]:
        raise click.UsageError("--text-model goes with --text.")
    if afresh := not project.is_named:
        project = project.at(snapshot_for(project, given["choice"], snapshot))
    elif snapshot:
        raise click.UsageError("--snapshot and -C each name the checkout. Leave one out.")
    workflow = partial(run, show=None if wants_json() else lambda result: print_results([result]))
    return serve(
        project, workflow, RunRequest(arguments=measuring_options.passed_arguments(), afresh=afresh, **given), addresses
    )


_KERNEL_BACKENDS = [name for name, backend in BACKENDS.items() if backend.needs_gpu or backend.is_emulated]


@click.command("check")
@options.patch_names
@options.settings
@click.option("--backend", type=click.Choice(_KERNEL_BACKENDS), help="[default: a GPU if there is one]")
@options.with_project
@on_option
def check_command(
    project: Project, names: tuple[str, ...], settings: dict[str, str], backend: str | None, addresses: tuple[str, ...]
) -> int:
    """Lift the kernels out of the checkout, before and after the patch, and run them against a reference.

    It needs no upstream build. A wrong result, a mutation that survives or a new spill exits 1.
    """
    return serve(
        project, check, CheckRequest(choice=ComparisonFlags(names, settings), build=BuildOptions(backend)), addresses
    )


@click.command("asm")
@click.option(
    "--arch",
    "architectures",
    multiple=True,
    metavar="ARCH",
    help="Such as sm_90, or all. Repeatable.  [default: gfx1151]",
)
@click.option("--file", "files", multiple=True, metavar="PATTERN", help="Compile only these files. Repeatable.")
@click.option("--show", metavar="KERNEL", help="Print a diff of this kernel's listings. A part of its name will do.")
@measuring_options.asm_options
@options.with_project
def asm_command(project: Project, **given: Any) -> int:
    """Compile the GPU files that read the change, before and after it, and compare their kernels. It needs no GPU.

    With no patch named, it takes your uncommitted edits. New spills or scratch exit 1.
    """
    return present(asm(project, AsmRequest(**given)))


@click.command("build")
@measuring_options.choice_options
@measuring_options.build_or_emulator_options
@options.with_project
@on_option
def build_command(project: Project, addresses: tuple[str, ...], **given: Any) -> int:
    """Build the baseline and the patched sources, outside the checkout.

    A patch that is not applied yet is rendered into the patched arm only.
    """
    return serve(project, build, BuildRequest(**given), addresses)


case_option = click.option(
    "--case", "cases", multiple=True, metavar="SPEC", help="A case of your own, as OP(NAME=VALUE,...). Repeatable."
)


@click.command("test", cls=measuring_options.PassingThrough)
@click.option(
    "-o", "--op", "only", metavar="NAME", help="The operations or tests to run.  [default: the patch's, or all]"
)
@click.option(
    "--timeout",
    type=options.Amount(min=0, min_open=True),
    default=DEFAULT_TIMEOUT_S,
    show_default=True,
    help="Seconds an arm.",
)
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="On the emulator: at most N of each operation's cases, and N derived from them.",
)
@click.option(
    "--budget",
    type=options.Amount(min=0, min_open=True),
    metavar="SECONDS",
    help=f"On the emulator: about how long to spend on cases.  [default: {DEFAULT_BUDGET_S:g}]",
)
@case_option
@click.option(
    "--mutate", "mutates", is_flag=True, help="On the emulator: break each changed line, to see that a case fails."
)
@click.option("-m", "--model", help="Test this model's shapes. With --text: the usual cases, and the model's outputs.")
@click.option("--text", metavar="FILE", help="The text for that comparison.")
@measuring_options.choice_options
@measuring_options.build_or_emulator_options
@options.with_project
@on_option
def test_command(project: Project, addresses: tuple[str, ...], **given: Any) -> int:
    """Run the upstream's own tests on both arms. Arguments after -- go to the test program.

    A crash, a time-out, a run of no case, or a case that only the baseline passes exits 1.
    """
    if given["text"] and not given["model"]:
        raise click.UsageError("--text needs a --model to read it.")
    return serve(project, test, TestRequest(arguments=measuring_options.passed_arguments(), **given), addresses)


class _Bench(measuring_options.PassingThrough):
    """Reads `--arm A B` as `--arm A --arm B`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words: list[str] = []
        for index, word in enumerate(args):
            if word == "--":
                words += args[index:]
                break
            follows_an_arm = words[-2:-1] == ["--arm"] or "".join(words[-1:]).startswith("--arm=")
            words += ["--arm", word] if follows_an_arm and not word.startswith("-") else [word]
        return super().parse_args(ctx, words)


def _counts(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...]:
    words: list[Any] = [] if text is None else text.split(",")
    return tuple(sorted({click.IntRange(1, 256).convert(word, option, context) for word in words}))


@click.command("bench", cls=_Bench)
@click.option("--kernel", is_flag=True, help="Time the lifted kernels alone: seconds, with no upstream build.")
@click.option(
    "--arm", "arms", multiple=True, metavar="NAME...", help="Rank arms of patchforge.toml. The first is the reference."
)
@click.option(
    "-o", "--operation", "operations", metavar="OP", help="Time this operation, such as MUL_MAT, with no model."
)
@case_option
@measuring_options.model_option
@click.option("--sequences", metavar="N,N...", callback=_counts, help="Time so many parallel sequences, as in 1,2,4,8.")
@click.option("--rounds", type=click.IntRange(3, 1000), help="Alternated rounds.  [default: 3; with --arm, 5]")
@click.option("--budget", type=options.Amount(min=0), metavar="SECONDS", help="Add rounds until the verdicts settle.")
@click.option("--margin", type=options.Amount(0, 50), metavar="PERCENT", help="What counts as parity.  [default: 1]")
@click.option("--resume", is_flag=True, help="Add rounds to the latest run of the same comparison, up to --rounds.")
@click.option("--timeout", type=options.Amount(min=0, min_open=True), help="Seconds for one arm on one model.")
@measuring_options.bench_choice_options
@measuring_options.build_or_emulator_options
@measuring_options.guard_options
@options.with_project
@on_option
def bench_command(project: Project, addresses: tuple[str, ...], arms: tuple[str, ...], **given: Any) -> int:
    """Benchmark the arms in alternated rounds. Arguments after -- go to the benchmark program.

    Exits 1 when an arm fails, or a test is slower than in the reference by more than the margin, over its whole
    interval.
    """
    names = tuple(name for word in arms for name in ([word] if word in project.config.arms else word.split(",")))
    request = BenchRequest(arguments=measuring_options.passed_arguments(), arms=names, **given)
    return serve(project, bench, request, addresses)


@click.command("bisect", cls=measuring_options.PassingThrough)
@click.argument("good")
@click.argument("bad")
@click.option("--test", is_flag=True, help="Look for the commit that made a test fail, and not for a loss of speed.")
@click.option("-o", "--operation", "operations", metavar="OP", help="Time or test this operation, with no model.")
@measuring_options.model_option
@click.option(
    "--rounds", type=click.IntRange(3, 1000), help=f"The most rounds for one decision.  [default: {MOST_ROUNDS}]"
)
@click.option(
    "--margin", type=options.Amount(0, 50), metavar="PERCENT", help="The least loss to look for.  [default: 1]"
)
@click.option("--timeout", type=options.Amount(min=0, min_open=True), help="Seconds for one run of a commit.")
@click.option("--restart", is_flag=True, help="Do not resume an unfinished search.")
@measuring_options.gathered("choice", ComparisonFlags, options.patch_names, options.settings)
@measuring_options.build_options
@measuring_options.guard_options
@options.with_project
def bisect_command(project: Project, **given: Any) -> int:
    """Find the commit after GOOD, up to BAD, that made the benchmark slower. Named patches are carried along.

    The checkout is not changed. Arguments after -- go to the benchmark or the tests. Exits 1 if no single commit is
    confirmed.
    """
    return present(bisect(project, BisectRequest(arguments=measuring_options.passed_arguments(), **given)))


_FILE = click.Path(exists=True, dir_okay=False)


@click.command("profile", cls=measuring_options.PassingThrough)
@options.patch_name
@click.option("--from", "trace", type=_FILE, help="Read this trace instead of recording one.")
@click.option(
    "--log",
    type=_FILE,
    help="The run's output, with its phase marks.  [default: beside the trace]",
)
@click.option("--decode-from", "decode_trace", type=_FILE, help="A trace of decode alone; --from is then of prefill.")
@click.option("--phase", type=click.Choice(["prefill", "decode"]), help="The trace holds this phase and nothing else.")
@click.option(
    "--threshold",
    type=options.Amount(0, 100),
    default=THRESHOLD_PERCENT,
    show_default=True,
    metavar="PERCENT",
    help="The least share of GPU time that is worth a patch.",
)
@options.settings
@measuring_options.model_option
@measuring_options.measuring_option
@measuring_options.build_options
@measuring_options.guard_options
@options.with_project
def profile_command(
    project: Project, name: str, settings: dict[str, str], measuring: MeasuringMode, **given: Any
) -> int:
    """The share of GPU time in a patch's kernels, and the verdict: patch or skip.

    It reads --from FILE, or records the command after --, or else the checkout's own benchmark.
    """
    words = measuring_options.passed_arguments()
    if given["trace"] and words:
        raise click.UsageError("give either --from FILE or a command after --.")
    if given["phase"] and (given["log"] or given["decode_trace"]):
        raise click.UsageError("--phase is for a trace of one phase. Leave out --log and --decode-from.")
    if settings and (given["trace"] or words):
        raise click.UsageError("--set shapes the build that `profile` makes itself. Leave it out here.")
    request = ProfileRequest(choice=ComparisonFlags((name,), settings, measuring=measuring), arguments=words, **given)
    return present(profile(project, request))


@click.command("logits")
@click.argument("reference", type=options.EXISTING_FILE)
@click.argument("candidate", type=options.EXISTING_FILE)
@click.option(
    "--gap",
    type=options.Amount(min=0),
    default=DECIDED_GAP,
    show_default=True,
    help="The lead that decides a position.",
)
@options.with_project
def logits_command(project: Project, reference: Path, candidate: Path, gap: float) -> int:
    """Count the positions where the reference was decided and the candidate picks another token.

    Any such mismatch exits 1, as do a NaN in the candidate and a reference with no decided position.
    """
    return present(compare_logits(reference, candidate, gap))


@click.command("guard", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@measuring_options.guard_options
@options.with_project
def guard_command(project: Project, guarding: GuardOptions, words: tuple[str, ...]) -> int:
    """Run a command once the GPU is idle, and again if anything disturbed it.

    Exits with the command's status, or 75 if the GPU stayed busy.
    """
    guard = guard_for(project, guarding, next(iter(visible_gpus()), None))
    to_stderr = wants_json()
    with guard.holding():
        attempts = list(guard.attempts(lambda: process.run_attached(words, stdout_to_stderr=to_stderr)))
    status = attempts[-1][0]
    answer({"exit_code": status, "guarded": guard.guarded, "attempts": len(attempts), "notes": guard.notes}, "")
    return status
