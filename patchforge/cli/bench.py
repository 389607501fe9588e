from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.serving import on_option, serve
from patchforge.project import Project
from patchforge.workflows.bench import bench
from patchforge.workflows.requests import BenchRequest


class _Bench(comparing.PassingThrough):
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


@click.command(cls=_Bench)
@click.option("--kernel", is_flag=True, help="Time the lifted kernels alone: seconds, with no upstream build.")
@click.option(
    "--arm", "arms", multiple=True, metavar="NAME...", help="Rank arms of patchforge.toml. The first is the reference."
)
@click.option(
    "-o", "--operation", "operations", metavar="OP", help="Time this operation, such as MUL_MAT, with no model."
)
@comparing.model_option
@click.option("--rounds", type=click.IntRange(3, 1000), help="Alternated rounds.  [default: 3; with --arm, 5]")
@click.option("--budget", type=options.Amount(min=0), metavar="SECONDS", help="Add rounds until the verdicts settle.")
@click.option("--margin", type=options.Amount(0, 50), metavar="PERCENT", help="What counts as parity.  [default: 1]")
@click.option("--resume", is_flag=True, help="Add rounds to the latest run of the same comparison, up to --rounds.")
@click.option("--timeout", type=options.Amount(min=0, min_open=True), help="Seconds for one arm on one model.")
@comparing.bench_choice_options
@comparing.build_or_emulator_options
@comparing.guard_options
@options.with_project
@on_option
def command(project: Project, addresses: tuple[str, ...], arms: tuple[str, ...], **given: Any) -> int:
    """Benchmark the arms in alternated rounds. Arguments after -- go to the benchmark program.

    Exits 1 when an arm fails, or a test is slower than in the reference by more than the margin, over its whole
    interval.
    """
    names = tuple(name for word in arms for name in ([word] if word in project.config.arms else word.split(",")))
    request = BenchRequest(arguments=comparing.passed_arguments(), arms=names, **given)
    return serve(project, bench, request, addresses)
