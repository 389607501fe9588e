"""Whose lines stand where a patch was written: the patch's, edited or not, or those that a commit brought.

Other lines than the patch's count as an edit of it only if they are uncommitted work, or if the user's own commits
made them from the whole patch. Anything else came with a pull or a checkout.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from patchforge.patching.history import History
from patchforge.patching.records import Record
from patchforge.patching.tracing import Finding, Spot, is_whole, lines_of, trace
from patchforge.workspace.trees import Tree


@dataclass(frozen=True)
class Authorship:
    """The questions that git can answer about one record's spots."""

    record: Record
    history: History
    settled: Tree

    def own(self, spots: Sequence[Spot], belongs_elsewhere: Callable[[Spot], bool], *, has_marks: bool) -> list[Spot]:
        """The spots that are the patch's. None are if commits and other patches explain all that is there."""
        settled = self._in(self.settled)
        present = [spot for spot in spots if spot.finding is not Finding.ABSENT]
        if (has_marks and _looks(spots) != _looks(settled)) or (not is_whole(settled) and self._grew_from_own_commit()):
            return present if any(spot.lines for spot in present) else []
        overtaken = self._overtaken()
        own, is_telling = [], is_whole(settled)
        for number, (spot, then) in enumerate(zip(spots, settled, strict=True)):
            is_new = _looks([spot]) != _looks([then]) and spot.finding is not Finding.ABSENT
            is_edit = spot.finding is Finding.EDITED and is_new and number not in overtaken
            if spot.finding is Finding.INTACT:
                own.append(spot)
                is_telling |= is_new and not belongs_elsewhere(spot)
            elif is_edit and not belongs_elsewhere(spot):
                own.append(spot)
                is_telling = True
        return own if is_telling and not self._was_discarded(spots, own) else []

    def _was_discarded(self, spots: Sequence[Spot], own: Sequence[Spot]) -> bool:
        """As by `git checkout`: most of it is gone, and what stands in the other spots has no line of its own."""
        if len(spots) <= 2 * len(own) or any(spot.finding is Finding.INTACT for spot in own):
            return False
        files = self.record.files
        written = {path: {*lines_of(it.after)} - {*lines_of(it.before)} for path, it in files.items()}
        return all(written[spot.path].isdisjoint(spot.lines) for spot in own)

    def over_newer_commits(self, spots: Sequence[Spot]) -> list[Spot]:
        """Where a conflict was settled for the patch, taking it out gives the lines that are committed now."""
        overtaken = self._overtaken()
        if not overtaken or self._grew_from_own_commit():
            return list(spots)
        then = self._in(self.history.at(str(self.record.head)))
        return [
            replace(spot, original=overtaken[number].lines)
            if number in overtaken and then[number].finding is Finding.ABSENT and _fills(overtaken[number], spot)
            else spot
            for number, spot in enumerate(spots)
        ]

    def _in(self, tree: Tree) -> list[Spot]:
        return trace(self.record.files, tree)

    def _overtaken(self) -> dict[int, Spot]:
        """By number, the spots that commits have changed since the record, as they are committed."""
        if not self.history.head or self.record.head in (None, self.history.head):
            return {}
        pairs = zip(self._in(self.history.at(str(self.record.head))), self._in(self.settled), strict=True)
        return {
            number: now
            for number, (then, now) in enumerate(pairs)
            if now.finding is Finding.EDITED and _looks([then]) != _looks([now])
        }

    def _grew_from_own_commit(self) -> bool:
        """The user committed the whole patch, and only their own commits have changed its spots since."""
        record, history = self.record, self.history
        if history.committed is None or record.head == history.head:
            return False
        expected = self._in(history.committed)
        for commit in history.own_commits(record.head, record.files):
            if _looks(spots := self._in(history.at(commit))) != _looks(expected):
                return False
            if is_whole(spots):
                return True
            expected = self._in(history.at(f"{commit}^"))
        return False


def _looks(spots: Sequence[Spot]) -> list[object]:
    return [(spot.finding, spot.lines) for spot in spots]


def _fills(committed: Spot, spot: Spot) -> bool:
    """The commit changed the very lines that the patch replaces, and no neighbour."""
    return bool(spot.original) and committed.original == spot.original
