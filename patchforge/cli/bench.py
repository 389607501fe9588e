from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.serving import on_option, serve
from patchforge.project import Project
from patchforge.workflows.bench import bench
from patchforge.workflows.requests import BenchRequest


@click.command(cls=comparing.PassingThrough)
@click.option("--kernel", is_flag=True, help="Time the lifted kernels alone: seconds, with no upstream build.")
@comparing.model_option
@comparing.rounds_option
@click.option("--margin", type=options.Amount(0, 50), metavar="PERCENT", help="What counts as parity.  [default: 1]")
@click.option("--resume", is_flag=True, help="Add rounds to the latest run of the same comparison, up to --rounds.")
@click.option("--timeout", type=options.Amount(min=0, min_open=True), help="Seconds for one arm on one model.")
@comparing.bench_choice_options
@comparing.build_or_emulator_options
@comparing.guard_options
@options.with_project
@on_option
def command(project: Project, addresses: tuple[str, ...], **given: Any) -> int:
    """Benchmark both arms in alternated rounds. Arguments after -- go to the benchmark program.

    Exits 1 when a test is slower by more than the margin, over its whole interval.
    """
    return serve(project, bench, BenchRequest(arguments=comparing.passed_arguments(), **given), addresses)
