"""The state of one patch in one tree."""

from dataclasses import dataclass, replace
from enum import StrEnum

from patchforge.errors import BadInput, DoesNotFit
from patchforge.patching.catalog import Values
from patchforge.patching.diffs import undo
from patchforge.patching.places import path_of
from patchforge.patching.recognise import Recognised, Recogniser
from patchforge.patching.records import Record
from patchforge.patching.render import Renderer
from patchforge.trees import Edited, Tree, differences


class State(StrEnum):
    APPLICABLE = "applicable"
    APPLIED = "applied"
    OUTDATED = "outdated"
    MODIFIED = "modified"
    SUPERSEDED = "superseded"
    TOO_OLD = "too-old"
    DRIFTED = "drifted"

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
    # For a patch that is present: its parameters, and the tree without it, where they are known.
    found: Recognised | None = None


def inspect(renderer: Renderer, tree: Tree, record: Record | None = None, wanted: Values | None = None) -> Status:
    """`wanted` are parameters that the user asked for; without them, any rendering counts as applied."""
    patch = renderer.patch
    recorded, edited = _follow_record(renderer, tree, record) if record else (None, None)
    if record and recorded and not edited and not renderer.marks(recorded.without):
        if not _renders_the_same(renderer, tree, record):
            return _outdated(_with_its_form(renderer, tree, record, recorded))
        return _applied(renderer, recorded, wanted)

    marks = renderer.marks(tree)
    recognisers = []
    for form in renderer.forms:
        own = form.patch.manifest.marks
        if not own or (marks if own == patch.manifest.marks else form.marks(tree)):
            recognisers.append(Recogniser(form, tree))
            if whole := recognisers[-1].whole():
                return _applied(renderer, whole, wanted) if whole.form is patch else _outdated(whole)
    if record and recorded and edited and (marks or not patch.manifest.marks):
        usable = None if renderer.marks(recorded.without) else _with_its_form(renderer, tree, record, recorded)
        if usable or tree.read(edited.rpartition(":")[0]) is not None:  # Else the files have moved.
            return Status(patch.name, State.MODIFIED, f"the generated lines were edited at {edited}", usable)

    values = wanted or patch.defaults
    for condition in renderer.conditions(renderer.variables(tree, values)):
        if condition.state != "drifted":
            return Status(patch.name, State(condition.state), condition.reason)
    if marks or any(recogniser.has_part() for recogniser in recognisers):
        where = path_of(marks[0].file, renderer.layout) if marks else "the checkout"
        return Status(patch.name, State.MODIFIED, f"{where} holds part of the change, or an edited form of it")
    try:
        renderer.apply(tree, values)
    except DoesNotFit as misfit:
        return Status(patch.name, State.DRIFTED, str(misfit))
    return Status(patch.name, State.APPLICABLE, "every anchor matches")


def removed(renderer: Renderer, tree: Tree, status: Status) -> Recognised:
    """The tree without a patch that is present. For a modified one, this drops the edits too."""
    nearest = (Recogniser(form, tree).nearest() for form in renderer.forms)
    if found := status.found or next(filter(None, nearest), None):
        return found
    raise DoesNotFit(
        f"{status.name}: {status.reason}, and too little of it matches to tell which lines are the patch's. "
        "Take it out with git or by hand, then apply it again."
    )


def _applied(renderer: Renderer, found: Recognised, wanted: Values | None) -> Status:
    patch = renderer.patch
    settings = " ".join(patch.settings(found.values)) or "the default parameters"
    if wanted is not None and dict(wanted) != {**patch.defaults, **found.values}:
        return Status(patch.name, State.OUTDATED, f"it was applied with {settings}; `apply` replaces it", found)
    return Status(patch.name, State.APPLIED, f"the checkout holds it, with {settings}", found)


def _outdated(found: Recognised) -> Status:
    known = {name: value for name, value in found.values.items() if name in found.form.defaults}
    command = " --set ".join(["apply", *found.form.settings(known)])
    return Status(
        found.form.name, State.OUTDATED, f"it was applied from other templates; `{command}` replaces it", found
    )


def _with_its_form(renderer: Renderer, tree: Tree, record: Record, found: Recognised) -> Recognised:
    writers = (form.patch for form in renderer.forms[1:] if _renders_the_same(form, tree, record))
    return replace(found, form=next(writers, found.form))


def _follow_record(renderer: Renderer, tree: Tree, record: Record) -> tuple[Recognised | None, str | None]:
    """The tree without the recorded change and the first edited line; nothing if the change is gone."""
    undone = {path: undo(change.before, change.after, tree.read(path)) for path, change in record.files.items()}
    gone = [
        path
        for path, change in record.files.items()
        if not undo(change.after, change.before, tree.read(path)).edited_lines and not undone[path].intact
    ]
    if len(gone) == len(undone):
        return None, None
    edited = next((f"{path}:{line}" for path, result in undone.items() for line in result.edited_lines), None)
    without = Edited(tree, {path: result.text for path, result in undone.items() if path not in gone})
    return Recognised(renderer.patch, record.parameters, without), edited


def _renders_the_same(renderer: Renderer, tree: Tree, record: Record) -> bool:
    before = Edited(tree, {path: change.before for path, change in record.files.items()})
    after = Edited(tree, {path: change.after for path, change in record.files.items()})
    try:
        again = renderer.apply(before, renderer.patch.values(record.parameters), replacing=after)
    except (BadInput, DoesNotFit):
        return False
    return not differences(after, again)
