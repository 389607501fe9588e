"""Work out what one patch becomes on a tree that has moved: by its anchors, by git's merge, or not at all."""

from dataclasses import dataclass

from patchforge.authoring.bases import Bases, NoBase, OnBase
from patchforge.authoring.merged import commit_that_held, is_doubled, merged_outcome, merged_parts, moved_removal
from patchforge.authoring.merging import merge
from patchforge.authoring.rebase_state import Outcome
from patchforge.authoring.renaming import renamed
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.conflicts import unresolved
from patchforge.patching.notices import possible_double
from patchforge.patching.plan import Plan
from patchforge.patching.recognise import Recogniser, parts_held
from patchforge.patching.render import Renderer, make_all
from patchforge.patching.state import Refused, State, of_absent
from patchforge.support.errors import DoesNotFit, listed
from patchforge.workspace.trees import FileChanges, file_changes, with_changes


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
    # Templates that read the tree or take parameters are the truth wherever they fit.
    if anchored is not None and (held or patch.manifest.facts or patch.manifest.parameters):
        return Fitted(Outcome(name, "refitted"), anchored)
    try:
        old = OnBase(held, None, {}) if held else bases.of(patch, values)
    except NoBase as lack:
        if anchored is not None:
            return Fitted(Outcome(name, "refitted"), anchored)
        raise Refused(
            f"{name} does not fit:\n{status.reason}\nGit cannot merge it, because {lack}.",
            "Name a commit or a checkout that it fits with --base REF_OR_DIR.",
        ) from lack

    merged = merge(name, old.changes, plan.tree)
    if not merged.changes and (where := moved_removal(old.changes, plan.tree)):
        detail = "upstream has moved the line that it removes. Remove it there if that is still wanted"
        return Fitted(Outcome(name, "conflict", detail, conflicts=[where]), {})
    if not merged.changes or merged.conflicted:
        commit = commit_that_held(plan, old)
        if commit or not merged.changes:
            return Fitted(merged_outcome(plan, patch, old.changes, commit), {})
    parts = []
    for part in merged_parts(old.changes, plan.tree):
        if not merged.conflicted and is_doubled(part, old.changes, plan.tree, with_changes(plan.tree, merged.changes)):
            plan.notices.append(possible_double(name, part.where))
        else:
            parts.append(part.where)
    outcome = Outcome(name, "refitted", merged_parts=parts, renames=old.renames)
    changes = dict(merged.changes)
    beside = []
    for path in merged.conflicted:
        marked = unresolved(with_changes(plan.tree, merged.changes).read(path), name)
        # Where upstream has part of a patch, what it has beside an anchor is likely its own form of that edit.
        if not parts and (by_anchors := _by_anchors(plan, renderer, values, path)):
            changes |= by_anchors
            beside.append(f"{path}:{marked[0].first + 1}" if marked else path)
        else:
            outcome.conflicts += [f"{path}:{item.first + 1}" for item in marked] or [f"{path}:1"]
    if outcome.conflicts:
        outcome.outcome, outcome.detail = "conflict", status.reason if anchored is None else ""
    if beside:
        plan.notices.append(f"{name} fits by its anchors where git would see a conflict. Look at {listed(beside)}")
    return Fitted(outcome, changes)


def _by_anchors(plan: Plan, renderer: Renderer, values: Values, path: str) -> FileChanges:
    """The changes to one file, if all its edits fit."""
    if parts_held(renderer, plan.tree, values, path):
        return {}
    try:
        renderer.check_captures(plan.tree)
        edits = [edit for edit in renderer.edits(plan.tree, values) if edit.path == path]
        return file_changes(plan.tree, make_all(plan.tree, edits), [path])
    except DoesNotFit:
        return {}
