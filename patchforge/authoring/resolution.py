"""Read from the work tree how the user resolved the conflict at which a rebase stopped."""

from collections.abc import Sequence
from pathlib import Path

from patchforge.authoring.changes import edited_paths, in_style_of, snapshot
from patchforge.authoring.changeset import require_text
from patchforge.authoring.rebase_state import Progress
from patchforge.patching.conflicts import stray_marker, unresolved
from patchforge.patching.plan import Plan
from patchforge.patching.state import Refused
from patchforge.patching.tracing import Finding, lines_of, trace
from patchforge.workspace.git import Revision
from patchforge.workspace.trees import FileChange, FileChanges, Tree, file_changes, with_changes, without_changes

_START_AGAIN = "Bring that back, or start again after `patchforge rebase --abort`."


def resolution(plan: Plan, progress: Progress, folders: Sequence[Path]) -> FileChanges:
    """What the patch in conflict now makes: all that lies between the files before it and the work tree."""
    if progress.head != plan.history.head:
        raise Refused(
            "another commit is checked out than when the rebase stopped.",
            f"Go back to {str(progress.head)[:12]} with your resolution uncommitted, or use `rebase --abort`.",
        )
    name, stopped = next(iter(progress.waiting.items()))
    left = with_changes(plan.tree, progress.written.files)
    before = without_changes(left, stopped.files)
    changes = file_changes(before, plan.tree, {*stopped.files, *progress.written.files})
    changes |= _edits_elsewhere(plan, progress, folders)
    require_text(changes)
    for path in changes:
        marked = unresolved(text := plan.tree.read(path), name)
        if marker := marked[0].first + 1 if marked else stray_marker(left.read(path), text):
            raise Refused(f"{path}:{marker} still has a conflict marker.", "Resolve it, then continue.")
    if plan.history.resolve("refs/stash") not in (progress.stash, None) and _is_as_committed(plan, stopped.files):
        raise Refused(f"the conflict of {name} was stashed.", _START_AGAIN)
    for other, record in plan.records.items():
        if other != name and (where := _lost_line(record.files, left, plan, name)):
            raise Refused(f"the lines of {other} at {where} have left the work tree since the stop.", _START_AGAIN)
    return changes


def _is_as_committed(plan: Plan, changes: FileChanges) -> bool:
    committed = plan.history.committed
    return committed is not None and all(lines_of(committed.read(it)) == lines_of(plan.tree.read(it)) for it in changes)


def _lost_line(changes: FileChanges, left: Tree, plan: Plan, name: str) -> str | None:
    """Only within a conflict may a resolution undo what another patch did."""
    for then, now in zip(trace(changes, left), trace(changes, plan.tree), strict=True):
        if then.finding is Finding.INTACT and now.finding is Finding.ABSENT:
            is_inside = any(a <= then.end and then.start <= b for a, b, _ in unresolved(left.read(then.path), name))
            if not is_inside or _is_as_committed(plan, {then.path: changes[then.path]}):
                return then.where
    return None


def _edits_elsewhere(plan: Plan, progress: Progress, folders: Sequence[Path]) -> dict[str, FileChange]:
    if not progress.snapshot:
        return {}
    root, now = plan.checkout.root, snapshot(plan.checkout.root)
    known = {*progress.written.files, *next(iter(progress.waiting.values())).files}
    paths = [path for path in edited_paths(root, progress.snapshot, now, folders) if path not in known]
    changes = file_changes(Revision(root, progress.snapshot), Revision(root, now), paths)
    return {path: in_style_of(plan.tree.read(path), plan.tree.mode(path), item) for path, item in changes.items()}
