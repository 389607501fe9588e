"""`--on`: send one request to other machines, with all that it is about."""

import dataclasses
import json
from collections.abc import Sequence
from contextlib import ExitStack

import msgspec

from patchforge.project import Project
from patchforge.remote import payload
from patchforge.remote.destinations import destination
from patchforge.remote.jobs import Job, run_all
from patchforge.results.store import Store
from patchforge.workflows.requests import Request, RunRequest
from patchforge.workflows.run import default_to_the_pinned_snapshot
from patchforge.workspace.revisions import head_commit, other_sources


def send(project: Project, request: Request, addresses: Sequence[str]) -> list[Job]:
    """Returns when all have ended, with their results in this machine's store."""
    Store().check()
    destinations = [destination(address, project.config) for address in dict.fromkeys(addresses)]
    if isinstance(request, RunRequest):
        default_to_the_pinned_snapshot(project)
    ref = request.choice.baseline

    def arguments(root: str) -> list[str]:
        choice = dataclasses.replace(request.choice, baseline=ref and f"{root}/baseline")
        there = msgspec.to_builtins(msgspec.structs.replace(request, choice=choice))
        return ["--json", "-C", f"{root}/checkout", json.dumps(there)]

    with ExitStack() as stack:
        baseline = other_sources(project.checkout, ref, stack)[1:] if ref else None
        with project.planning():
            files = payload.of_project(project, head_commit(project.checkout), baseline)
        jobs = [Job(place, project.config.remote.folder, files, arguments) for place in destinations]
        run_all(jobs)
    return jobs
