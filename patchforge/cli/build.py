from typing import Any

import click

from patchforge.cli import comparing, options
from patchforge.cli.serving import on_option, serve
from patchforge.project import Project
from patchforge.workflows.build import build
from patchforge.workflows.requests import BuildRequest


@click.command()
@comparing.choice_options
@comparing.build_or_emulator_options
@options.with_project
@on_option
def command(project: Project, addresses: tuple[str, ...], **given: Any) -> int:
    """Build the baseline and the patched sources, outside the checkout.

    A patch that is not applied yet is rendered into the patched arm only.
    """
    return serve(project, build, BuildRequest(**given), addresses)
