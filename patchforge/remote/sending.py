"""`--on`: send one request to other machines, with all that it is about."""

import dataclasses
import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
from msgspec.structs import replace

from patchforge.project import Project
from patchforge.remote import payload
from patchforge.remote.destinations import destination
from patchforge.remote.jobs import Job, run_all
from patchforge.results.store import Store
from patchforge.workflows.declared_arms import declared_arms
from patchforge.workflows.requests import BenchRequest, Request
from patchforge.workspace.revisions import other_sources


def send(project: Project, request: Request, addresses: Sequence[str]) -> list[Job]:
    """Returns when all have ended, with their results in this machine's store."""
    Store().check()
    destinations = [destination(address, project.config) for address in dict.fromkeys(addresses)]
    ref = request.choice.baseline
    arms = declared_arms(project, request) if isinstance(request, BenchRequest) and request.arms else {}
    # No history travels, so each arm's ref becomes a folder.
    refs = dict.fromkeys(arm.ref for arm in arms.values() if arm.ref)
    places = {it: f"refs/{index}/{Path(it).name}" for index, it in enumerate(refs)}
    arms = {name: replace(arm, ref=arm.ref and f"./{places[arm.ref]}") for name, arm in arms.items()}

    def arguments(root: str) -> list[str]:
        choice = dataclasses.replace(request.choice, baseline=ref and f"{root}/baseline")
        there = msgspec.to_builtins(replace(request, choice=choice))
        return ["--json", "-C", f"{root}/checkout", json.dumps(there)]

    with ExitStack() as stack:
        wanted = {place: it for it, place in places.items()} | ({"baseline": ref} if ref else {})
        others = {place: other_sources(project.checkout, it, stack)[1:] for place, it in wanted.items()}
        with project.planning():
            files = payload.of_project(project, replace(project.config, arms=arms), others)
        jobs = [Job(place, project.config.remote.folder, files, arguments) for place in destinations]
        run_all(jobs)
    return jobs
