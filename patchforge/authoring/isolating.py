"""Tell the edits in a work tree from the patches that are applied in it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from patchforge.authoring.belonging import Wishes, belonging, require_no_git_operation
from patchforge.authoring.changes import changed_paths, in_style_of, snapshot
from patchforge.authoring.changeset import require_text
from patchforge.authoring.derive import as_rendered, derive
from patchforge.patching.catalog import Patch
from patchforge.patching.conflicts import conflicts
from patchforge.patching.plan import Plan
from patchforge.patching.recognise import Recognised
from patchforge.patching.records import Record
from patchforge.patching.render import make_all
from patchforge.patching.state import Refused
from patchforge.patching.tracing import Finding, Spot, is_whole, lines_of, take_out, trace, trace_text
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.workspace.git import Git, Revision
from patchforge.workspace.revisions import uncommitted_paths
from patchforge.workspace.trees import FileChange, FileChanges, Tree, file_changes, with_changes, without_changes


@dataclass(frozen=True)
class Isolated:
    # The last commit with the prerequisites, and the work tree's difference from that without any other patch.
    tree: Tree
    changes: FileChanges
    # The applied patches that were left out, in the order in which they go back in.
    subtracted: Sequence[tuple[Patch, Recognised]]
    # Changed files that are no patch's, and do not belong to this one.
    left_out: Sequence[str]

    def competitors(self, plan: Plan) -> list[Patch]:
        """The subtracted patches that add lines at the same place, so that the order of the two decides the result."""
        rivals = [(patch, found) for patch, found in self.subtracted if found.changes.keys() & self.changes]
        if not rivals:
            return []
        edits = [as_rendered(edit) for path, item in self.changes.items() for edit in derive(path, item)]
        competing = []
        for patch, found in rivals:
            renderer, values = plan.renderer(found.form), found.form.values(found.values)
            with suppress(DoesNotFit):
                first = make_all(renderer.apply(self.tree, values), edits)
                second = renderer.apply(make_all(self.tree, edits), values)
                competing += [patch] if file_changes(first, second, self.changes) else []
        return competing


class WorkTree:
    """The files as git would commit them, beside the last commit. `subject` is the patch to take edits, if any."""

    def __init__(self, plan: Plan, wishes: Wishes, subject: Patch | None = None) -> None:
        root = plan.checkout.root
        git = Git.of_repository(root)
        if (head := plan.history.head) is None:
            raise BadInput(f"{root} has no commit to compare its files with. Commit them as upstream has them first.")
        require_no_git_operation(plan)
        creating = (patch for patch in plan.select([]) if any(edit.action == "create" for edit in patch.manifest.edits))
        created = [path for patch in creating if plan.presence(patch) for path in plan.renderer(patch).paths]
        chosen = belonging(plan, wishes, plan.renderer(subject).paths if subject else None)
        files = snapshot(root, [*created, *chosen.untracked])
        self._wanted, self._left = set(chosen.taken) if subject else None, set(chosen.left) - set(created)
        self.plan = plan.on(Revision(root, files), plan.history, plan.records)
        self._committed = plan.on(plan.history.at(head), plan.history, plan.records)
        self._paths = list(dict.fromkeys([*changed_paths(git, head, files, {*chosen.taken}), *created]))
        self._others = sorted(self._left.intersection(uncommitted_paths(plan.checkout)))
        for path in (*self._paths, *self._others):
            for first, _, label in conflicts(self.plan.tree.read(path)):
                if label.partition(" ")[0] in plan.catalog.patches or plan.history.is_unmerged(path):
                    raise BadInput(f"{path}:{first + 1} is in an unresolved conflict. Resolve it first.")
        changed = {*self._paths, *self._others}
        touched = [patch for patch in plan.select([]) if changed.intersection(plan.renderer(patch).paths)]
        self._patches = self.plan.in_order(touched)

    @property
    def edited_patches(self) -> list[Patch]:
        """The applied patches whose own lines the uncommitted edits change."""
        edited = (
            it for it in self._patches if (self._is_uncommitted(it) and self._is_edited(it)) or self._has_moved(it)
        )
        return list(edited)

    def isolate(self, requires: Collection[Patch], subject: Patch | None = None) -> Isolated:
        """What a patch on top of `requires` must hold: the edits, and the lines of `subject`."""
        work, base = self.plan.fork(), self._committed.fork()
        below = self.plan.with_prerequisites(requires)
        above = self.plan.catalog.dependants(subject) if subject else []
        involved = self.plan.in_order([*self._patches, *above, *([subject] if subject else [])])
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
                base.put_in(patch, self.plan.values_in_use(patch, {}), False, replacing=work.tree)
            elif self._has_moved(patch):
                base.put_in(patch, self.plan.values_in_use(patch, {}), False)
        paths = {*self._paths, *work.changes, *base.changes}
        elsewhere = file_changes(base.tree, work.tree, self._others)
        if self._wanted is not None:
            paths &= {*self._wanted, *(self.plan.renderer(subject).paths if subject else ())}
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
        left = sorted(self._left.difference(self._others) | elsewhere.keys())
        return Isolated(tree, file_changes(tree, work.tree, changes), subtracted[::-1], left)

    def has_committed(self, patch: Patch) -> bool:
        return self._committed.presence(patch) is not None

    def _is_uncommitted(self, patch: Patch) -> bool:
        held, committed = (
            presence and (bool(presence.damage), presence.found and dict(presence.found.values))
            for presence in (self.plan.presence(patch), self._committed.presence(patch))
        )
        return held != committed

    def _is_edited(self, patch: Patch) -> bool:
        held = self.plan.presence(patch)
        return bool(held and held.holds_edits and held.found)

    def _has_moved(self, patch: Patch) -> bool:
        """Whether a file that it changed is gone, and its lines are in a new one."""
        tree, record = self.plan.tree, self.plan.records.get(patch.name)
        if record is None or self.plan.presence(patch) or self._committed.presence(patch):
            return False
        new = [tree.read(path) for path in self._paths if self._committed.tree.read(path) is None]
        gone = [change for path, change in record.files.items() if tree.read(path) is None and change.after]
        return any(is_whole(trace_text(change, text)) for change in gone for text in new)


def _is_shown(spot: Spot, seen: Spot, tree: Tree) -> bool:
    if seen.finding is Finding.EDITED:
        return bool(spot.lines) and set(spot.lines) <= set(lines_of(tree.read(spot.path)))
    return seen.finding is Finding.INTACT


def apart_from(others: Sequence[FileChanges], tree: Tree, changes: FileChanges) -> tuple[Tree, FileChanges]:
    """The tree and the changes without these earlier ones, so that no anchor comes to rest on their lines."""
    before: Tree = without_changes(tree, changes)
    after: Tree = with_changes(tree, changes)
    for other in reversed(_chained(others, changes)):
        if (
            other.keys() & changes
            and is_whole(spots := trace(other, before))
            and is_whole(later := trace(other, after))
        ):
            before, after = take_out(before, other, spots), take_out(after, other, later)
    return before, file_changes(before, after, changes)


def _chained(others: Sequence[FileChanges], paths: Collection[str]) -> list[FileChanges]:
    """In these files, with each run of changes that follow on from each other as one."""
    runs: list[dict[str, FileChange]] = []
    for other in others:
        own = {path: change for path, change in other.items() if path in paths}
        if not runs or any(path in runs[-1] and runs[-1][path].after != it.before for path, it in own.items()):
            runs.append({})
        for path, change in own.items():
            runs[-1][path] = replace(runs[-1].get(path, change), after=change.after, mode_after=change.mode_after)
    return list(runs)


def own_edits(plan: Plan, paths: Iterable[str], refitted: Mapping[str, Record] | None = None) -> FileChanges:
    """What the user has changed in these files since the last commit, beside the applied patches.

    `refitted` are those that a rebase has put in, and whose folders are still the old ones.
    """
    committed, work = plan.history.committed, plan.tree
    differing = {it for it in paths if committed and lines_of(committed.read(it)) != lines_of(work.read(it))}
    if committed is None or not differing:
        return {}
    sides = [committed, work]
    patches = plan.in_order(it for it in plan.select(()) if differing.intersection(plan.renderer(it).paths))
    for patch in reversed(patches):
        record, presence = (refitted or {}).get(patch.name), plan.presence(patch)
        if changes := record.files if record else presence and presence.found and presence.found.changes:
            sides = [sides[0] if record else _without_intact(sides[0], changes), _without_intact(sides[1], changes)]
    differing = {it for it in differing if lines_of(committed.read(it)) != lines_of(sides[1].read(it))}
    edits = {
        path: in_style_of(work.read(path), work.mode(path), it)
        for path, it in file_changes(sides[0], sides[1], differing).items()
    }
    return {path: it for path, it in edits.items() if it.before != it.after}


def _without_intact(tree: Tree, changes: FileChanges) -> Tree:
    return take_out(tree, changes, [spot for spot in trace(changes, tree) if spot.finding is Finding.INTACT])
