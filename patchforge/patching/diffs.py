"""Line differences: as a diff for git, and to take a known change out of a file edited since."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from patchforge.patching.source import split_lines
from patchforge.trees import Tree, differences

_CONTEXT = 3


class Hunk(NamedTuple):
    """Lines old_start to old_end became lines new_start to new_end."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def hunks(old: list[str], new: list[str]) -> list[Hunk]:
    shortest = min(len(old), len(new))
    head = next((index for index in range(shortest) if old[index] != new[index]), shortest)
    tail = next((index for index in range(shortest - head) if old[~index] != new[~index]), shortest - head)
    middle = old[head : len(old) - tail], new[head : len(new) - tail]
    # Blank lines and braces recur everywhere; indexing them only pays in a small region.
    matcher = difflib.SequenceMatcher(None, *middle, autojunk=len(middle[1]) > 1500)
    return [Hunk(*(head + bound for bound in bounds)) for tag, *bounds in matcher.get_opcodes() if tag != "equal"]


def unified(before: Tree, after: Tree, executable: Collection[str] = ()) -> str:
    """A diff that `git apply` accepts."""
    changes = differences(before, after).items()
    return "".join(_file_diff(path, before.read(path), text, path in executable) for path, text in changes)


def _file_diff(path: str, before: str | None, after: str | None, executable: bool) -> str:
    old, new = split_lines(before or ""), split_lines(after or "")
    mode = "100755" if executable else "100644"
    text = f"diff --git a/{path} b/{path}\n"
    if before is None or after is None:
        text += f"{'new' if before is None else 'deleted'} file mode {mode}\n"
    groups: list[list[Hunk]] = []
    for hunk in hunks(old, new):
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


@dataclass(frozen=True)
class Undone:
    text: str | None
    intact: int  # How many hunks were found as they were written.
    edited_lines: tuple[int, ...] = ()  # Where the others are. `text` has lost those edits.


def undo(before: str | None, after: str | None, now: str | None) -> Undone:
    """Take the change from `before` to `after` out of `now`, and keep whatever else changed."""
    if now == after:
        return Undone(before, 1)
    if before is None or after is None or now is None:
        converted = None not in (now, after) and _plain([now or ""]) == _plain([after or ""])
        return Undone(before, 1) if converted else Undone(before, 0, (1,))
    old, written, current = split_lines(before), split_lines(after), split_lines(now)
    since = hunks(_plain(written), _plain(current))
    edited, ours = [], hunks(old, written)
    for hunk in reversed(ours):
        start, end = _mapped(since, hunk.new_start, is_end=False), _mapped(since, hunk.new_end, is_end=True)
        end = max(start, end)
        restored = old[hunk.old_start : hunk.old_end]
        if _plain(current[start:end]) != _plain(written[hunk.new_start : hunk.new_end]):
            edited.append(start + 1)
        if ("\r\n" in now) != ("\r\n" in after):  # Git converted the line ends since.
            restored = [line.replace("\n", "\r\n" if "\r\n" in now else "\n") for line in _plain(restored)]
        current[start:end] = restored
    return Undone("".join(current), len(ours) - len(edited), tuple(reversed(edited)))


def _plain(lines: list[str]) -> list[str]:
    return [line.replace("\r\n", "\n") for line in lines]


def _mapped(since: list[Hunk], boundary: int, *, is_end: bool) -> int:
    """Where a hunk's first or last boundary went. Lines inserted right at it stay outside the hunk."""
    shift = 0
    for edit in since:
        if edit.old_start >= boundary and (is_end or edit.old_end > boundary):
            break
        if edit.old_end > boundary:
            if edit.old_end - edit.old_start == edit.new_end - edit.new_start:
                break  # Changed line for line, so the boundary holds.
            return edit.new_end if is_end else edit.new_start
        shift = edit.new_end - edit.old_end
    return boundary + shift
