"""Whether a tree holds a patch. The files decide; a record only says where to look."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from patchforge.patching.authorship import Authorship
from patchforge.patching.conflicts import conflicts
from patchforge.patching.history import History
from patchforge.patching.places import locate
from patchforge.patching.recognise import Recognised, Recogniser, parts_held
from patchforge.patching.records import Record
from patchforge.patching.removals import were_made
from patchforge.patching.render import Renderer
from patchforge.patching.tracing import Finding, Spot, changed_hunks, is_gone, is_whole, lines_of, take_out, trace
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.workspace.trees import Edited, Tree, file_changes, with_changes, without_changes


@dataclass(frozen=True)
class Presence:
    """A patch that a tree holds, whole or not."""

    # None if its lines cannot be told from the others.
    found: Recognised | None
    # What differs from the patch, with the file and line. Empty if it is whole.
    damage: str = ""
    is_from_other_templates: bool = False
    is_conflicted: bool = False
    # Only files that it created are left, as after `git stash` or `git reset`. Nobody's work is lost with them.
    is_leftover: bool = False

    @property
    def holds_edits(self) -> bool:
        """Whether taking the patch out would lose someone's work."""
        return bool(self.damage) and not self.is_leftover


@dataclass(frozen=True)
class Search:
    """The search for one patch in one tree."""

    renderer: Renderer
    # The files as the user sees them, and without the patches above this one.
    whole_tree: Tree
    tree: Tree
    record: Record | None
    history: History
    # The last commit without the patches above this one, or without git the oldest files on record.
    settled: Tree
    is_in_a_stack: bool
    # Whether another patch accounts for the lines of a spot.
    belongs_elsewhere: Callable[[Spot], bool]

    def whole(self) -> Presence | None:
        return self._as_recorded() or self._recognised(self.tree)

    def run(self) -> Presence | None:
        whole = self.whole()
        if whole and not self._leaves_recorded_lines(whole):
            return self._unless_conflicted(whole)
        if held := (self.record and self._edited(self.record)) or whole:
            return self._unless_conflicted(held)
        if (committed := self._as_committed()) and (edited := self._edited(committed)):
            return self._unless_conflicted(edited)
        variables = self.renderer.variables(self.tree, self.renderer.patch.defaults)
        is_ruled_out = any(condition.state != "drifted" for condition in self.renderer.conditions(variables))
        # The patch's own lines may meet such a condition. They can be upstream's only if they are committed.
        if is_ruled_out and not (self.history.head and self._first_mark() and not self.renderer.marks(self.settled)):
            return None
        where = self._first_mark() or self._uncommitted_part()
        return Presence(None, f"{where} holds part of the change, or an edited form of it") if where else None

    def _leaves_recorded_lines(self, whole: Presence) -> bool:
        """An edit to what only some parameters add leaves a smaller rendering whole, beside the rest of the larger."""
        if not self.record or not whole.found or whole.found.values == self.record.parameters:
            return False
        left = trace(self.record.files, without_changes(self.tree, whole.found.changes))
        pairs = zip(left, trace(self.record.files, self.settled), strict=True)
        return any(spot.finding is not Finding.ABSENT and spot.lines != then.lines for spot, then in pairs)

    def _as_recorded(self) -> Presence | None:
        record = self.record
        if not record or not is_whole(spots := trace(record.files, self.tree)):
            return None
        if record.head != self.history.head:
            if not were_made(record.files, self.tree, self.history, self.renderer.patch):
                return None
            if not self.is_in_a_stack:
                spots = Authorship(record, self.history, self.settled).over_newer_commits(spots)
        found = self._found(record, spots)
        if self.renderer.marks(without_changes(self.tree, found.changes)):
            return None
        if self._renders_the_same(self.renderer, record):
            return Presence(found)
        return Presence(self._with_its_form(record, found), is_from_other_templates=True)

    def _recognised(self, tree: Tree) -> Presence | None:
        patch = self.renderer.patch
        for form in self.renderer.forms:
            if form.patch.manifest.marks and not form.marks(tree):
                continue
            found = Recogniser(form, tree).whole()
            if found and found.changes and were_made(found.changes, tree, self.history, patch):
                return Presence(found, is_from_other_templates=found.form is not patch)
        return None

    def _as_committed(self) -> Record | None:
        """The last commit serves as a record if it holds the whole patch."""
        if not self.history.head or self._is_all_committed():
            return None
        whole = self._recognised(self.settled)
        return (
            Record(whole.found.values, whole.found.changes, head=self.history.head) if whole and whole.found else None
        )

    def _edited(self, record: Record) -> Presence | None:
        spots = trace(record.files, self.tree)
        has_marks = bool(self.renderer.marks(self.tree))
        if is_gone(spots) or (self.renderer.patch.manifest.marks and not has_marks):
            return None
        own = Authorship(record, self.history, self.settled).own(spots, self.belongs_elsewhere, has_marks=has_marks)
        if not own:
            return None
        found = self._found(record, own)
        if is_whole(spots):
            is_made = not has_marks and were_made(record.files, self.tree, self.history, self.renderer.patch)
            return Presence(found) if is_made else None
        if is_whole(own) and all(item.before is None for item in found.changes.values()):
            return Presence(found, f"only its new file {own[0].where} is left", is_leftover=True)
        first = next((spot for spot in own if spot.finding is Finding.EDITED), None)
        first = first or next(spot for spot in spots if spot.finding is not Finding.INTACT)
        is_usable = not self.renderer.marks(without_changes(self.tree, found.changes))
        verb = "edited" if first.finding is Finding.EDITED else "taken out"
        written = set(lines_of(record.files[first.path].after))
        index = next((index for index, line in enumerate(first.lines, first.start) if line not in written), first.start)
        found = self._with_its_form(record, found)
        return Presence(
            found if is_usable else None,
            f"the generated lines were {verb} at {self._where(first.path, index)}",
            is_from_other_templates=found.form is self.renderer.patch
            and not self._renders_the_same(self.renderer, record),
        )

    def _first_mark(self) -> str | None:
        for mark in self.renderer.marks(self.tree):
            path = self.renderer.path_of(mark.file)
            here = locate(mark, path, self.tree.read(path) or "")
            return self._where(path, here.source.line_number(here.matches()[0].whole.start) - 1)
        return None

    def _where(self, path: str, index: int) -> str:
        """A line of `tree`, by its number in the user's file."""
        hunks = changed_hunks(self.tree.read(path), self.whole_tree.read(path))
        shift = next((last - end for _, end, _, last in reversed(hunks) if end <= index), 0)
        return f"{path}:{index + shift + 1}"

    def _is_all_committed(self) -> bool:
        is_same = (self.settled.read(path) == self.tree.read(path) for path in self.renderer.paths)
        return bool(self.history.head) and all(is_same)

    def _uncommitted_part(self) -> str | None:
        for form in () if self._is_all_committed() else self.renderer.forms:
            values = form.patch.defaults
            if form.patch.manifest.marks or not (parts := parts_held(form, self.tree, values)):
                continue
            if not self.history.head:
                if 2 * len(parts) >= len(form.edits(self.tree, values)):
                    return next(iter(parts.values()))
            elif new := sorted(parts.keys() - parts_held(form, self.settled, values).keys()):
                return parts[new[0]]
        return None

    def _unless_conflicted(self, presence: Presence) -> Presence:
        for spot in trace(presence.found.changes, self.tree) if presence.found else ():
            for first, last, label in conflicts(self.tree.read(spot.path)):
                is_around = first <= spot.end and spot.start <= last
                if is_around and (label == self.renderer.patch.name or self.history.is_unmerged(spot.path)):
                    damage = f"its lines are in an unresolved conflict at {self._where(spot.path, first)}"
                    return Presence(None, damage, is_conflicted=True)
        return presence

    def _found(self, record: Record, spots: Sequence[Spot]) -> Recognised:
        without = take_out(self.tree, record.files, spots)
        return Recognised(self.renderer.patch, record.parameters, file_changes(without, self.tree, record.files))

    def _with_its_form(self, record: Record, found: Recognised) -> Recognised:
        writers = (form.patch for form in self.renderer.forms[1:] if self._renders_the_same(form, record))
        return replace(found, form=next(writers, found.form))

    def _renders_the_same(self, form: Renderer, record: Record) -> bool:
        before, after = without_changes(self.tree, record.files), with_changes(self.tree, record.files)
        try:
            again = form.apply(before, form.patch.values(record.parameters), replacing=after)
        except (BadInput, DoesNotFit):
            return False
        return all(again.read(path) == after.read(path) for path in (*record.files, *form.paths))


def oldest_on_record(tree: Tree, records: Sequence[Record]) -> Tree:
    return Edited(tree, {path: item.before for record in reversed(records) for path, item in record.files.items()})
