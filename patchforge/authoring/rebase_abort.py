"""Give up a rebase that stopped: take back what it wrote, and keep what the user did elsewhere."""

import difflib
from pathlib import Path

from patchforge.authoring import rebase_state
from patchforge.cxx.source import split_lines
from patchforge.patching.conflicts import conflicts, unresolved
from patchforge.patching.plan import Plan
from patchforge.patching.records import REBASE_FILE_NAME
from patchforge.patching.tracing import changed_hunks, lines_of
from patchforge.support.errors import BadInput
from patchforge.support.files import decode, digest
from patchforge.workspace.trees import Edited, FileChange


def abort(plan: Plan) -> Path | None:
    """Returns the backup of the files as they were, resolutions included."""
    if (progress := rebase_state.load(plan.checkout)) is None:
        raise BadInput("no rebase is under way, so there is nothing to abort.")
    committed = plan.history.committed
    for path, change in progress.written.files.items():
        now = plan.tree.read(path)
        is_as_committed = committed is not None and lines_of(now) == lines_of(committed.read(path))
        is_ours = now == change.after or any(unresolved(now, name) for name in progress.waiting)
        if not is_ours and (is_as_committed or _was_recommitted(plan, progress.head, path)):
            if now != change.before:
                plan.notices.append(f"git has changed {path} since the rebase stopped, so it is left as it is")
        elif change.before is None and now not in (None, change.after) and not conflicts(change.after):
            plan.notices.append(f"the rebase made {path} and you have edited it since, so it is left as it is")
        else:
            plan.tree = Edited(plan.tree, {path: _taken_back(change, now)}, {path: change.mode_before})
            plan.overwrites_edits |= now != change.after
    plan.restore_records(progress.records_before)
    copies = {Path(name): stamp for name, stamp in progress.copies.items()}
    is_untouched = all(path.is_file() and digest(decode(path.read_bytes())) == it for path, it in copies.items())
    # The deepest files go first, so that each emptied folder goes too.
    doomed = sorted(copies, key=lambda path: -len(path.parts)) if is_untouched else []
    return plan.write({REBASE_FILE_NAME: None}, dict.fromkeys(doomed))


def _was_recommitted(plan: Plan, head: str | None, path: str) -> bool:
    committed = plan.history.committed
    return bool(head and committed and plan.history.at(head).read(path) != committed.read(path))


def _taken_back(change: FileChange, now: str | None) -> str | None:
    """An edit within what the rebase wrote is a resolution, and goes. One beside it stays."""
    if change.before is None or change.after is None or now is None:
        return change.before
    old, written, current = (split_lines(text) for text in (change.before, change.after, now))
    ours = changed_hunks(change.before, change.after)
    claimed = {at for hunk in ours for at in range(hunk.new_start, hunk.new_end)}
    claimed |= {at for first, last, _ in conflicts(change.after) for at in range(first, last + 1)}
    gaps = {hunk.new_start for hunk in ours if hunk.new_start == hunk.new_end}
    splices = [(hunk.new_start, hunk.new_end, old[hunk.old_start : hunk.old_end]) for hunk in ours]
    for start, end, first, last in changed_hunks(change.after, now):
        is_within = start == end and {start - 1, start} <= claimed
        if claimed.isdisjoint(range(start, end)) and gaps.isdisjoint(range(start + 1, end)) and not is_within:
            splices.append((start, end, current[first:last]))
            continue
        rest = current[first:last]
        for at in (at for at in range(start, end) if at not in claimed):  # Each keeps the line that it became.
            is_line_for_line = end - start == last - first
            alike = [current[first + at - start]] if is_line_for_line else _likeliest(written[at], rest)
            splices += [(at, at + 1, alike)] if alike else []
            rest = rest[rest.index(alike[0]) + 1 :] if alike and alike[0] in rest else rest
    for start, end, lines in sorted(splices, key=lambda splice: splice[:2], reverse=True):
        written[start:end] = lines
    return "".join(written)


def _likeliest(line: str, others: list[str]) -> list[str]:
    return difflib.get_close_matches(line, others, n=1, cutoff=0.5)
