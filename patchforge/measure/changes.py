"""Which lines differ between two arms' code, and where each other line went."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from patchforge.build.unit_sources import UnitSources
from patchforge.cxx.source import Source, squeeze
from patchforge.patching.diffs import Hunk, hunks
from patchforge.results.payloads import ChangedLines, LineState

_IDLE = re.compile(r"[\s{}();,\\]*|\s*#\s*(?:include|endif|pragma\s+once)\b.*")
RAN: tuple[LineState, ...] = ("ran", "used")


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Change:
    """A line that is new or altered, or else the place before it, where lines were removed."""

    place: Place
    is_removal: bool = False
    # From and to, counted from 1, where only a part of the line is new.
    columns: tuple[int, int] | None = None


class Difference:
    """Comments, spaces and line breaks make no change."""

    def __init__(self, old: Callable[[str], str], new: Callable[[str], str]) -> None:
        """Each gives the text of a file, by its path."""
        self.old, self.new = old, new
        self._hunks: dict[str, list[Hunk]] = {}

    def changes(self, path: str) -> Iterator[Change]:
        old, new = _lines(self.old(path)), _lines(self.new(path))
        for hunk in self._hunks_of(path):
            if squeeze("".join(old[hunk.old_start : hunk.old_end])) == squeeze(
                "".join(new[hunk.new_start : hunk.new_end])
            ):
                continue
            removed = [line for line in old[hunk.old_start : hunk.old_end] if not _IDLE.fullmatch(line)]
            added = [at for at in range(hunk.new_start, hunk.new_end) if not _IDLE.fullmatch(new[at])]
            if added and len(removed) == len(added):
                for was, at in zip(removed, added, strict=True):
                    yield Change(Place(path, at + 1), columns=_differing(was, new[at]))
            elif added:
                yield from (Change(Place(path, at + 1)) for at in added)
            elif removed or re.search(
                "[{}]", "".join((*old[hunk.old_start : hunk.old_end], *new[hunk.new_start : hunk.new_end]))
            ):
                yield Change(Place(path, min(hunk.new_start + 1, len(new))), is_removal=True)

    def is_changed(self, place: Place) -> bool:
        return any(hunk.new_start < place.line <= hunk.new_end for hunk in self._hunks_of(place.file))

    def lines_before(self, place: Place) -> range:
        """Those of the old file that this line is, or stands in the place of."""
        shift = 0
        for hunk in self._hunks_of(place.file):
            if hunk.new_start < place.line <= hunk.new_end:
                return range(hunk.old_start + 1, hunk.old_end + 1)
            if hunk.new_end < place.line:
                shift = hunk.old_end - hunk.new_end
        return range(place.line + shift, place.line + shift + 1)

    def carried(self, change: Change) -> Change:
        """A change to the old file, at its place in the new one."""
        shift, (file, line) = 0, change.place
        for hunk in self._hunks_of(file):
            if hunk.old_start < line <= hunk.old_end:
                return Change(Place(file, hunk.new_start + 1), is_removal=hunk.new_start == hunk.new_end)
            if hunk.old_end < line:
                shift = hunk.new_end - hunk.old_end
        return replace(change, place=Place(file, line + shift))

    def hunk_of(self, change: Change) -> Hunk | None:
        file, line = change.place
        found = (it for it in self._hunks_of(file) if it.new_start < line <= max(it.new_end, it.new_start + 1))
        return next(found, None)

    def replaced_by(self, change: Change) -> list[str]:
        """The old lines of its hunk, without comments."""
        hunk = self.hunk_of(change)
        return _lines(self.old(change.place.file))[hunk.old_start : hunk.old_end] if hunk else []

    def undone(self, changes: Sequence[Change]) -> str:
        """The new text of the file that they are in, with the old lines of their hunks."""
        old, new = (text(changes[0].place.file).split("\n") for text in (self.old, self.new))
        for hunk in sorted(set(filter(None, map(self.hunk_of, changes))), reverse=True):
            new[hunk.new_start : hunk.new_end] = old[hunk.old_start : hunk.old_end]
        return "\n".join(new)

    def _hunks_of(self, path: str) -> list[Hunk]:
        if path not in self._hunks:
            old, new = (list(map(squeeze, _lines(text(path)))) for text in (self.old, self.new))
            self._hunks[path] = hunks(old, new) if old != new else []
        return self._hunks[path]


def changes_by_step(steps: Sequence[UnitSources], built: UnitSources) -> Iterator[list[Change]]:
    """What changed from each step to the next, at its places in the sources that are built."""
    for before, after in itertools.pairwise(steps):
        own, later = Difference(before.text, after.text), Difference(after.text, built.text)
        yield [later.carried(it) for file in after.sources.differing_from(before.sources) for it in own.changes(file)]


def in_runs(lines: Iterable[tuple[Change, LineState, tuple[str, ...]]]) -> tuple[ChangedLines, ...]:
    """Neighbouring lines together, if they have one state and the same tests ran them."""
    runs: list[ChangedLines] = []
    for (file, line), seen in sorted({change.place: (state, tests) for change, state, tests in lines}.items()):
        last = runs[-1] if runs else None
        is_next = last and (last.file, last.last + 1, last.state, last.tests) == (file, line, *seen)
        runs.append(ChangedLines(file, runs.pop().first if is_next else line, line, *seen))
    return tuple(runs)


@lru_cache(maxsize=8)
def _lines(text: str) -> list[str]:
    """Without comments, and as many as the text has."""
    code, lines, start = Source(text).code, [], 0
    for line in text.split("\n"):
        lines.append(code[start : start + len(line)])
        start += len(line) + 1
    return lines


def _differing(old: str, new: str) -> tuple[int, int]:
    indent, old, new = len(new) - len(new.lstrip()), old.strip(), new.strip()
    start = min(_shared(old, new), len(new) - 1)
    end = len(new) - _shared(old[::-1], new[::-1])
    return indent + start + 1, indent + max(end, start + 1)


def _shared(first: str, second: str) -> int:
    """How many letters they start with in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))
