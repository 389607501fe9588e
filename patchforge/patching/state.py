"""The state of one patch in one tree."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from patchforge.patching.catalog import Patch, Values
from patchforge.patching.edits import Rendered
from patchforge.patching.hazards import doubles, lookalikes, strays
from patchforge.patching.history import History
from patchforge.patching.presence import Presence
from patchforge.patching.recognise import Recognised, parts_held
from patchforge.patching.render import Renderer, make_all
from patchforge.support.errors import DoesNotFit, listed
from patchforge.workspace.trees import Tree, file_changes, without_changes


class State(StrEnum):
    APPLICABLE = "applicable"
    APPLIED = "applied"
    OUTDATED = "outdated"
    MODIFIED = "modified"
    SUPERSEDED = "superseded"
    TOO_OLD = "too-old"
    DRIFTED = "drifted"
    FOREIGN = "foreign"

    @property
    def is_present(self) -> bool:
        return self in (State.APPLIED, State.OUTDATED, State.MODIFIED)

    @property
    def fits(self) -> bool:
        return self.is_present or self is State.APPLICABLE


@dataclass(frozen=True)
class Status:
    name: str
    state: State
    reason: str
    # For a patch that is present: its parameters and its lines, where they are known.
    found: Recognised | None = None
    # For one that is applicable: the tree with it.
    result: Tree | None = None
    # For one that is drifted only because a prerequisite does not fit: the status of that.
    blocker: "Status | None" = None


class Refused(DoesNotFit):
    """A plan cannot go on. `cause` is the message without the advice, and `status` that of the patch in the way."""

    def __init__(self, cause: str, advice: str = "", status: Status | None = None) -> None:
        super().__init__(f"{cause}\nNothing was written. {advice}".strip())
        self.cause = cause
        self.status = status and (status.blocker or status)


def of_present(renderer: Renderer, tree: Tree, presence: Presence, wanted: Values | None) -> Status:
    """`wanted` are parameters that the user asked for; without them, any rendering counts as applied."""
    patch, found = renderer.patch, presence.found
    if presence.damage or found is None:
        return Status(patch.name, State.MODIFIED, presence.damage, found)
    if presence.is_from_other_templates:
        command = " --set ".join(["apply", *patch.settings(found.settings_for(patch))])
        return Status(
            patch.name, State.OUTDATED, f"it was applied from other templates; `{command}` replaces it", found
        )
    if reason := drift_beneath(renderer, tree, found):
        return Status(patch.name, State.OUTDATED, reason, found)
    settings = " ".join(patch.settings(found.values)) or "the default parameters"
    if wanted is not None and dict(wanted) != {**patch.defaults, **found.values}:
        return Status(patch.name, State.OUTDATED, f"it was applied with {settings}; `apply` replaces it", found)
    return Status(patch.name, State.APPLIED, f"the checkout holds it, with {settings}", found)


def drift_beneath(renderer: Renderer, tree: Tree, found: Recognised) -> str | None:
    """Git can merge a patch's lines into a tree that one of its `drifted` conditions rules out."""
    if all(condition.state != "drifted" for condition in renderer.patch.manifest.conditions):
        return None
    variables = renderer.variables(without_changes(tree, found.changes), {**renderer.patch.defaults, **found.values})
    return next((it.reason for it in renderer.conditions(variables) if it.state == "drifted"), None)


def of_absent(renderer: Renderer, tree: Tree, values: Values) -> Status:
    """For a tree that holds the patch's prerequisites, and not the patch."""
    name = renderer.patch.name
    for condition in renderer.conditions(renderer.variables(tree, values)):
        if condition.state != "drifted":
            return Status(name, State(condition.state), condition.reason)
    parts = {} if renderer.patch.manifest.marks else parts_held(renderer, tree, values)
    # Applying it would double those lines.
    misfits = [f"the checkout has part of the change already, at {listed(parts.values())}"] if parts else []
    try:
        result = (
            make_all(tree, _without(renderer.edits(tree, values), parts)) if parts else renderer.apply(tree, values)
        )
    except DoesNotFit as misfit:
        return Status(name, State.DRIFTED, "\n".join([*misfits, str(misfit)]))
    if misfits:
        return Status(name, State.DRIFTED, misfits[0])
    return Status(name, State.APPLICABLE, "every anchor matches", result=result)


def unless_harmful(
    status: Status, renderer: Renderer, values: Values, tree: Tree, last_fitted: Sequence[str], history: History
) -> Status:
    """An applicable patch has drifted if what upstream did since one of these commits makes its anchors mislead."""
    if not status.result or not last_fitted or history.head in last_fitted or not history.committed:
        return status
    commit = next((it for it in last_fitted if history.includes(it)), None)
    if commit is None:
        return status
    base, changes = history.at(commit), file_changes(tree, status.result, renderer.paths)
    hazards = [*doubles(changes, base, history.committed), *strays(renderer, base, tree, values, changes)]
    if not hazards and renderer.patch.is_plain_text:
        hazards += lookalikes(renderer, base, values, changes)
    return Status(status.name, State.DRIFTED, "\n".join(map(str, hazards))) if hazards else status


def _without(edits: list[Rendered], numbers: Collection[int]) -> list[Rendered]:
    return [edit for number, edit in enumerate(edits) if number not in numbers]


def of_merged(patch: Patch, history: History) -> Status | None:
    """For a tree whose history has the commit with which upstream took the patch in."""
    commit = patch.manifest.merged
    if not commit or not history.includes(commit):
        return None
    return Status(
        patch.name, State.SUPERSEDED, f"its `merged` key says that it is not needed from {history.describe(commit)} on"
    )
