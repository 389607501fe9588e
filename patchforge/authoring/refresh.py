"""Fold the work tree's edits into one applied patch. The work tree itself stays as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.authoring.belonging import Wishes, notices_of
from patchforge.authoring.folders import Rewrites
from patchforge.authoring.isolating import WorkTree, apart_from
from patchforge.authoring.refit import TemplateMustChange, reproduces
from patchforge.patching.catalog import Patch
from patchforge.patching.plan import Plan
from patchforge.patching.records import Record
from patchforge.patching.state import Refused
from patchforge.workspace.trees import FileChanges, with_changes


@dataclass(frozen=True)
class Refreshed:
    name: str
    folder: Path
    changed: bool
    files: Sequence[str]
    # The patches above it whose anchors had to follow.
    refitted: Sequence[str]
    backup: Path | None
    left_out: Sequence[str]


def refresh(plan: Plan, patch: Patch, wishes: Wishes) -> Refreshed:
    work = WorkTree(plan, wishes, patch)
    held = work.plan.presence(patch)
    if held is None or held.is_leftover:
        raise Refused(
            f"{patch.name} is not applied, so the edits cannot be told from it.",
            "Apply it first, or make the edits a patch of their own with `patchforge new NAME`.",
        )
    if held.is_from_other_templates:
        raise Refused(
            f"{patch.name} was applied from other templates, and a refresh would undo what changed in its folder.",
            f"Bring it up to date with `patchforge apply {patch.name}` first.",
        )
    below = plan.with_prerequisites([patch])[:-1]
    isolated = work.isolate(below, patch)
    if not isolated.changes:
        raise Refused(f"the edits leave nothing of {patch.name}.", "To drop it, remove its folder.")
    plan.notices += notices_of(isolated.left_out)
    values = patch.values(held.found.values if held.found else {})
    others = [other for other in work.edited_patches if other is not patch and other not in below]
    plan.notices += [
        f"the edits to the lines of {it.name} are left for `patchforge refresh {it.name}`" for it in others
    ]
    is_changed = not reproduces(plan.renderer(patch), values, isolated.tree, isolated.changes)
    if others and not is_changed:
        raise Refused(f"{patch.name} has nothing to take: {plan.notices[-1]}.")

    rewrites, refitted = Rewrites(plan, wishes.folders), []
    # A commit that holds the patch is no tree that it fits.
    rewrites.keeps_bases = work.has_committed(patch)
    dependants = plan.catalog.dependants(patch)
    absent = [other.name for other in dependants if not _is_whole(work.plan, other)]
    try:
        if is_changed:
            rewrites.fit(patch, values, isolated.tree, isolated.changes, folds=True, keeps_old_form=bool(absent))
        _record(plan, patch, Record(values, isolated.changes))
        tree, unrelated = with_changes(isolated.tree, isolated.changes), list[FileChanges]()
        for other, found in isolated.subtracted:
            if is_changed and other in dependants and _is_whole(work.plan, other):
                own_values, (base, changes) = other.values(found.values), apart_from(unrelated, tree, found.changes)
                if rewrites.fit(other, own_values, base, changes):
                    refitted.append(other.name)
                    _record(plan, other, Record(own_values, found.changes))
            unrelated += [] if other in dependants else [found.changes]
            tree = with_changes(tree, found.changes)
    except TemplateMustChange as error:
        advice = "Make the change in the template, then use `patchforge apply --force`, which keeps a backup."
        raise Refused(str(error), advice) from error
    for other in isolated.competitors(plan) if is_changed else ():
        if other not in dependants:
            plan.notices.append(
                f"{patch.name} and {other.name} add lines at one place. Fix their order with `requires`"
            )
    if absent and is_changed:
        plan.notices.append(f"if {' '.join(absent)} no longer fits on it, use `patchforge rebase {' '.join(absent)}`")
    backup = plan.write(outside=rewrites.files)
    return Refreshed(
        patch.name,
        rewrites.folder_of(patch) if is_changed else patch.folder,
        is_changed,
        list(isolated.changes),
        refitted,
        backup,
        isolated.left_out,
    )


def _is_whole(plan: Plan, patch: Patch) -> bool:
    return bool((held := plan.presence(patch)) and not held.damage and not held.is_from_other_templates)


def _record(plan: Plan, patch: Patch, record: Record) -> None:
    implied = patch.name in plan.records and plan.records[patch.name].implied
    plan.records[patch.name] = Record(record.parameters, record.files, implied, plan.history.head)
