"""`--on`: send one request to other machines, with all that it is about."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
from msgspec.structs import replace

from patchforge.commands.bench import declared_design
from patchforge.commands.requests import BenchRequest, Request, RunRequest, TestRequest
from patchforge.commands.run import apply_chosen
from patchforge.measure.preparing import sources_of, without_patches
from patchforge.patching import sent_findings
from patchforge.patching.plan import Plan
from patchforge.patching.project import Project
from patchforge.remote import payload
from patchforge.remote.destinations import destination
from patchforge.remote.jobs import Job, run_all
from patchforge.results.store import Store
from patchforge.workspace.revisions import head_commit, other_sources
from patchforge.workspace.sources import Sources, joined, of_texts


def send(project: Project, request: Request, addresses: Sequence[str]) -> list[Job]:
    """Returns when all have ended, with their results in this machine's store."""
    Store().check()
    destinations = [destination(address, project.config) for address in dict.fromkeys(addresses)]
    ref = request.choice.baseline
    declared = declared_design(project, request).arms if isinstance(request, BenchRequest) and request.arms else ()
    arms = {arm.label: project.config.arms[arm.label] for arm in declared}
    # No history travels, so each arm's ref becomes a folder.
    refs = dict.fromkeys(arm.ref for arm in arms.values() if arm.ref)
    places = {it: f"refs/{index}/{Path(it).name}" for index, it in enumerate(refs)}
    arms = {name: replace(arm, ref=arm.ref and f"./{places[arm.ref]}") for name, arm in arms.items()}

    def arguments(root: str) -> list[str]:
        choice = dataclasses.replace(request.choice, baseline=ref and f"{root}/baseline")
        there = msgspec.to_builtins(replace(request, choice=choice))
        there.pop("afresh", None)  # The copy is sent as `run` leaves it.
        return ["--json", "-C", f"{root}/checkout", json.dumps(there)]

    with ExitStack() as stack:
        wanted = {place: it for it, place in places.items()} | ({"baseline": ref} if ref else {})
        with project.planning() as plan:
            trees = _trees(project, plan, request, wanted, stack)
        files = joined([payload.of_project(project, replace(project.config, arms=arms)), *trees])
        jobs = [Job(place, project.config.remote.folder, files, arguments) for place in destinations]
        run_all(jobs)
    return jobs


def _trees(project: Project, plan: Plan, request: Request, refs: Mapping[str, str], stack: ExitStack) -> list[Sources]:
    """The checkout with what it holds, and the `refs` by the folders that they get."""
    checkout, here = project.checkout, project.sources()
    if isinstance(request, RunRequest):  # Only here does git tell which lines are whose. Nothing is written.
        apply_chosen(plan, request)
    files, commit = sources_of(plan.tree, here), head_commit(checkout)
    # A patch may edit a file that git ignores, which a ref has from the work tree.
    stripped = sources_of(without_patches(plan), here) if here.ignored else here
    is_tested = commit and isinstance(request, TestRequest | RunRequest)
    committed = other_sources(checkout, "HEAD", stripped, stack)[1] if is_tested else None
    return [
        payload.of_tree("checkout", files, commit, committed),
        of_texts({sent_findings.FILE_NAME: sent_findings.dump_findings(plan)}),
        *(payload.of_tree(place, *other_sources(checkout, ref, stripped, stack)[1:]) for place, ref in refs.items()),
    ]
