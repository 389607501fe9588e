from pathlib import Path

import click

from patchforge.cli import comparing, options
from patchforge.cli.comparing import BuildOptions
from patchforge.cli.remote import elsewhere
from patchforge.experiment.arms import Choice
from patchforge.experiment.models import resolve_models
from patchforge.experiment.quality import compare_outputs
from patchforge.experiment.testing import DEFAULT_TIMEOUT_S, run_tests
from patchforge.project import Project
from patchforge.results.store import Store


@click.command(cls=comparing.PassingThrough)
@click.option("-o", "--op", "only", metavar="NAME", help="The operations or tests to run.  [default: MUL_MAT_ID]")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_TIMEOUT_S,
    show_default=True,
    help="Seconds an arm.",
)
@click.option("-m", "--model", help="With --text: also compare the two arms' outputs on this model.")
@click.option("--text", type=options.EXISTING_FILE, help="The text for that comparison.")
@comparing.choice_options
@comparing.build_options
@options.with_project
@elsewhere
def command(
    project: Project,
    choice: Choice,
    build: BuildOptions,
    only: str | None,
    timeout: float,
    model: str | None,
    text: Path | None,
) -> int:
    """Run the upstream's own tests on both arms. Arguments after -- go to the test program.

    A crash, a time-out, a run of no case, or a failure that the baseline does not share exits 1.
    """
    if bool(model) != bool(text):
        raise click.UsageError("--model and --text go together.")
    store, builder = Store().check(), build.builder(project)
    builder.toolchain.require_gpu()
    checkout = project.checkout
    models = resolve_models([model], checkout.target, builder.toolchain.backend.name) if model else []
    targets = builder.part(checkout.layout.quality, "a comparison of outputs").targets if model else ()
    with comparing.built_arms(project, choice, builder, targets) as built:
        results = [run_tests(built, store, comparing.passed_arguments(), only, timeout)]
        if text:
            results.append(compare_outputs(built, store, models[0], text, timeout))
        return comparing.present(results)
