"""`--on`: send the same command line to other machines."""

import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import click

from patchforge.cli import comparing
from patchforge.cli.options import Command
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.results.store import Store
from patchforge.workspace import obtain
from patchforge.workspace.revisions import head_commit, other_sources

# Options about this machine's files, each with a value.
_LOCAL = ("-C", "--patches", "--on", "--baseline")


def elsewhere(function: Command) -> Command:
    @functools.wraps(function)
    def call(project: Project, *args: object, addresses: tuple[str, ...], **kwargs: object) -> object:
        return _dispatch(project, addresses, kwargs.get("choice")) if addresses else function(project, *args, **kwargs)

    text = "Run on ssh://HOST or slurm://PARTITION instead of here. Repeatable."
    return click.option("--on", "addresses", multiple=True, metavar="ADDRESS", help=text)(call)


def _forwarded() -> Iterator[str]:
    words = iter(sys.argv[1:])
    for word in words:
        if word == "--":
            yield from (word, *words)
        elif word in _LOCAL:
            next(words, None)
        elif word.partition("=")[0] not in _LOCAL and not word.startswith("-C"):
            yield word


def _dispatch(project: Project, addresses: tuple[str, ...], choice: Any) -> int:
    from patchforge.remote import payload
    from patchforge.remote.destinations import destination
    from patchforge.remote.jobs import Job, run_all

    context, store = click.get_current_context(), Store().check()
    destinations = [destination(address, project.config) for address in dict.fromkeys(addresses)]
    if context.info_name == "run" and not context.meta.get("directory"):
        project.directory = obtain.pinned_snapshot(project.targets.values())
    words, ref = list(_forwarded()), getattr(choice, "baseline", None)
    after_command = words.index(str(context.info_name)) + 1

    def arguments(root: str) -> list[str]:
        places = ["-C", f"{root}/checkout", *(["--baseline", f"{root}/baseline"] if ref else [])]
        return ["--json", *words[:after_command], *places, *words[after_command:]]

    with ExitStack() as stack:
        baseline = other_sources(project.checkout, ref, stack)[1:] if ref else None
        with project.planning():
            files = payload.of_project(project, head_commit(project.checkout), baseline)
        jobs = [Job(place, project.config.remote.folder, files, arguments) for place in destinations]
        run_all(jobs)

    def show() -> None:
        for job in jobs:
            documents = job.answer.get("results", [job.answer])
            print(f"{job.destination.address}: {job.answer.get('error', 'failed' if job.status else 'done')}")
            comparing.print_results([store.get(item["id"]) for item in documents if "id" in item])

    machines = [
        {"on": job.destination.address, "exit_code": job.status, "sent_files": job.sent_files, **job.answer}
        for job in jobs
    ]
    answer({"machines": machines}, show)
    return next((job.status for job in jobs if job.status), 0)
