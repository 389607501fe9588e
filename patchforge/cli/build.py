import click

from patchforge.cli import comparing, options
from patchforge.cli.comparing import BuildOptions
from patchforge.cli.output import answer
from patchforge.cli.remote import elsewhere
from patchforge.experiment.arms import Choice
from patchforge.project import Project


@click.command()
@comparing.choice_options
@comparing.build_options
@options.with_project
@elsewhere
def command(project: Project, choice: Choice, build: BuildOptions) -> None:
    """Build the baseline and the patched sources, outside the checkout.

    A patch that is not applied yet is rendered into the patched arm only.
    """
    builder = build.builder(project)
    with comparing.built_arms(project, choice, builder) as built:
        builds, measuring = list(built.builds.values()), built.arms.subject.measuring
        notes = [f"Measuring mode: {measuring}."] if measuring else []
        notes += built.arms.notes
        if built.identical:
            notes.append(
                f"Both arms are the same binaries: the {builder.toolchain.backend} build does not reach the change."
            )
    arms = [
        {
            "arm": item.arm,
            "binaries": item.binaries,
            "cached": item.cached,
            "seconds": item.seconds,
            "compiled": item.compiled,
        }
        for item in builds
    ]
    lines = [
        f"{item.arm}: {'unchanged' if item.cached else f'{item.compiled} files in {item.seconds:.0f} s'}, "
        f"{item.binaries}"
        for item in builds
    ]
    answer({"backend": builder.toolchain.backend.name, "arms": arms, "notes": notes}, "\n".join(lines + notes))
