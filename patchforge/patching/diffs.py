"""Line differences between two texts, and between two trees as a diff for git."""

import bisect
import difflib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from patchforge.cxx.source import split_lines
from patchforge.workspace.trees import FileChange, Tree, file_changes

_CONTEXT = 3
# difflib is quadratic, so a longer region is first split at lines that occur once on each side.
_SHORT_REGION_LINES = 200


class Hunk(NamedTuple):
    """Lines old_start to old_end became lines new_start to new_end."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def hunks(old: Sequence[str], new: Sequence[str]) -> list[Hunk]:
    found = []
    pending = [Hunk(0, len(old), 0, len(new))]
    while pending:
        region = _trimmed(old, new, pending.pop())
        is_long = region.old_end - region.old_start + region.new_end - region.new_start > _SHORT_REGION_LINES
        if is_long and (parts := _between_unique_lines(old, new, region)):
            pending += reversed(parts)
        else:
            found += _matched(old, new, region)
    return found


def _trimmed(old: Sequence[str], new: Sequence[str], region: Hunk) -> Hunk:
    old_start, old_end, new_start, new_end = region
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start, new_start = old_start + 1, new_start + 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    return Hunk(old_start, old_end, new_start, new_end)


def _matched(old: Sequence[str], new: Sequence[str], region: Hunk) -> list[Hunk]:
    left, right = old[region.old_start : region.old_end], new[region.new_start : region.new_end]
    if not left or not right:
        return [region] if left or right else []
    # Blank lines and braces recur everywhere; indexing them only pays in a small region.
    opcodes = difflib.SequenceMatcher(None, left, right, autojunk=len(right) > 1500).get_opcodes()
    return [
        Hunk(region.old_start + a, region.old_start + b, region.new_start + c, region.new_start + d)
        for tag, a, b, c, d in opcodes
        if tag != "equal"
    ]


def _between_unique_lines(old: Sequence[str], new: Sequence[str], region: Hunk) -> list[Hunk]:
    """The parts that differ, between the longest run of unique lines that keeps its order."""
    left, right = old[region.old_start : region.old_end], new[region.new_start : region.new_end]
    in_left, in_right = Counter(left), Counter(right)
    places = {line: at for at, line in enumerate(right, region.new_start) if in_right[line] == 1 == in_left.get(line)}
    pairs = [(at, places[line]) for at, line in enumerate(left, region.old_start) if line in places]
    ends: list[int] = []
    previous: dict[int, int | None] = {}
    for _, at in pairs:
        length = bisect.bisect_left(ends, at)
        previous[at] = ends[length - 1] if length else None
        ends[length : length + 1] = [at]
    kept, last = set(), ends[-1] if ends else None
    while last is not None:
        kept.add(last)
        last = previous[last]
    parts, a, b = [], region.old_start, region.new_start
    for next_a, next_b in (*(pair for pair in pairs if pair[1] in kept), (region.old_end, region.new_end)):
        if old[a:next_a] != new[b:next_b]:
            parts.append(Hunk(a, next_a, b, next_b))
        a, b = next_a + 1, next_b + 1
    return parts if kept else []


def unified(before: Tree, after: Tree) -> str:
    """A diff that `git apply` accepts."""
    return "".join(_file_diff(path, change) for path, change in file_changes(before, after).items())


def _file_diff(path: str, change: FileChange) -> str:
    before, after = change.before, change.after
    old, new = split_lines(before or ""), split_lines(after or "")
    text = f"diff --git a/{path} b/{path}\n"
    if before is None:
        text += f"new file mode {change.mode_after}\n"
    elif after is None:
        text += f"deleted file mode {change.mode_before}\n"
    elif change.mode_before != change.mode_after:
        text += f"old mode {change.mode_before}\nnew mode {change.mode_after}\n"
    groups: list[list[Hunk]] = []
    # Stored results know their code by a hash of this diff, so its choice of hunks must not change.
    for hunk in _matched(old, new, _trimmed(old, new, Hunk(0, len(old), 0, len(new)))):
        if groups and hunk.old_start - groups[-1][-1].old_end <= 2 * _CONTEXT:
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    if groups:
        name = path + ("\t" if " " in path else "")
        text += f"--- {'/dev/null' if before is None else 'a/' + name}\n"
        text += f"+++ {'/dev/null' if after is None else 'b/' + name}\n"
    return text + "".join(_group_diff(old, new, group) for group in groups)


def _group_diff(old: list[str], new: list[str], group: list[Hunk]) -> str:
    lead = min(_CONTEXT, group[0].old_start)
    trail = min(_CONTEXT, len(old) - group[-1].old_end)
    lines, position = [], group[0].old_start - lead
    for hunk in group:
        lines += [" " + line for line in old[position : hunk.old_start]]
        lines += ["-" + line for line in old[hunk.old_start : hunk.old_end]]
        lines += ["+" + line for line in new[hunk.new_start : hunk.new_end]]
        position = hunk.old_end
    lines += [" " + line for line in old[position : position + trail]]

    def extent(start: int, end: int) -> str:
        return f"{start - lead + (end + trail > start - lead)},{end + trail - start + lead}"

    first, last = group[0], group[-1]
    header = f"@@ -{extent(first.old_start, last.old_end)} +{extent(first.new_start, last.new_end)} @@\n"
    return header + "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )
