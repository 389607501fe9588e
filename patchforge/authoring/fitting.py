"""Work out what one patch becomes on a tree that has moved: by its anchors, by git's merge, or not at all."""

from dataclasses import dataclass

from patchforge.authoring.bases import Bases, NoBase, OnBase
from patchforge.authoring.merged import commit_that_held, merged_outcome, merged_parts, moved_removal
from patchforge.authoring.merging import marked_as_conflicts, merge
from patchforge.authoring.rebase_state import Outcome
from patchforge.authoring.renaming import renamed
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.conflicts import unresolved
from patchforge.patching.hazards import Double, doubles, strays
from patchforge.patching.plan import Plan
from patchforge.patching.recognise import Recogniser, parts_held
from patchforge.patching.render import Renderer, make_all
from patchforge.patching.state import Refused, State, of_absent
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.trees import FileChanges, file_changes, with_changes, without_changes


@dataclass(frozen=True)
class Fitted:
    """Whether an outcome of `refitted` changes the patch's folder is settled later."""

    outcome: Outcome
    changes: FileChanges


def fit(plan: Plan, bases: Bases, patch: Patch, values: Values, held: FileChanges) -> Fitted:
    """The plan's tree holds the prerequisites. `held` is what the patch changed there before it was taken out."""
    renames = bases.renames(patch)
    fitted = _fit(plan, bases, patch, renamed(plan.renderer(patch), renames), values, held)
    fitted.outcome.renames = fitted.outcome.renames | renames
    return fitted


def _fit(plan: Plan, bases: Bases, patch: Patch, renderer: Renderer, values: Values, held: FileChanges) -> Fitted:
    """`renderer` reads the files where they are now, and `patch` where they were at its base."""
    name = patch.name
    status = of_absent(renderer, plan.tree, values)
    if status.state is State.SUPERSEDED:
        return Fitted(Outcome(name, "merged", status.reason), {})
    if status.state is State.TOO_OLD:
        raise Refused(f"{name} is too-old: {status.reason}", "Update the checkout first.")
    # Nothing has looked for the patch's lines in a renamed file yet, and its anchors may match beside them.
    is_there = renderer.paths != plan.renderer(patch).paths and bool(
        renderer.marks(plan.tree) or Recogniser(renderer, plan.tree).whole()
    )
    result = renderer.apply(plan.tree, values, replacing=plan.original) if status.result and not is_there else None
    anchored = file_changes(plan.tree, result, renderer.paths) if result else None
    try:
        old = OnBase(held, None, {}) if held else bases.of(patch, values)
    except NoBase as lack:
        if anchored is not None:
            return Fitted(Outcome(name, "refitted"), anchored)
        raise Refused(
            f"{name} does not fit:\n{status.reason}\nGit cannot merge it, because {lack}.",
            "Name a commit or a checkout that it fits with --base REF_OR_DIR.",
        ) from lack
    # Templates that read the tree or take parameters are the truth wherever they fit without harm.
    if anchored is not None and not patch.is_plain_text and not _is_harmful(plan, renderer, values, old, anchored):
        return Fitted(Outcome(name, "refitted"), anchored)

    merged = merge(name, old.changes, plan.tree)
    if not merged.changes and (where := moved_removal(old.changes, plan.tree)):
        detail = "upstream has moved the line that it removes. Remove it there if that is still wanted"
        return Fitted(Outcome(name, "conflict", detail, conflicts=[where]), {})
    if not merged.changes or merged.conflicted:
        commit = commit_that_held(plan, old)
        if commit or not merged.changes:
            return Fitted(merged_outcome(plan, patch, old.changes, commit), {})
    doubled = [it for it in _doubles(plan, old, merged.changes) if not _is_marked(it, merged.changes, name)]
    parts = [] if doubled else [part.where for part in merged_parts(old.changes, plan.tree)]
    outcome = Outcome(name, "refitted", merged_parts=parts, renames=old.renames)
    changes = {**merged.changes, **marked_as_conflicts(name, merged.changes, doubled)}
    for path in dict.fromkeys((*merged.conflicted, *(double.path for double in doubled))):
        # Where upstream has part of a patch, what it has beside an anchor is likely its own form of that edit.
        may_fit = path in merged.conflicted and not parts and not patch.is_plain_text
        if may_fit and (by_anchors := _by_anchors(plan, renderer, values, old, path)):
            changes |= by_anchors
        else:
            marked = unresolved(with_changes(plan.tree, changes).read(path), name)
            outcome.conflicts += [f"{path}:{item.first + 1}" for item in marked] or [f"{path}:1"]
    if outcome.conflicts:
        outcome.outcome = "conflict"
        outcome.detail = "\n".join(map(str, doubled)) or (status.reason if anchored is None else "")
    return Fitted(outcome, changes)


def _doubles(plan: Plan, old: OnBase, changes: FileChanges) -> list[Double]:
    base = without_changes(plan.tree, old.changes)
    return list(doubles(changes, base, plan.tree, with_changes(base, old.changes)))


def _is_marked(double: Double, changes: FileChanges, name: str) -> bool:
    marked = unresolved(changes[double.path].after, name)
    return any(first < double.hunk.new_end and double.hunk.new_start <= last for first, last, _ in marked)


def _is_harmful(plan: Plan, renderer: Renderer, values: Values, old: OnBase, changes: FileChanges) -> bool:
    base = without_changes(plan.tree, old.changes)
    return bool(_doubles(plan, old, changes)) or any(strays(renderer, base, plan.tree, values, changes))


def _by_anchors(plan: Plan, renderer: Renderer, values: Values, old: OnBase, path: str) -> FileChanges:
    """The changes to one file, if all its edits fit."""
    if parts_held(renderer, plan.tree, values, path):
        return {}
    try:
        renderer.check_captures(plan.tree)
        edits = [edit for edit in renderer.edits(plan.tree, values) if edit.path == path]
        changes = file_changes(plan.tree, make_all(plan.tree, edits), [path])
    except DoesNotFit:
        return {}
    return {} if _is_harmful(plan, renderer, values, old, changes) else changes
