"""Tell the edits in a work tree from the patches that are applied in it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.carrying.changes import edited_paths, snapshot
from patchforge.carrying.changeset import require_text
from patchforge.errors import BadInput
from patchforge.patching.catalog import Patch
from patchforge.patching.conflicts import conflicts
from patchforge.patching.history import Revision
from patchforge.patching.plan import Plan
from patchforge.patching.recognise import Recognised
from patchforge.patching.state import Refused
from patchforge.patching.tracing import Finding, Spot, is_whole, lines_of, take_out, trace
from patchforge.trees import FileChanges, Tree, file_changes, with_changes, without_changes


@dataclass(frozen=True)
class Isolated:
    # The last commit with the prerequisites, and the work tree's difference from that without any other patch.
    tree: Tree
    changes: FileChanges
    # The applied patches that were left out, in the order in which they go back in.
    subtracted: Sequence[tuple[Patch, Recognised]]


class WorkTree:
    """The files as git would commit them, beside the last commit."""

    def __init__(self, plan: Plan, patch_folders: Sequence[Path]) -> None:
        root, files = plan.checkout.root, snapshot(plan.checkout.root)
        if (head := plan.history.head) is None:
            raise BadInput(f"{root} has no commit to compare its files with. Commit them as upstream has them first.")
        self.plan = plan.on(Revision(root, files), plan.history, plan.records)
        self._committed = plan.on(plan.history.at(head), plan.history, plan.records)
        self._paths = edited_paths(root, head, files, patch_folders)
        for path in self._paths:
            for first, _, label in conflicts(self.plan.tree.read(path)):
                if label.partition(" ")[0] in plan.catalog.patches or plan.history.is_unmerged(path):
                    raise BadInput(f"{path}:{first + 1} is in an unresolved conflict. Resolve it first.")
        order = [*(name for name in plan.records), *plan.catalog.patches]
        candidates = sorted(plan.select([]), key=lambda patch: order.index(patch.name))
        touched = [patch for patch in candidates if set(plan.renderer(patch).paths) & set(self._paths)]
        self._patches = plan.with_prerequisites(touched)

    @property
    def edited_patches(self) -> list[Patch]:
        """The applied patches whose own lines the uncommitted edits change."""
        return [patch for patch in self._patches if self._is_uncommitted(patch) and self._is_edited(patch)]

    def isolate(self, requires: Collection[Patch], subject: Patch | None = None) -> Isolated:
        """What a patch on top of `requires` must hold: the edits, and the lines of `subject`."""
        work, base = self.plan.fork(), self._committed.fork()
        below = self.plan.with_prerequisites(requires)
        above = self.plan.catalog.dependants(subject) if subject else []
        involved = self.plan.with_prerequisites([*self._patches, *above, *([subject] if subject else [])])
        subtracted = []
        for patch in reversed(involved):
            if patch in below or not (patch is subject or patch in above or self._is_uncommitted(patch)):
                continue
            held = work.presence(patch)
            if held and patch is not subject and (held.found or subject):
                subtracted.append((patch, work.take_out(patch, force=True)))
            if base.presence(patch) and (subject or (held and held.found)):
                base.take_out(patch, force=True)
        for patch in below:
            if (held := work.presence(patch)) and not base.presence(patch):
                if held.is_from_other_templates:
                    raise Refused(
                        f"{patch.name} is outdated.", f"Bring it up to date with `patchforge apply {patch.name}`."
                    )
                base.put_in(patch, patch.values(held.found.values if held.found else {}), False, replacing=work.tree)
        paths = {*self._paths, *work.changes, *base.changes}
        changes = file_changes(base.tree, work.tree, paths)
        require_text(changes)
        # Another patch may cover a place where the last commit differs too. That is no edit of the user's.
        visible = self.plan.tree
        for patch, found in subtracted:
            if patch in above:
                visible = take_out(visible, found.changes, trace(found.changes, visible))
        pairs = zip(trace(changes, work.tree), trace(changes, visible), strict=True)
        covered = {path for patch, found in subtracted if patch not in above for path in found.changes}
        shown = [spot for spot, seen in pairs if spot.path not in covered or _is_shown(spot, seen, visible)]
        tree = take_out(work.tree, changes, shown)
        return Isolated(tree, file_changes(tree, work.tree, changes), subtracted[::-1])

    def _is_uncommitted(self, patch: Patch) -> bool:
        held, committed = self.plan.presence(patch), self._committed.presence(patch)
        return bool(held and held.damage) != bool(committed and committed.damage) or bool(held) != bool(committed)

    def _is_edited(self, patch: Patch) -> bool:
        held = self.plan.presence(patch)
        return bool(held and held.damage and held.found)


def _is_shown(spot: Spot, seen: Spot, tree: Tree) -> bool:
    if seen.finding is Finding.EDITED:
        return bool(spot.lines) and set(spot.lines) <= set(lines_of(tree.read(spot.path)))
    return seen.finding is Finding.INTACT


def apart_from(others: Sequence[FileChanges], tree: Tree, changes: FileChanges) -> tuple[Tree, FileChanges]:
    """The tree and the changes without these earlier ones, so that no anchor comes to rest on their lines."""
    before: Tree = without_changes(tree, changes)
    after: Tree = with_changes(tree, changes)
    for other in reversed(others):
        if (
            other.keys() & changes
            and is_whole(spots := trace(other, before))
            and is_whole(later := trace(other, after))
        ):
            before, after = take_out(before, other, spots), take_out(after, other, later)
    return before, file_changes(before, after, changes)
