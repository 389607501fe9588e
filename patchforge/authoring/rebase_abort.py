"""Give up a rebase that stopped: take back what it wrote, and keep what the user did elsewhere."""

from pathlib import Path

from patchforge.authoring import rebase_state
from patchforge.cxx.source import split_lines
from patchforge.patching.conflicts import conflicts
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
        if progress.head != plan.history.head or (is_as_committed and now != change.after):
            if now != change.before:
                plan.notices.append(f"git has changed {path} since the rebase stopped, so it is left as it is")
        else:
            plan.tree = Edited(plan.tree, {path: _taken_back(change, now)}, {path: change.mode_before})
            plan.overwrites_edits |= now != change.after
    plan.restore_records(progress.records_before)
    copies = {Path(name): stamp for name, stamp in progress.copies.items()}
    is_untouched = all(path.is_file() and digest(decode(path.read_bytes())) == it for path, it in copies.items())
    # The deepest files go first, so that each emptied folder goes too.
    doomed = sorted(copies, key=lambda path: -len(path.parts)) if is_untouched else []
    return plan.write({REBASE_FILE_NAME: None}, dict.fromkeys(doomed))


def _taken_back(change: FileChange, now: str | None) -> str | None:
    if change.before is None or change.after is None or now is None:
        return change.before
    old, written, current = (split_lines(text) for text in (change.before, change.after, now))
    ours = changed_hunks(change.before, change.after)
    claimed = [*(hunk[2:] for hunk in ours), *((first, last + 1) for first, last, _ in conflicts(change.after))]
    splices = [(hunk.new_start, hunk.new_end, old[hunk.old_start : hunk.old_end]) for hunk in ours]
    for edit in changed_hunks(change.after, now):
        if not any(start <= edit.old_end and edit.old_start <= end for start, end in claimed):
            splices.append((edit.old_start, edit.old_end, current[edit.new_start : edit.new_end]))
    for start, end, lines in sorted(splices, reverse=True):
        written[start:end] = lines
    return "".join(written)
