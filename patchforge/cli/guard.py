import click

from patchforge.backends.registry import visible_gpus
from patchforge.cli import comparing, options
from patchforge.cli.output import answer, wants_json
from patchforge.project import Project
from patchforge.support import process
from patchforge.workflows.equipment import guard_for
from patchforge.workflows.requests import GuardOptions


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@comparing.guard_options
@options.with_project
def command(project: Project, guarding: GuardOptions, words: tuple[str, ...]) -> int:
    """Run a command once the GPU is idle, and again if anything disturbed it.

    Exits with the command's status, or 75 if the GPU stayed busy.
    """
    guard = guard_for(project, guarding, next(iter(visible_gpus()), None))
    to_stderr = wants_json()
    with guard.holding():
        attempts = list(guard.attempts(lambda: process.run_attached(words, stdout_to_stderr=to_stderr)))
    status = attempts[-1][0]
    answer({"exit_code": status, "guarded": guard.guarded, "attempts": len(attempts), "notes": guard.notes}, "")
    return status
