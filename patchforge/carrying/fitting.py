"""Work out what one patch becomes on a tree that has moved: by its anchors, by git's merge, or not at all."""

from dataclasses import dataclass

from patchforge.carrying.bases import Bases, NoBase, OnBase
from patchforge.carrying.merging import merge
from patchforge.carrying.rebase_state import Outcome
from patchforge.errors import DoesNotFit, listed
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.conflicts import unresolved
from patchforge.patching.notices import commit_of
from patchforge.patching.plan import Plan
from patchforge.patching.recognise import parts_held
from patchforge.patching.removals import telling_line
from patchforge.patching.render import make_all
from patchforge.patching.state import Refused, State, of_absent
from patchforge.patching.tracing import Finding, is_whole, trace
from patchforge.trees import FileChanges, file_changes, with_changes

# Upstream's own commit of a patch is looked for among this many that add or remove its longest line.
_CANDIDATE_COMMITS = 10


@dataclass(frozen=True)
class Fitted:
    """Whether an outcome of `refitted` changes the patch's folder is settled later."""

    outcome: Outcome
    changes: FileChanges


def fit(plan: Plan, bases: Bases, patch: Patch, values: Values, held: FileChanges) -> Fitted:
    """The plan's tree holds the prerequisites. `held` is what the patch changed there before it was taken out."""
    renderer, name = plan.renderer(patch), patch.name
    status = of_absent(renderer, plan.tree, values)
    if status.state is State.SUPERSEDED:
        return Fitted(Outcome(name, "merged", status.reason), {})
    if status.state is State.TOO_OLD:
        raise Refused(f"{name} is too-old: {status.reason}", "Update the checkout first.")
    result = status.result and renderer.apply(plan.tree, values, replacing=plan.original)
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
    if not merged.changes or merged.conflicted:
        commit = _commit_that_held(plan, old)
        if commit or not merged.changes:
            return Fitted(merged_outcome(plan, patch, old.changes, commit), {})
    intact = (spot for spot in trace(old.changes, plan.tree) if spot.finding is Finding.INTACT)
    parts = [spot.where for spot in intact if any(map(str.isalnum, "".join(spot.lines + spot.original)))]
    outcome = Outcome(name, "refitted", merged_parts=parts, renames=old.renames)
    changes = dict(merged.changes)
    beside = []
    for path in merged.conflicted:
        marked = unresolved(with_changes(plan.tree, merged.changes).read(path), name)
        # Where upstream has part of a patch, what it has beside an anchor is likely its own form of that edit.
        if not parts and (by_anchors := _by_anchors(plan, patch, values, path)):
            changes |= by_anchors
            beside.append(f"{path}:{marked[0].first + 1}" if marked else path)
        else:
            outcome.conflicts += [f"{path}:{item.first + 1}" for item in marked] or [f"{path}:1"]
    if outcome.conflicts:
        outcome.outcome, outcome.detail = "conflict", status.reason if anchored is None else ""
    if beside:
        plan.notices.append(f"{name} fits by its anchors where git would see a conflict. Look at {listed(beside)}")
    return Fitted(outcome, changes)


def merged_outcome(plan: Plan, patch: Patch, changes: FileChanges, commit: str | None = None) -> Outcome:
    """For a patch whose changes the checkout has without it."""
    history = plan.history
    spots = trace(changes, history.committed) if history.committed else []
    if not commit and not (spots and is_whole(spots)) and history.head and _is_uncommitted(plan, changes):
        return Outcome(patch.name, "merged", "the work tree has the change already")
    intact = [spot for spot in spots if spot.finding is Finding.INTACT]
    named = commit or (commit_of(intact, history) if intact else None)
    detail = f"upstream has it from {history.describe(named)}" if named else "upstream has it"
    return Outcome(patch.name, "merged", detail, merged_by=commit or history.last_to_change_any(changes))


def _is_uncommitted(plan: Plan, changes: FileChanges) -> bool:
    committed = plan.history.committed or plan.tree
    return [spot.lines for spot in trace(changes, committed)] != [spot.lines for spot in trace(changes, plan.tree)]


def _commit_that_held(plan: Plan, old: OnBase) -> str | None:
    """Upstream may have taken the patch in, and changed its lines since."""
    spots = [spot for spot in trace(old.changes, with_changes(plan.tree, old.changes)) if spot.part != "mode"]
    lines = [(line.strip(), spot.path) for spot in spots for line in spot.lines or [telling_line(spot)]]
    if not old.commit or not lines:
        return None
    line, path = max(lines, key=lambda item: len(item[0]))
    for commit in plan.history.changing(path, line, since=old.commit)[::-1][:_CANDIDATE_COMMITS]:
        if is_whole(trace(old.changes, plan.history.at(commit))):
            return commit
    return None


def _by_anchors(plan: Plan, patch: Patch, values: Values, path: str) -> FileChanges:
    """The changes to one file, if all its edits fit."""
    renderer = plan.renderer(patch)
    if any(where.startswith(f"{path}:") for where in parts_held(renderer, plan.tree, values).values()):
        return {}
    try:
        renderer.check_captures(plan.tree)
        edits = [edit for edit in renderer.edits(plan.tree, values) if edit.path == path]
        return file_changes(plan.tree, make_all(plan.tree, edits), [path])
    except DoesNotFit:
        return {}
