"""Expected failures. Each carries its exit code, and a message with the cause and the next step."""

import difflib
from collections.abc import Iterable


class PatchforgeError(Exception):
    exit_code = 1


class Failed(PatchforgeError):
    """A build, test, check or comparison failed."""


class BadInput(PatchforgeError):
    """Bad usage or input, or a missing tool."""

    exit_code = 2


class MachineFault(BadInput):
    """A compiler, library or GPU does not work. It says nothing about a patch, so no result records it."""


class DoesNotFit(PatchforgeError):
    exit_code = 3


class GpuBusy(PatchforgeError):
    exit_code = 75


def suggest(given: str, known: Iterable[str]) -> str:
    """A sentence that names the likely intended word, or else all the valid ones."""
    names = list(known)
    if close := difflib.get_close_matches(given.lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def listed(items: Iterable[str], limit: int = 5) -> str:
    names = list(dict.fromkeys(items))
    return ", ".join(names[:limit]) + f" and {len(names) - limit} more" * (len(names) > limit)
