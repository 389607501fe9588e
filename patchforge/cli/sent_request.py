"""The command that the other machine runs for `--on`. It is no part of the public command line."""

import json

import click
import msgspec

from patchforge.cli import options
from patchforge.cli.serving import present
from patchforge.project import Project
from patchforge.workflows.requests import SentRequest
from patchforge.workflows.sent import carry_out


@click.command()
@click.argument("request")
@options.with_project
def command(project: Project, request: str) -> int:
    return present(carry_out(project, msgspec.convert(json.loads(request), SentRequest)))
