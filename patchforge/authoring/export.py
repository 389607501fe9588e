"""Patches as plain changes to the commit that is checked out, for a series that needs no patchforge."""

from collections.abc import Mapping, Sequence

from patchforge.authoring.changeset import Changeset, Description
from patchforge.authoring.folders import carried, is_shipped
from patchforge.patching.catalog import Patch, Values, check_settings
from patchforge.patching.plan import Plan
from patchforge.patching.state import Refused, State
from patchforge.patching.tracing import is_gone, take_out, trace
from patchforge.workspace.git import Git


def changesets(plan: Plan, names: Sequence[str], settings: Mapping[str, object]) -> dict[str, Changeset]:
    """Each patch has the parameters that the work tree holds it with, unless `settings` change them."""
    patches = carried(plan, names)
    check_settings(settings, patches)
    values = {patch: _values(plan, patch, settings) for patch in patches}
    series = plan.on_last_commit() or plan.fork()
    held = [patch for patch in patches if series.presence(patch)]
    if held and (held == patches or not plan.history.head):
        above = [other for patch in held for other in series.present_dependants(patch)]
        for patch in reversed(series.with_prerequisites([*held, *above])):
            if series.presence(patch):
                series.take_out(patch)
        if plan.history.head:
            plan.notices.append("these patches are committed here, so the series is for the tree without them")
    _take_out_earlier_forms(plan, series, patches)
    result = {}
    for patch in patches:
        status = series.status(patch, values[patch])
        is_unneeded = status.state is State.TOO_OLD and is_shipped(patch) and not names
        if status.state.is_present or status.state is State.SUPERSEDED or is_unneeded:
            reason = "the last commit has it" if status.state.is_present else status.reason
            plan.notices.append(f"{patch.name} is left out: {reason}")
        elif status.state is State.APPLICABLE:
            series.put_in(patch, values[patch], False)
            result[patch.name] = Changeset(series.records[patch.name].files, _description(plan, patch))
        else:
            raise Refused(f"{patch.name} is {status.state}: {status.reason}", "Use `patchforge rebase` first.")
    if not result:
        raise Refused("\n".join(plan.notices) or "there is no patch for this target.")
    return result


def _take_out_earlier_forms(plan: Plan, series: Plan, patches: Sequence[Patch]) -> None:
    for patch in reversed(patches):
        if series.is_from_other_templates(patch):
            series.take_out(patch)
        elif not _take_out_if_refreshed(plan, series, patch):
            continue
        plan.notices.append(f"an earlier form of {patch.name} is committed, so the series is for the tree without it")


def _take_out_if_refreshed(plan: Plan, series: Plan, patch: Patch) -> bool:
    """A patch that was committed and then refreshed has an older form in the last commit, which nothing recognises."""
    held, record = plan.presence(patch), plan.records.get(patch.name)
    if not (held and held.found and record and record.head == plan.history.head) or series.presence(patch):
        return False
    spots = trace(held.found.changes, series.tree)
    if series.status(patch).state is not State.DRIFTED or is_gone(spots):
        return False
    series.tree = take_out(series.tree, held.found.changes, spots)
    return True


def _values(plan: Plan, patch: Patch, settings: Mapping[str, object]) -> Values:
    held = plan.presence(patch)
    if held and held.holds_edits:
        raise Refused(
            f"{patch.name} is modified: {held.damage}, and the series would lack that.",
            f"Keep those edits with `patchforge refresh {patch.name}`, or drop them with `apply --force`.",
        )
    return plan.values_in_use(patch, settings)


def _description(plan: Plan, patch: Patch) -> Description:
    manifest = patch.manifest
    identity = manifest.author or Git(plan.checkout.root).ask("var", "GIT_AUTHOR_IDENT") or ""
    return Description(manifest.summary, manifest.message, identity[: identity.rfind(">") + 1], manifest.date)
