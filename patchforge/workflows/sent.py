"""Carry out a request that arrived from another machine."""

from collections.abc import Callable
from typing import Any

from patchforge.project import Project
from patchforge.workflows import requests
from patchforge.workflows.answers import Answer
from patchforge.workflows.bench import bench
from patchforge.workflows.build import build
from patchforge.workflows.check import check
from patchforge.workflows.run import run
from patchforge.workflows.test import test
from patchforge.workflows.tune import tune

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
