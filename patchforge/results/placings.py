"""Rank the declared arms of one benchmark."""

from patchforge.results.model import Result


def placings_of(result: Result) -> list[object]:
    return []
