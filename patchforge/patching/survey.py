"""Find the patches that a tree holds. A stack is read from the top, since a patch may edit the lines below it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from patchforge.patching.catalog import Catalog, Patch
from patchforge.patching.history import History
from patchforge.patching.presence import Presence, Search, oldest_on_record
from patchforge.patching.records import Record
from patchforge.patching.removals import only_removes
from patchforge.patching.render import Renderer
from patchforge.patching.state import of_absent, of_merged
from patchforge.patching.tracing import Spot, is_gone, is_whole, take_out, trace
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import FileChanges, Tree, file_changes, without_changes

Found = dict[str, Presence | None]


class Survey:
    """What one unchanging tree holds. Each stack is read when one of its patches is first asked for."""

    def __init__(
        self, checkout: Checkout, catalog: Catalog, tree: Tree, records: Mapping[str, Record], history: History
    ) -> None:
        self._checkout, self._catalog, self._tree, self._history = checkout, catalog, tree, history
        self._records = dict(records)
        self.found: Found = {}

    def presence(self, patch: Patch) -> Presence | None:
        if patch.name not in self.found:
            self.found |= self._read_stack(self._catalog.stack_of(patch))
        return self.found[patch.name]

    def _read_stack(self, stack: Sequence[Patch]) -> Found:
        """A patch that undoes lines of its prerequisite looks applied where neither is. Such a find is dropped."""
        found = self._peel(stack, ())
        mirages: set[str] = set()
        while suspects := self._unsupported(stack, found):
            trial = self._peel(stack, mirages | {patch.name for patch in suspects})
            confirmed = {patch.name for patch in suspects if self._is_mirage(patch, found, trial)}
            if not confirmed:
                break
            mirages |= confirmed
            found = trial if len(confirmed) == len(suspects) else self._peel(stack, mirages)
        return found

    def _peel(self, stack: Sequence[Patch], ignored: Collection[str]) -> Found:
        found: Found = {}
        tree = self._tree
        settled = self._history.committed or oldest_on_record(tree, list(self._records.values()))
        for patch in reversed(stack):
            is_skipped = patch.name in ignored or of_merged(patch, self._history)
            is_in_a_stack = bool(patch.manifest.requires) or tree is not self._tree
            presence = found[patch.name] = (
                None if is_skipped else self._search(patch, tree, settled, is_in_a_stack).run()
            )
            if presence and presence.found and len(stack) > 1:
                changes = presence.found.changes
                tree = without_changes(tree, changes)
                if is_whole(spots := trace(changes, settled)):
                    settled = take_out(settled, changes, spots)
                # Patches that undo each other are in every tree. Only a record can say that they went in.
                if not self._records.keys() & filter(found.get, found) and not file_changes(tree, self._tree):
                    found = dict.fromkeys(found)
        return found

    def _search(self, patch: Patch, tree: Tree, settled: Tree, is_in_a_stack: bool) -> Search:
        def is_anothers(spot: Spot) -> bool:
            return self._is_anothers(spot, patch, tree, settled)

        renderer, record = Renderer(patch, self._checkout.layout), self._records.get(patch.name)
        return Search(renderer, self._tree, tree, record, self._history, settled, is_in_a_stack, is_anothers)

    def _is_anothers(self, spot: Spot, patch: Patch, tree: Tree, settled: Tree) -> bool:
        for other in self._catalog.patches.values():
            is_rival = other is not patch and self._catalog.suits(other, self._checkout.target.name)
            if is_rival and spot.path in Renderer(other, self._checkout.layout).paths:
                with suppress(BadInput, DoesNotFit):  # Its faults are not this patch's.
                    whole = self._search(other, tree, settled, True).whole()
                    for theirs in trace(whole.found.changes, tree) if whole and whole.found else ():
                        if theirs.path == spot.path and theirs.start <= spot.start and spot.end <= theirs.end:
                            return True
        return False

    def _unsupported(self, stack: Sequence[Patch], found: Found) -> list[Patch]:
        """Those above a patch that is not whole, for which nothing uncommitted speaks, or only edited lines."""
        shaky: set[str] = set()  # Not whole, or above one that is not.
        missing: set[str] = set()  # Absent from the files as they are, or above one that is.
        suspects, any_edited = [], any(presence and presence.damage for presence in found.values())
        for patch in stack:
            presence, requires = found[patch.name], set(patch.manifest.requires)
            held = presence and presence.found
            is_edited = bool(presence and presence.damage)
            is_on_nothing = is_edited and requires & missing
            if held and (is_on_nothing or (requires & shaky and self._is_all_committed(held.changes))):
                suspects.append(patch)
            if not presence or is_edited or requires & shaky:
                shaky.add(patch.name)
            if not presence or requires & missing or (any_edited and held and is_gone(trace(held.changes, self._tree))):
                missing.add(patch.name)
        return suspects

    def _is_all_committed(self, changes: FileChanges) -> bool:
        committed = self._history.committed
        return (
            committed is None or not file_changes(committed, self._tree, changes) or is_whole(trace(changes, committed))
        )

    def _is_mirage(self, patch: Patch, found: Found, trial: Found) -> bool:
        """Without it the tree makes sense: the stack up to it would go in, or nothing shows that it was there."""
        tree, lacks_any = self._tree, False
        for below in self._catalog.with_prerequisites([patch.name], self._checkout.target.name):
            if trial[below.name] or of_merged(below, self._history):
                continue
            lacks_any |= below is not patch
            result = of_absent(Renderer(below, self._checkout.layout), tree, below.defaults).result
            if result is None:
                held = (presence := found[patch.name]) and presence.found
                return bool(lacks_any and held and only_removes(held.changes))
            tree = result
        return True
