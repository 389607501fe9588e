"""Follow a known change into files that have moved on since, hunk by hunk, and take it out of them."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Literal

from patchforge.cxx.source import split_lines
from patchforge.patching.diffs import Hunk, hunks
from patchforge.workspace.trees import Edited, FileChange, FileChanges, Mode, Tree

Lines = tuple[str, ...]

# Two lines at least this alike are taken for forms of one line.
_LIKENESS = 0.7
_WORD = re.compile(r"\w{3,}")


class Finding(Enum):
    INTACT = auto()  # As the change wrote it.
    ABSENT = auto()  # As it was before the change.
    EDITED = auto()  # Neither.


@dataclass(frozen=True)
class Spot:
    """One hunk of a change, or a file's existence or mode, as a later tree has it."""

    path: str
    finding: Finding
    part: Literal["lines", "file", "mode"] = "lines"
    # The lines that stand there now, and the index of the first.
    lines: Lines = ()
    start: int = 0
    # What takes their place when the change is taken out.
    original: Lines = ()

    @property
    def end(self) -> int:
        return self.start + len(self.lines)

    @property
    def where(self) -> str:
        return f"{self.path}:{self.start + 1}"


def trace(changes: FileChanges, tree: Tree) -> list[Spot]:
    """For one change, the spots are the same in number and order whatever the tree."""
    return [spot for path, item in changes.items() for spot in _trace_file(path, item, tree.read(path), tree.mode)]


@lru_cache(maxsize=64)
def trace_text(change: FileChange, text: str | None) -> Sequence[Spot]:
    return list(_trace_file("", change, text, lambda _: change.mode_after))


def is_whole(spots: Iterable[Spot]) -> bool:
    return all(spot.finding is Finding.INTACT for spot in spots)


def is_gone(spots: Iterable[Spot]) -> bool:
    return all(spot.finding is Finding.ABSENT for spot in spots)


def take_out(tree: Tree, changes: FileChanges, spots: Sequence[Spot]) -> Edited:
    """The tree with these spots as they were before the change."""
    texts, modes = {}, {}
    for path, change in changes.items():
        here = [spot for spot in spots if spot.path == path and spot.finding is not Finding.ABSENT]
        if any(spot.part != "lines" for spot in here):
            modes[path] = change.mode_before
        if any(spot.part == "file" for spot in here):
            texts[path] = change.before
        elif (now := tree.read(path)) is not None:
            texts[path] = _restored(change, now, [spot for spot in here if spot.part == "lines"])
    return Edited(tree, texts, modes)


def resembles(line: str, others: Iterable[str]) -> bool:
    """Whether one of the others may be an edited form of the line: it is much alike, or keeps half its words."""
    matcher = difflib.SequenceMatcher(b=line.strip()[:400], autojunk=False)
    words = set(_WORD.findall(line))
    for other in others:
        matcher.set_seq1(other.strip()[:400])
        if words and 2 * len(words.intersection(_WORD.findall(other))) >= len(words):
            return True
        if matcher.quick_ratio() >= _LIKENESS and matcher.ratio() >= _LIKENESS:
            return True
    return False


@lru_cache(maxsize=64)
def lines_of(text: str | None) -> Lines:
    """With plain line ends, since git may convert them at any checkout."""
    return tuple(split_lines((text or "").replace("\r\n", "\n")))


@lru_cache(maxsize=4096)
def changed_hunks(before: str | None, after: str | None) -> Sequence[Hunk]:
    return hunks(split_lines(before or ""), split_lines(after or ""))


def _trace_file(path: str, change: FileChange, now: str | None, mode_of: Callable[[str], Mode]) -> Iterator[Spot]:
    if change.before is None or change.after is None:
        if (now is None) == (change.before is None):
            finding = Finding.ABSENT
        else:
            finding = Finding.INTACT if lines_of(now) == lines_of(change.after) else Finding.EDITED
        yield Spot(path, finding, "file", lines_of(now), original=lines_of(change.before))
        return
    if change.mode_before != change.mode_after:
        is_set = now is not None and mode_of(path) == change.mode_after
        yield Spot(path, Finding.INTACT if is_set else Finding.ABSENT, "mode")
    ours = changed_hunks(change.before, change.after)
    if now is None:
        yield from (Spot(path, Finding.ABSENT) for _ in ours)
        return
    old, current = tuple(split_lines(change.before)), lines_of(now)
    since_after, since_before = _Comparison(change.after, now), None
    for index, hunk in enumerate(ours):
        original = old[hunk.old_start : hunk.old_end]
        if not since_after.touching(hunk.new_start, hunk.new_end):
            finding, start = Finding.INTACT, since_after.moved(hunk.new_start)
        else:
            since_before = since_before or _Comparison(change.before, now)
            finding, start = _judge(hunk, since_after, since_before)
        size = hunk.new_end - hunk.new_start if finding is Finding.INTACT else len(original)
        if finding is Finding.EDITED:
            # An edit that runs over the hunk's bounds goes with it, so the neighbours must come back too.
            low, start = since_after.bound(hunk.new_start, is_end=False)
            high, end = since_after.bound(hunk.new_end, is_end=True)
            low = hunk.new_start if index and low < ours[index - 1].new_end else low
            high = min(high, ours[index + 1].new_start) if index + 1 < len(ours) else high
            lead, trail = hunk.new_start - low, high - hunk.new_end
            original, size = old[hunk.old_start - lead : hunk.old_end + trail], max(end - start, 0)
        yield Spot(path, finding, "lines", current[start : start + size], start, original)


class _Comparison:
    """How an earlier text became the present one. Line numbers are the earlier text's unless they are results."""

    def __init__(self, earlier: str, now: str) -> None:
        self.earlier, self.now = lines_of(earlier), lines_of(now)
        self._reaches = {hunk: self._reach(hunk) for hunk in hunks(self.earlier, self.now)}

    def touching(self, start: int, end: int) -> list[Hunk]:
        return [hunk for hunk, (low, high) in self._reaches.items() if low <= end and start <= high]

    def added_near(self, start: int, end: int) -> list[str]:
        return [line for hunk in self.touching(start, end) for line in self.now[hunk.new_start : hunk.new_end]]

    def moved(self, line: int) -> int:
        return self.bound(line, is_end=False)[1]

    def surviving(self, start: int, end: int, needed: Counter[str], added: Iterable[str]) -> int | None:
        """Where these lines still stand together. Equal neighbours do not count, so `needed` must be among `added`."""
        near = self.touching(start, end)
        shifts = (shift for hunk in near for shift in (hunk.new_start - hunk.old_start, hunk.new_end - hunk.old_end))
        places = (start + shift for shift in shifts if self.now[start + shift : end + shift] == self.earlier[start:end])
        return next(places, None) if start < end and needed <= Counter(added) else None

    def bound(self, boundary: int, *, is_end: bool) -> tuple[int, int]:
        """The nearest boundary outwards that no edit runs over, then and now. Lines inserted at it stay outside."""
        shift = 0
        for edit in self._reaches:
            if edit.old_start >= boundary and (is_end or edit.old_end > boundary):
                break
            if edit.old_end > boundary:
                if edit.old_end - edit.old_start == edit.new_end - edit.new_start:
                    break  # Changed line for line, so the boundary holds.
                return (edit.old_end, edit.new_end) if is_end else (edit.old_start, edit.new_start)
            shift = edit.new_end - edit.old_end
        return boundary, boundary + shift

    def _reach(self, hunk: Hunk) -> tuple[int, int]:
        """Among equal lines an insertion or a deletion could stand at several places. This spans them all."""
        is_insertion = hunk.old_start == hunk.old_end
        lines, (start, end) = (self.now, hunk[2:]) if is_insertion else (self.earlier, hunk[:2])
        up = down = 0
        if is_insertion or hunk.new_start == hunk.new_end:
            while up < start and lines[start - up - 1] == lines[end - up - 1]:
                up += 1
            while end + down < len(lines) and lines[start + down] == lines[end + down]:
                down += 1
        return hunk.old_start - up, hunk.old_end + down


def _judge(hunk: Hunk, since_after: _Comparison, since_before: _Comparison) -> tuple[Finding, int]:
    """For a hunk at or beside which something changed: the finding, and where it starts now."""
    old_span, new_span = hunk[:2], hunk[2:]
    if not (from_before := since_before.touching(*old_span)):
        return Finding.ABSENT, since_before.moved(hunk.old_start)
    old, new = Counter(since_before.earlier[slice(*old_span)]), Counter(since_after.earlier[slice(*new_span)])
    added_since = since_after.added_near(*new_span)
    new_at = since_after.surviving(*new_span, new - old, since_before.added_near(*old_span))
    old_at = since_before.surviving(*old_span, old - new, added_since)
    if new_at is not None and old_at is None:
        return Finding.INTACT, new_at
    if old_at is not None and new_at is None:
        return Finding.ABSENT, old_at
    if not old and all(edit.new_end - edit.new_start <= edit.old_end - edit.old_start for edit in from_before):
        return Finding.ABSENT, since_before.moved(hunk.old_start)
    if not new:
        is_swallowed = any(edit.old_start < hunk.new_start < edit.old_end for edit in since_after.touching(*new_span))
        if not is_swallowed and not any(resembles(line, added_since) for line in old if line.strip()):
            return Finding.INTACT, since_after.bound(hunk.new_start, is_end=True)[1]
    return Finding.EDITED, 0


def _restored(change: FileChange, now: str, spots: Sequence[Spot]) -> str:
    lines = split_lines(now)
    newline = "\r\n" if "\r\n" in now else "\n"
    is_converted = "\n" in now and ("\r\n" in now) != ("\r\n" in (change.after or ""))
    limit = len(lines)
    for spot in reversed(spots):
        start, end = min(spot.start, limit), min(spot.end, limit)
        text = "".join(spot.original)
        if is_converted and now != change.after:
            text = text.replace("\r\n", "\n").replace("\n", newline)
        if text and not text.endswith("\n") and any(lines[end:]):
            text += newline
        lines[start:end], limit = [text], start
    return "".join(lines)
