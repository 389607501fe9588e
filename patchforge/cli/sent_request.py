"""The command that the other machine runs for `--on`. It is no part of the public command line."""

import json
from collections.abc import Callable
from typing import Any

import click
import msgspec

from patchforge.cli import options
from patchforge.cli.serving import present
from patchforge.commands import requests
from patchforge.commands.bench import bench
from patchforge.commands.requests import SentRequest
from patchforge.commands.run import run
from patchforge.commands.test import build, check, test
from patchforge.commands.tune import tune
from patchforge.patching.project import Project
from patchforge.reporting.answers import Answer

_WORKFLOWS: dict[type[requests.Request], Callable[[Project, Any], Answer]] = {
    requests.CheckRequest: check,
    requests.BuildRequest: build,
    requests.TestRequest: test,
    requests.BenchRequest: bench,
    requests.TuneRequest: tune,
    requests.RunRequest: run,
}


def carry_out(project: Project, request: requests.SentRequest) -> Answer:
    return _WORKFLOWS[type(request)](project, request)


@click.command()
@click.argument("request")
@options.with_project
def command(project: Project, request: str) -> int:
    return present(carry_out(project, msgspec.convert(json.loads(request), SentRequest)))
