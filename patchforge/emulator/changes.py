"""Which lines differ between two arms' code, and where each other line went."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from patchforge.cxx.source import Source
from patchforge.emulator.code import Code
from patchforge.emulator.faults import FaultReport, Place
from patchforge.patching.diffs import Hunk, hunks

_IDLE = re.compile(r"[\s{}();,\\]*|\s*#\s*(?:include|endif|pragma\s+once)\b.*")
# A helper's line stands for many accesses, so its caller's counts too.
_COMPARED_PLACES = 2
_AMOUNT = re.compile(r"just|\d+(?: bytes)?")


@dataclass(frozen=True)
class Change:
    """A line that is new or altered, or else the place before it, where lines were removed."""

    place: Place
    is_removal: bool = False
    # From and to, counted from 1, where only a part of the line is new.
    columns: tuple[int, int] | None = None


class Difference:
    """Comments, blank lines and indentation make no change."""

    def __init__(self, old: Callable[[str], str], new: Callable[[str], str]) -> None:
        """Each gives the text of a file, by its path."""
        self._old, self._new = old, new
        self._hunks: dict[str, list[Hunk]] = {}

    def changes(self, path: str) -> Iterator[Change]:
        old, new = _lines(self._old(path)), _lines(self._new(path))
        for hunk in self._hunks_of(path):
            removed = [line for line in old[hunk.old_start : hunk.old_end] if not _IDLE.fullmatch(line)]
            added = [at for at in range(hunk.new_start, hunk.new_end) if not _IDLE.fullmatch(new[at])]
            if len(removed) == len(added) == 1:
                yield Change(Place(path, added[0] + 1), columns=_differing(removed[0], new[added[0]]))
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

    def is_same_fault(self, new: FaultReport, old: FaultReport) -> bool:
        def corresponds(now: Place, then: Place) -> bool:
            return now.file == then.file and then.line in self.lines_before(now)

        # Other code may move a fault by some bytes. On a line that the patch wrote, that is another fault.
        is_rewritten = any(map(self.is_changed, new.places[:1]))
        details = {it.detail if is_rewritten else _AMOUNT.sub("", it.detail) for it in (new, old)}
        if new.kind != old.kind or bool(new.places) != bool(old.places) or len(details) > 1:
            return False
        pairs = list(zip(new.places[:_COMPARED_PLACES], old.places, strict=False))
        pairs += [(new.other, old.other)] if new.other and old.other else []
        return all(corresponds(*pair) for pair in pairs)

    def _hunks_of(self, path: str) -> list[Hunk]:
        if path not in self._hunks:
            old, new = ([line.strip() for line in _lines(text(path))] for text in (self._old, self._new))
            self._hunks[path] = hunks(old, new) if old != new else []
        return self._hunks[path]


def changed_files(old: Code, new: Code) -> list[str]:
    before, after = old.sources.files, new.sources.files
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))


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
