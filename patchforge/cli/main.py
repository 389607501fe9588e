"""The command group and the one error boundary. Commands load on demand, so `--help` stays quick."""

import importlib
import io
import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TextIO

import click

from patchforge import __version__
from patchforge.support.errors import BadInput, PatchforgeError, suggest
from patchforge.support.progress import say

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

COMMANDS = {
    "run": "Run the whole pipeline; alone, on the newest llama.cpp snapshot.",
    "list": "List the patches, their parameters and the targets.",
    "doctor": "Try the compilers and the GPU, and say what to install or set.",
    "checkout": "Get an upstream: a git clone, or a snapshot from PyPI.",
    "status": "Show the state of each patch in a checkout.",
    "apply": "Render patches and write them into a checkout.",
    "revert": "Take patches out of a checkout again.",
    "check": "Run the checkout's own kernels against a reference, with mutations.",
    "asm": "Show what a change does to each kernel's machine code.",
    "build": "Build the baseline and the patched sources.",
    "test": "Run the upstream's own tests on both arms.",
    "bench": "Benchmark two arms, or rank many, in alternated rounds.",
    "bisect": "Find the commit that made a benchmark slower or a test fail.",
    "tune": "Search the launch tables for a model, or a patch's parameters.",
    "profile": "Find the share of GPU time in a patch's kernels, and the verdict.",
    "logits": "Count the decided mismatches between two logit traces.",
    "guard": "Run any command under the GPU guard.",
    "import": "Store benchmarks' logs, test logs or exported results.",
    "results": "List, show, compare and export recorded results.",
    "report": "Write results as one HTML page, with charts.",
    "pr": "Prepare a pull request's diff, tables and readiness list.",
    "new": "Turn edits, commits or patch files into patch folders.",
    "refresh": "Fold the work tree's edits into a patch.",
    "drift": "Find the upstream commit at which patches stopped fitting.",
    "rebase": "Refit patches to a checkout that has moved on.",
    "export": "Write patches as a series for git am, patch and quilt.",
    "cache": "Show what the cache holds, or prune it.",
}
_MODULES = {
    "patches": ("list", "checkout", "status", "apply", "revert"),
    "authoring": ("new", "refresh", "rebase", "drift", "export"),
    "measuring": ("run", "check", "asm", "build", "test", "bench", "bisect", "profile", "logits", "guard"),
    "tuning": ("tune",),
    "results": ("import", "results", "report", "pr"),
    "machine": ("doctor", "cache"),
}
INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"there is no command '{cmd_name}'. {suggest(cmd_name, COMMANDS)}")
        module = next(name for name, commands in _MODULES.items() if cmd_name in commands)
        command: click.Command = getattr(importlib.import_module(f"patchforge.cli.{module}"), f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="patchforge")
@click.option("-C", "directory", metavar="DIR", help="The checkout. It may also follow the command.")
@click.option("--patches", multiple=True, metavar="DIR", help="A folder of your own patches.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")
@click.pass_context
def group(ctx: click.Context, directory: str | None, patches: tuple[str, ...], as_json: bool) -> None:
    """Render a GPU kernel change into a checkout, prove it, measure it and prepare its pull request."""
    ctx.meta.update(directory=directory, patches=patches, json=as_json)


class _Pipe(io.FileIO):
    """When a reader such as `head` has gone, the work goes on, so that the exit code is about the work."""

    def write(self, data: "ReadableBuffer", /) -> int:
        with suppress(BrokenPipeError):
            return super().write(data)
        return memoryview(data).nbytes


def _outliving_its_reader(stream: TextIO) -> TextIO:
    pipe = io.BufferedWriter(_Pipe(os.dup(stream.fileno()), "w"))
    return io.TextIOWrapper(pipe, stream.encoding, "backslashreplace", line_buffering=True)


def _interrupt(signum: int, frame: object) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # A second Ctrl-C must not cut the clean-up short.
    raise KeyboardInterrupt


def _fail(message: str, exit_code: int) -> int:
    from patchforge.cli import output

    say(f"patchforge: {message}")
    arguments = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    if "--json" in arguments and not output.has_answered():
        output.print_json({"error": message, "exit_code": exit_code})
    return exit_code


def _run(command: click.Command) -> int:
    try:
        status = command.main(prog_name="patchforge", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BadInput.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        return _fail(f"{error.format_message()} See `{context.command_path if context else 'patchforge'} --help`.", 2)
    except PatchforgeError as error:
        return _fail(str(error), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted", INTERRUPTED)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        advice = "Check the path, its permissions and the free space, then run the command again."
        return _fail(f"{error.strerror or error}{place}. {advice}", BadInput.exit_code)
    return status if isinstance(status, int) else 0


def main(command: click.Command = group) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT:  # Respect nohup.
            signal.signal(number, _interrupt)
    sys.stdout, sys.stderr = _outliving_its_reader(sys.stdout), _outliving_its_reader(sys.stderr)
    status = _run(command)
    if status != INTERRUPTED and "patchforge.support.cache" in sys.modules:
        from patchforge.commands.cache import trim

        with suppress(KeyboardInterrupt):
            trim()
    sys.exit(status)
