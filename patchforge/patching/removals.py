"""Lines that a patch removes are also missing from a tree that never had them. Git tells the two apart."""

from patchforge.patching.catalog import Patch
from patchforge.patching.history import History
from patchforge.patching.tracing import Lines, Spot, changed_hunks, lines_of, resembles, trace
from patchforge.workspace.trees import FileChanges, Tree


def only_removes(changes: FileChanges) -> bool:
    return all(
        hunk.new_start == hunk.new_end for item in changes.values() for hunk in changed_hunks(item.before, item.after)
    )


def were_made(changes: FileChanges, tree: Tree, history: History, patch: Patch) -> bool:
    """Whether to believe the removals among these changes, which the tree seems to hold."""
    if (committed := history.committed) is None:
        return True  # Without git nothing can gainsay the anchors.
    adds_lines = not only_removes(changes)
    for spot in trace(changes, tree):
        if spot.lines or not spot.original:
            continue
        if adds_lines and not resembles(telling_line(spot), _neighbours(spot, tree)):
            continue
        verdict = _was_removed(spot, tree, committed, history)
        # What a prerequisite added, no commit need have had.
        if verdict is False or (verdict is None and not adds_lines and not patch.manifest.requires):
            return False
    return True


def telling_line(spot: Spot) -> str:
    return max((line.strip() for line in spot.original), key=len, default="")


def _neighbours(spot: Spot, tree: Tree) -> tuple[str, ...]:
    reach = len(spot.original)
    return lines_of(tree.read(spot.path))[max(spot.start - reach, 0) : spot.start + reach]


def _was_removed(spot: Spot, tree: Tree, committed: Tree, history: History) -> bool | None:
    """False if the lines were changed instead, and None if git never saw them go."""
    line = telling_line(spot)
    uncommitted = _replacements(line, committed.read(spot.path), tree.read(spot.path))
    if uncommitted:  # The user, or another patch, may have added lines at that place since.
        return not all(resembles(line, lines) for lines in uncommitted)
    if not (commit := history.last_to_change(spot.path, line if spot.part == "lines" else "")):
        return None
    in_commit = _replacements(line, *(history.at(name).read(spot.path) for name in (f"{commit}^", commit)))
    return not all(any(map(str.strip, lines)) for lines in in_commit) if in_commit else None


def _replacements(line: str, before: str | None, after: str | None) -> list[Lines]:
    """For each hunk that removes the line, what it puts there."""
    old, new = lines_of(before), lines_of(after)
    return [
        new[hunk.new_start : hunk.new_end]
        for hunk in changed_hunks("".join(old), "".join(new))
        if any(line == other.strip() for other in old[hunk.old_start : hunk.old_end])
    ]
