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
# Does on this machine what the results call for, wherever they come from.
Keep = Callable[[Sequence[Result]], None]

on_option = click.option(
    "--on",
    "addresses",
    multiple=True,
    metavar="ADDRESS",
    help="Run on ssh://HOST or slurm://PARTITION instead of here. Repeatable.",
)


def serve(
    project: Project,
    workflow: Callable[[Project, R], Answer],
    request: R,
    addresses: Sequence[str],
    keep: Keep = lambda results: None,
) -> int:
    """Returns the exit code."""
    if addresses:
        return _serve_elsewhere(project, request, addresses, keep)
    keep((given := workflow(project, request)).results)
    return present(given)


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


def _serve_elsewhere(project: Project, request: Request, addresses: Sequence[str], keep: Keep) -> int:
    from patchforge.remote.jobs import Job
    from patchforge.remote.sending import send

    jobs = send(project, request, addresses)

    def results_of(job: Job) -> list[Result]:
        return Store().get_all([item["id"] for item in job.answer.get("results", [job.answer]) if "id" in item])

    keep([result for job in jobs for result in results_of(job)])

    def show() -> None:
        for job in jobs:
            outcome = job.answer.get("error", "failed" if job.status else "done")
            print(printable(f"{job.destination.address}: {outcome}"))
            print_results(results_of(job))

    machines = [
        {"on": job.destination.address, "exit_code": job.status, "sent_files": job.sent_files, **job.answer}
        for job in jobs
    ]
    answer({"machines": machines}, show)
    return next((job.status for job in jobs if job.status), 0)
