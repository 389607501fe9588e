"""Whether a tree holds a patch. The files decide; a record only says where to look.

Lines that differ from the patch's count as an edit of it only if they are uncommitted work, or follow a commit of
the user's own that held the whole patch. Anything else came with a pull or a checkout, and is not the patch's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from patchforge.errors import BadInput, DoesNotFit
from patchforge.patching.conflicts import conflicts
from patchforge.patching.history import History
from patchforge.patching.places import locate, path_of
from patchforge.patching.recognise import Recognised, Recogniser, parts_held
from patchforge.patching.records import Record
from patchforge.patching.removals import were_made
from patchforge.patching.render import Renderer
from patchforge.patching.tracing import Finding, Spot, is_gone, is_whole, take_out, trace
from patchforge.trees import Edited, Tree, file_changes, with_changes, without_changes


@dataclass(frozen=True)
class Presence:
    """A patch that a tree holds, whole or not."""

    # None if its lines cannot be told from the others.
    found: Recognised | None
    # What differs from the patch, with the file and line. Empty if it is whole.
    damage: str = ""
    is_from_other_templates: bool = False
    is_conflicted: bool = False


@dataclass(frozen=True)
class Search:
    """The search for one patch in one tree."""

    renderer: Renderer
    tree: Tree
    record: Record | None
    history: History
    # The last committed files, or without git the oldest ones on record.
    settled: Tree | None
    # Whether another patch accounts for the lines of a spot.
    belongs_elsewhere: Callable[[Spot], bool] = lambda spot: False

    def whole(self) -> Presence | None:
        return self._as_recorded() or self._recognised(self.tree)

    def run(self) -> Presence | None:
        if whole := self.whole():
            return self._unless_conflicted(whole)
        if self.record and (edited := self._edited(self.record)):
            return self._unless_conflicted(edited)
        if (committed := self._as_committed()) and (edited := self._edited(committed)):
            return self._unless_conflicted(edited)
        variables = self.renderer.variables(self.tree, self.renderer.patch.defaults)
        if any(condition.state != "drifted" for condition in self.renderer.conditions(variables)):
            return None
        where = self._first_mark() or self._uncommitted_part()
        return Presence(None, f"{where} holds part of the change, or an edited form of it") if where else None

    def _as_recorded(self) -> Presence | None:
        record = self.record
        if not record or not is_whole(spots := trace(record.files, self.tree)):
            return None
        if record.head != self.history.head:
            if not were_made(record.files, self.tree, self.history, self.renderer.patch):
                return None
            spots = self._over_newer_commits(record, spots)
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
        if (committed := self.history.committed) is None or self._is_all_committed():
            return None
        whole = self._recognised(committed)
        return (
            Record(whole.found.values, whole.found.changes, head=self.history.head) if whole and whole.found else None
        )

    def _edited(self, record: Record) -> Presence | None:
        spots = trace(record.files, self.tree)
        has_marks = bool(self.renderer.marks(self.tree))
        if is_gone(spots) or (self.renderer.patch.manifest.marks and not has_marks):
            return None
        settled = trace(record.files, self.settled) if self.settled else spots
        if has_marks and not any(spot.finding is Finding.INTACT for spot in spots) and spots == settled:
            return None
        if has_marks or self._follows_own_commit(record, spots):
            own = [spot for spot in spots if spot.finding is not Finding.ABSENT]
        else:
            own = self._uncommitted(record, spots, settled)
        if not any(spot.lines or spot.finding is Finding.EDITED for spot in own) and not is_whole(settled):
            return None  # Lines that are missing are missing from many a tree.
        if not own:
            return None
        found = self._found(record, own)
        if is_whole(spots):
            return None if has_marks else Presence(found)
        first = next((spot for spot in own if spot.finding is Finding.EDITED), None)
        first = first or next(spot for spot in spots if spot.finding is not Finding.INTACT)
        is_usable = not self.renderer.marks(without_changes(self.tree, found.changes))
        verb = "edited" if first.finding is Finding.EDITED else "taken out"
        return Presence(
            self._with_its_form(record, found) if is_usable else None,
            f"the generated lines were {verb} at {first.where}",
        )

    def _uncommitted(self, record: Record, spots: Sequence[Spot], settled: Sequence[Spot]) -> list[Spot]:
        """The spots that are the patch's, or none if commits and other patches explain all that is there."""
        overtaken = self._overtaken(record)
        own, is_telling = [], False
        for number, (spot, then) in enumerate(zip(spots, settled, strict=True)):
            is_new = (spot.finding, spot.lines) != (then.finding, then.lines)
            if spot.finding is Finding.INTACT:
                own.append(spot)
                is_telling |= is_new and not self.belongs_elsewhere(spot)
            elif (
                spot.finding is Finding.EDITED
                and is_new
                and number not in overtaken
                and not self.belongs_elsewhere(spot)
            ):
                own.append(spot)
                is_telling = True
        return own if is_telling or is_whole(settled) else []

    def _overtaken(self, record: Record) -> dict[int, Spot]:
        """By number, the spots that commits have changed since the record, as they are committed."""
        committed = self.history.committed
        if committed is None or record.head in (None, self.history.head):
            return {}
        pairs = zip(trace(record.files, self.history.at(str(record.head))), trace(record.files, committed), strict=True)
        return {
            number: now
            for number, (then, now) in enumerate(pairs)
            if now.finding is Finding.EDITED and (then.finding, then.lines) != (now.finding, now.lines)
        }

    def _over_newer_commits(self, record: Record, spots: Sequence[Spot]) -> list[Spot]:
        """Where a conflict was settled for the patch, taking it out gives what is committed now."""
        overtaken = {} if self.renderer.patch.manifest.requires else self._overtaken(record)
        if overtaken and self._was_committed(record):
            overtaken = {}
        old = record.head and overtaken and trace(record.files, self.history.at(record.head))
        return [
            replace(spot, original=overtaken[number].lines)
            if old and number in overtaken and old[number].finding is Finding.ABSENT and _fills(overtaken[number], spot)
            else spot
            for number, spot in enumerate(spots)
        ]

    def _own_commits(self, record: Record) -> list[Tree]:
        commits = [] if record.head == self.history.head else self.history.own_commits(record.head, record.files)
        return [self.history.at(commit) for commit in commits]

    def _was_committed(self, record: Record) -> bool:
        for commit in self._own_commits(record):
            findings = {spot.finding for spot in trace(record.files, commit)}
            if findings in ({Finding.INTACT}, {Finding.ABSENT}):
                return findings == {Finding.INTACT}
        return False

    def _follows_own_commit(self, record: Record, spots: Sequence[Spot]) -> bool:
        """The user committed the patch, and no merge has changed its places since their last commit."""
        if not any(spot.lines for spot in spots) or not self._was_committed(record):
            return False
        latest, committed = (
            trace(record.files, tree) for tree in (self._own_commits(record)[0], self.settled or self.tree)
        )
        return [spot.lines for spot in latest] == [spot.lines for spot in committed]

    def _first_mark(self) -> str | None:
        for mark in self.renderer.marks(self.tree):
            path = path_of(mark.file, self.renderer.layout)
            here = locate(mark, path, self.tree.read(path) or "")
            return f"{path}:{here.source.line_number(here.matches()[0].whole.start)}"
        return None

    def _is_all_committed(self) -> bool:
        committed = self.history.committed
        return bool(committed and all(committed.read(path) == self.tree.read(path) for path in self.renderer.paths))

    def _uncommitted_part(self) -> str | None:
        for form in () if self._is_all_committed() else self.renderer.forms:
            values = form.patch.defaults
            if form.patch.manifest.marks or not (parts := parts_held(form, self.tree, values)):
                continue
            if (committed := self.history.committed) is None:
                if 2 * len(parts) >= len(form.edits(self.tree, values)):
                    return next(iter(parts.values()))
            elif new := sorted(parts.keys() - parts_held(form, committed, values).keys()):
                return parts[new[0]]
        return None

    def _unless_conflicted(self, presence: Presence) -> Presence:
        for spot in trace(presence.found.changes, self.tree) if presence.found else ():
            for first, last, label in conflicts(self.tree.read(spot.path)):
                is_around = first <= spot.end and spot.start <= last
                if is_around and (label == self.renderer.patch.name or self.history.is_unmerged(spot.path)):
                    damage = f"its lines are in an unresolved conflict at {spot.path}:{first + 1}"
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


def _fills(committed: Spot, spot: Spot) -> bool:
    """The commit changed the very lines that the patch replaces, and no neighbour."""
    return bool(spot.original) and committed.original == spot.original


def oldest_on_record(tree: Tree, records: Sequence[Record]) -> Tree:
    return Edited(tree, {path: item.before for record in reversed(records) for path, item in record.files.items()})
