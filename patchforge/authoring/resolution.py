"""Read from the work tree how the user resolved the conflict at which a rebase stopped."""

from collections.abc import Collection, Iterable

from patchforge.authoring.belonging import Wishes, belonging, notices_of, require_no_git_operation
from patchforge.authoring.changes import in_style_of, snapshot
from patchforge.authoring.changeset import require_text
from patchforge.authoring.rebase_state import Progress
from patchforge.patching.conflicts import stray_marker, unresolved
from patchforge.patching.plan import Plan
from patchforge.patching.state import Refused
from patchforge.patching.tracing import Finding, lines_of, trace
from patchforge.support.errors import listed
from patchforge.workspace.git import Git, Revision
from patchforge.workspace.trees import FileChanges, Tree, file_changes, with_changes, without_changes

_START_AGAIN = "Bring that back, or start again after `patchforge rebase --abort`."


def resolution(plan: Plan, progress: Progress, wishes: Wishes, *, force: bool) -> FileChanges:
    """What the patch in conflict now makes: all that lies between its files before it and the work tree."""
    require_no_git_operation(plan)
    if progress.head != plan.history.head:
        raise Refused(
            "another commit is checked out than when the rebase stopped.",
            f"Go back to {str(progress.head)[:12]} with your resolution uncommitted, or use `rebase --abort`.",
        )
    name, stopped = next(iter(progress.waiting.items()))
    left = with_changes(plan.tree, progress.written.files)
    before = without_changes(left, stopped.files)
    renames = progress.outcomes[-1].renames
    own = {*stopped.files, *(renames.get(path, path) for path in plan.renderer(plan.catalog.named(name)).paths)}
    changes = file_changes(before, plan.tree, own & progress.written.files.keys() | stopped.files.keys())
    elsewhere, left_out = _edits_elsewhere(plan, progress, wishes, own, stopped.files)
    changes |= elsewhere
    if left_out and not changes and not force:
        raise Refused(
            f"nothing of {name} is left in its own files, but you have edited {listed(left_out)}.",
            f"If the change is there now, name those files with --add. If upstream has all of {name}, add --force.",
        )
    plan.notices += notices_of(left_out)
    require_text(changes)
    for path in changes:
        marked = unresolved(text := plan.tree.read(path), name)
        if marker := marked[0].first + 1 if marked else stray_marker(left.read(path), text):
            raise Refused(f"{path}:{marker} still has a conflict marker.", "Resolve it, then continue.")
    if plan.history.resolve("refs/stash") not in (progress.stash, None) and _is_as_committed(plan, stopped.files):
        raise Refused(f"the conflict of {name} was stashed.", _START_AGAIN)
    if not force and (restored := _restored_by_git(plan, stopped.files)):
        raise Refused(
            f"git has restored {listed(restored)}, so nothing of {name} is left there.",
            "To start again, use `patchforge rebase --abort`. If you mean to drop those lines, add --force.",
        )
    for other, record in plan.records.items():
        if other != name and (where := _lost_line(record.files, left, plan, name)):
            raise Refused(f"the lines of {other} at {where} have left the work tree since the stop.", _START_AGAIN)
    return changes


def _is_as_committed(plan: Plan, paths: Iterable[str]) -> bool:
    committed = plan.history.committed
    return committed is not None and all(lines_of(committed.read(it)) == lines_of(plan.tree.read(it)) for it in paths)


def _lost_line(changes: FileChanges, left: Tree, plan: Plan, name: str) -> str | None:
    """Only within a conflict may a resolution undo what another patch did."""
    for then, now in zip(trace(changes, left), trace(changes, plan.tree), strict=True):
        if then.finding is Finding.INTACT and now.finding is Finding.ABSENT:
            is_inside = any(a <= then.end and then.start <= b for a, b, _ in unresolved(left.read(then.path), name))
            if not is_inside or _is_as_committed(plan, [then.path]):
                return then.where
    return None


def _restored_by_git(plan: Plan, paths: Collection[str]) -> list[str]:
    """Those that are as the index has them, down to their times, which an editor would have changed."""
    if not plan.history.head:
        return []
    touched = Git(plan.checkout.root).output("diff-files", "--name-only", "-z").split("\0")
    present = (path for path in paths if plan.tree.read(path) is not None)
    return [path for path in present if path not in touched and _is_as_committed(plan, [path])]


def _edits_elsewhere(
    plan: Plan, progress: Progress, wishes: Wishes, own: Collection[str], stopped: FileChanges
) -> tuple[FileChanges, list[str]]:
    """Those since the stop that belong to the patch, but for its own files that the rebase wrote. Then the others."""
    root = plan.checkout.root
    # No ref holds a snapshot, so `git gc` may have taken it.
    if not progress.snapshot or not (then := Revision(root, progress.snapshot)).is_at_hand:
        return {}, []
    chosen = belonging(plan, wishes, own, since=with_changes(then, progress.written.files), moving=stopped)
    paths = [path for path in chosen.taken if path not in own or path not in progress.written.files]
    changes = file_changes(then, Revision(root, snapshot(root, chosen.untracked)), paths)
    changes = {path: in_style_of(plan.tree.read(path), plan.tree.mode(path), item) for path, item in changes.items()}
    written = with_changes(plan.tree, progress.written.files)
    changes |= file_changes(written, plan.tree, progress.written.files.keys() & paths)
    return changes, [path for path in chosen.left if path not in progress.untracked]
