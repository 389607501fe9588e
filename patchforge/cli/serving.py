"""Hand a request to its workflow, here or with `--on` elsewhere, and print the answer."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import click

from patchforge.cli.output import answer
from patchforge.commands.requests import Request
from patchforge.patching.project import Project
from patchforge.reporting.answers import Answer
from patchforge.reporting.terminal import print_view
from patchforge.reporting.views import view_of
from patchforge.results.model import Result
from patchforge.results.store import Store
from patchforge.support.progress import printable

R = TypeVar("R", bound=Request)

on_option = click.option(
    "--on",
    "addresses",
    multiple=True,
    metavar="ADDRESS",
    help="Run on ssh://HOST or slurm://PARTITION instead of here. Repeatable.",
)


def serve(project: Project, workflow: Callable[[Project, R], Answer], request: R, addresses: Sequence[str]) -> int:
    """Returns the exit code."""
    return _serve_elsewhere(project, request, addresses) if addresses else present(workflow(project, request))


def present(given: Answer) -> int:
    def show() -> None:
        print_results(given.results)
        if given.text:
            print(printable(given.text))

    answer(given.document, show)
    return 0 if given.succeeded else 1


def print_results(results: Sequence[Result]) -> None:
    for result in results:
        print_view(view_of(result))


def _serve_elsewhere(project: Project, request: Request, addresses: Sequence[str]) -> int:
    from patchforge.remote.sending import send

    jobs = send(project, request, addresses)

    def show() -> None:
        for job in jobs:
            outcome = job.answer.get("error", "failed" if job.status else "done")
            print(printable(f"{job.destination.address}: {outcome}"))
            documents = job.answer.get("results", [job.answer])
            print_results(Store().get_all([item["id"] for item in documents if "id" in item]))

    machines = [
        {"on": job.destination.address, "exit_code": job.status, "sent_files": job.sent_files, **job.answer}
        for job in jobs
    ]
    answer({"machines": machines}, show)
    return next((job.status for job in jobs if job.status), 0)
