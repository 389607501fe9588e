"""The `tune` command. What it writes into the user's folders is written here, also after a search elsewhere."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from patchforge.authoring.drafts import Draft
from patchforge.authoring.folders import home_of_patches
from patchforge.authoring.varying import vary
from patchforge.cli import measuring_options, options
from patchforge.cli.measuring import case_option
from patchforge.cli.serving import on_option, serve
from patchforge.commands.requests import TuneRequest
from patchforge.commands.tune import tune
from patchforge.measure.arms import ComparisonFlags, MeasuringMode
from patchforge.measure.models import SYNTHETIC
from patchforge.patching.project import Project
from patchforge.reporting.patches import warn
from patchforge.results.model import Result
from patchforge.results.payloads import Tuning
from patchforge.support.errors import BadInput
from patchforge.support.progress import say


@click.command("tune", cls=measuring_options.PassingThrough)
@click.argument("name", metavar="[PATCH]", required=False, shell_complete=options.complete_patch)
@measuring_options.model_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="With no patch: the folder of your patches.  [default: the first configured, else ./patches]",
)
@options.settings_option("--set", "settings", "Hold a parameter fixed.")
@click.option(
    "--vary", "varied", multiple=True, metavar="CODE", help="Make a literal a parameter, as in 'nwarps = {2,4,8}'."
)
@click.option("-o", "--operation", "operations", metavar="OP", help="Time this operation, with no harness or model.")
@case_option
@click.option("--budget", type=options.Amount(min=0), default=1800, show_default=True, metavar="SECONDS")
@click.option("--leaders", type=click.IntRange(1, 20), default=3, show_default=True, help="Variants to measure again.")
@click.option("--restart", is_flag=True, help="Do not resume an unfinished search.")
@click.option("--rounds", type=click.IntRange(3, 1000), help="Alternated rounds.  [default: 3; to confirm tables, 5]")
@measuring_options.measuring_option
@measuring_options.build_or_emulator_options
@measuring_options.guard_options
@options.with_project
@on_option
def tune_command(
    project: Project,
    name: str | None,
    out: Path | None,
    settings: dict[str, str],
    varied: tuple[str, ...],
    measuring: MeasuringMode,
    addresses: tuple[str, ...],
    **given: Any,
) -> int:
    """Search the launch tables for --model on this GPU, and write a patch. Or search a patch's parameters.

    The checkout is not changed. Arguments after -- go to the benchmark.
    On the emulator every variant is checked and run, and none is timed.
    """
    given["arguments"] = measuring_options.passed_arguments()
    if name is None:
        if not given["models"]:
            raise click.UsageError("name a patch, or give --model to tune the launch tables for it.")
        if settings or varied or given["operations"] or given["cases"] or measuring != "auto":
            raise click.UsageError("--set, --vary, -o, --case and --measuring are for a patch. Name one.")
        return _tune_tables(project, out, addresses, given)
    if out:
        raise click.UsageError("--out is for launch tables. Leave out the patch, or --out.")
    if varied:
        with project.planning() as plan:
            vary(plan, name, varied, settings)
        warn(plan)
        del project.catalog
    choice = ComparisonFlags((name,), settings, measuring=measuring)
    return serve(project, tune, TuneRequest(choice=choice, apply_flags=project.flags, **given), addresses)


def _tune_tables(project: Project, out: Path | None, addresses: Sequence[str], given: dict[str, Any]) -> int:
    if len(set(addresses)) > 1:
        raise click.UsageError("a patch is for one machine's GPU. Give --on once.")
    home = out.resolve() if out else home_of_patches(project.folders, project.checkout.root)
    if not os.access(nearest := next(it for it in (home, *home.parents) if it.exists()), os.W_OK) or nearest.is_file():
        raise BadInput(f"cannot write a patch into {home}. Name another folder with --out.")
    # Its patches may be applied.
    flags, project = project.with_patches(home).flags, project.with_patches(home) if home.is_dir() else project
    stem = re.sub(
        r"[^a-z\d_]+", "-", Path(given["models"][0]).name.removeprefix(SYNTHETIC).lower().removesuffix(".gguf")
    )
    names = (f"tuned-{stem[:60].strip('-')}" + f"-{number}" * (number > 1) for number in itertools.count(1))
    name = next(it for it in names if it not in project.catalog.patches and not (home / it).exists())

    def keep(results: Sequence[Result]) -> None:
        for tuning in (it.run.details for it in results):
            if isinstance(tuning, Tuning) and tuning.patch:
                if (home / name).exists():
                    raise BadInput(
                        f"{home / name} has appeared meanwhile, and stays. `results show --json` has the patch."
                    )
                with project.planning() as plan:
                    plan.write(outside=Draft(name, tuning.patch).writes(home / name))
                say(f"wrote {home / name}")

    request = TuneRequest(choice=ComparisonFlags(), apply_flags=flags, new_name=name, **given)
    return serve(project, tune, request, addresses, keep)
