"""Work out the whole effect of a command in memory. Only `write` touches the checkout."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from patchforge.checkouts import Checkout
from patchforge.errors import BadInput, DoesNotFit
from patchforge.files import encode, write_synced
from patchforge.patching import diffs, ledger, transaction
from patchforge.patching.catalog import Catalog, Patch, Values, check_settings
from patchforge.patching.places import path_of
from patchforge.patching.records import FileChange, Record, dump_records, load_records
from patchforge.patching.render import Renderer
from patchforge.patching.state import State, Status, inspect, removed
from patchforge.trees import Edited, Folder, Tree, differences

Settings = Mapping[str, object]


@dataclass(frozen=True)
class Step:
    name: str
    action: str  # applied, replaced, reverted, unchanged or skipped
    detail: str = ""
    parameters: Values | None = None


class Plan:
    def __init__(
        self,
        checkout: Checkout,
        catalog: Catalog,
        tree: Tree,
        records: Mapping[str, Record],
        preferences: Mapping[str, Settings] | None = None,
    ) -> None:
        self.checkout = checkout
        self.catalog = catalog
        self.original = tree
        self.tree = tree
        self.records = dict(records)
        self.steps: list[Step] = []
        self.notices: list[str] = []
        self._preferences = preferences or {}
        self._original_records = dict(records)
        self._forced = False

    def fork(self) -> "Plan":
        return Plan(self.checkout, self.catalog, self.tree, self.records, self._preferences)

    def renderer(self, patch: Patch) -> Renderer:
        return Renderer(patch, self.checkout.layout)

    def select(self, names: Sequence[str]) -> list[Patch]:
        return self.catalog.select(names, self.checkout.target.name)

    def with_prerequisites(self, patches: Sequence[Patch]) -> list[Patch]:
        return self.catalog.with_prerequisites([patch.name for patch in patches], self.checkout.target.name)

    def values(self, patch: Patch, settings: Settings) -> Values:
        preferred = self._preferences.get(patch.name, {})
        check_settings(preferred, [patch])
        return patch.values({**preferred, **settings})

    def status(self, patch: Patch, wanted: Values | None = None) -> Status:
        status = inspect(self.renderer(patch), self.tree, self.records.get(patch.name), wanted)
        if status.state is State.MODIFIED and (dependants := self._present_dependants(patch)):
            trial = self.fork()  # The edits may be those of a patch that builds on this one.
            trial.revert(dependants, force=True, keep_prerequisites=True)
            beneath = trial.status(patch, wanted)
            if beneath.state.is_present:
                return Status(patch.name, beneath.state, beneath.reason)
        if status.state is State.DRIFTED and patch.manifest.requires:
            trial = self.fork()  # Its anchors may be in what a prerequisite adds.
            try:
                trial.add_prerequisites([patch])
            except DoesNotFit:
                return status
            return inspect(self.renderer(patch), trial.tree, None, wanted) if trial.changes else status
        return status

    def apply(
        self, names: Sequence[str], settings: Settings, *, force: bool = False, keep_present: bool = False
    ) -> None:
        """With no names, a patch that this tree does not need is skipped, unless all of them are.

        `keep_present` accepts a patch that the tree holds whatever its parameters.
        """
        patches = self.select(names)
        check_settings(settings, patches)
        required = {name for patch in patches for name in patch.manifest.requires}
        for patch in patches:
            if not names and patch.name in required:
                continue
            values = self.values(patch, settings)
            status = self.status(patch, values)
            if keep_present and status.found and status.state is not State.MODIFIED:
                values = patch.values(status.found.values)
                status = self.status(patch, values)
            if not names and status.state in (State.SUPERSEDED, State.TOO_OLD):
                self.steps.append(Step(patch.name, "skipped", f"{status.state}: {status.reason}"))
                continue
            if status.state.fits and patch.manifest.requires:
                self.add_prerequisites([patch], settings)
                status = self.status(patch, values)
            self._apply_one(patch, status, values, force=force, implied=False)
            self._notice_dropped_settings(patch, status, values, settings)
        if all(step.action == "skipped" for step in self.steps):
            reasons = "\n".join(f"{step.name} is {step.detail}" for step in self.steps)
            raise DoesNotFit(f"{reasons or 'there is no patch for this target'}\nNothing was written.")

    def add_prerequisites(self, patches: Sequence[Patch], settings: Settings | None = None) -> None:
        for patch in self.with_prerequisites(patches):
            if patch not in patches:
                status = self.status(patch)
                if status.state not in (State.APPLIED, State.MODIFIED, State.SUPERSEDED):
                    implied = self.records[patch.name].implied if patch.name in self.records else True
                    self._apply_one(patch, status, self.values(patch, settings or {}), False, implied)

    def revert(self, patches: Sequence[Patch], *, force: bool = False, keep_prerequisites: bool = False) -> None:
        involved = self.with_prerequisites(patches)
        for patch in reversed(involved):
            record = self.records.get(patch.name)
            asked = patch in patches
            if not asked and (keep_prerequisites or not record or not record.implied):
                continue
            status = self.status(patch)
            dependants = self._present_dependants(patch)
            if not asked and (dependants or status.state is State.MODIFIED):
                continue
            if status.state.is_present and dependants:
                names = " ".join(dependant.name for dependant in dependants)
                raise BadInput(f"{names} requires {patch.name}. Use `patchforge revert {names} {patch.name}`.")
            if status.state.is_present:
                self.tree = self._without(patch, status, force)
            self.records.pop(patch.name, None)
            done = ("reverted", "") if status.state.is_present else ("unchanged", "it is not applied")
            self.steps.append(Step(patch.name, *done))
        self._notice_ledger_gaps(involved)

    @property
    def changes(self) -> dict[str, str | None]:
        return differences(self.original, self.tree)

    def diff(self) -> str:
        return diffs.unified(self.original, self.tree, self._executable())

    def write(self) -> Path | None:
        """Returns the backup folder, if `force` overwrote someone's edits."""
        files = {path: FileChange(self.original.read(path), text) for path, text in self.changes.items()}
        backup = None
        if self._forced:
            backup = self.checkout.state_dir / "backups" / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns()}"
            for path, change in files.items():
                if change.before is not None:
                    write_synced(backup / path, encode(change.before))
        if files or self.records != self._original_records:
            transaction.commit(self.checkout, files, dump_records(self.records), self._executable())
        return backup

    def _notice_ledger_gaps(self, patches: Sequence[Patch]) -> None:
        """Later entries are not renumbered, since other texts cite them by number."""
        files = {edit.file for patch in patches for edit in patch.manifest.edits if edit.action == "ledger"}
        for path in sorted(path_of(file, self.checkout.layout) for file in files):
            before, after = (ledger.gaps(tree.read(path) or "") for tree in (self.original, self.tree))
            for number in sorted(after - before):
                self.notices.append(
                    f"{path} now lacks the number {number}. Renumber the later entries to close the gap"
                )

    def _notice_dropped_settings(self, patch: Patch, status: Status, values: Values, settings: Settings) -> None:
        held = status.found.values if status.found else {}
        dropped = {
            name: value for name, value in held.items() if name in values.keys() - settings and value != values[name]
        }
        if lost := patch.settings(dropped):
            self.notices.append(f"{patch.name} no longer has {' '.join(lost)}. To keep a setting, give it with --set")

    def _executable(self) -> set[str]:
        edits = (edit for step in self.steps for edit in self.catalog.named(step.name).manifest.edits)
        return {path_of(edit.file, self.checkout.layout) for edit in edits if edit.executable}

    def _apply_one(self, patch: Patch, status: Status, values: Values, force: bool, implied: bool) -> None:
        if status.state is State.APPLIED:
            if (record := self.records.get(patch.name)) and record.implied and not implied:
                self.records[patch.name] = msgspec.structs.replace(record, implied=False)
            self.steps.append(Step(patch.name, "unchanged", "it is already applied", values))
            return
        if not status.state.fits:
            self._report_overlap(patch)
            raise DoesNotFit(
                f"{patch.name} is {status.state}: {status.reason}\nNothing was written. {_ADVICE[status.state]}"
            )
        renderer = self.renderer(patch)
        before = self._without(patch, status, force) if status.state.is_present else self.tree
        try:
            after = renderer.apply(before, values, replacing=self.tree)
        except DoesNotFit as misfit:
            raise DoesNotFit(f"{patch.name} does not fit: {misfit}\nNothing was written.") from misfit
        self._refuse_overlap(patch, after)
        variables = renderer.variables(before, values)
        self.notices += [item.text for item in patch.manifest.notices if renderer.holds(item.when, variables)]
        files = {path: FileChange(before.read(path), text) for path, text in differences(before, after).items()}
        self.records[patch.name] = Record(dict(values), files, implied)
        self.tree = after
        action = "replaced" if status.state.is_present else "applied"
        detail = " ".join(patch.settings(values)) or ("as a prerequisite" if implied else "")
        self.steps.append(Step(patch.name, action, detail, values))

    def _without(self, patch: Patch, status: Status, force: bool) -> Tree:
        if status.state is State.MODIFIED:
            if not force:
                raise DoesNotFit(
                    f"{patch.name} is modified: {status.reason}.\nNothing was written. "
                    "`apply` and `revert` overwrite those edits with --force, and keep a backup."
                )
            self._forced = True
        elif status.found is None:
            names = " ".join(dependant.name for dependant in self._present_dependants(patch))
            raise DoesNotFit(f"{names} edits lines of {patch.name}. Revert {names} first.")
        return removed(self.renderer(patch), self.tree, status).without

    def _present_dependants(self, patch: Patch) -> list[Patch]:
        others = (other for other in self.catalog.patches.values() if patch.name in other.manifest.requires)
        return [other for other in others if self.status(other).state.is_present]

    def _refuse_overlap(self, patch: Patch, after: Tree) -> None:
        allowed = {other.name for other in self.with_prerequisites([patch])}
        for name, record in self.records.items():
            for path in record.files.keys() & differences(self.tree, after).keys() if name not in allowed else ():
                change = record.files[path]
                now, then = (diffs.undo(change.before, change.after, t.read(path)) for t in (self.tree, after))
                if then.intact < now.intact:
                    raise _overlap(patch.name, name, f"{path}:{then.edited_lines[0]}")

    def _report_overlap(self, patch: Patch) -> None:
        """Blame another patch when this one would fit without it."""
        for name, record in self.records.items():
            files = record.files.items()
            undone = {path: diffs.undo(item.before, item.after, self.tree.read(path)) for path, item in files}
            alone = Edited(self.tree, {path: item.text for path, item in undone.items() if item.intact})
            if name != patch.name and inspect(self.renderer(patch), alone).state is State.APPLICABLE:
                raise _overlap(patch.name, name, ", ".join(record.files))


_ADVICE = {
    State.SUPERSEDED: "To see what upstream's own change gains, use `patchforge bench --baseline REF`.",
    State.TOO_OLD: "Update the checkout first.",
    State.DRIFTED: "Adjust that anchor in the patch's patch.toml, or use a commit that `patchforge drift` lists.",
}


def _overlap(name: str, other: str, where: str) -> DoesNotFit:
    return DoesNotFit(
        f"{name} and {other} overlap in {where}. Nothing was written. "
        f"Apply only one of them, or rebuild {name} on top of {other} and list that in its `requires`."
    )


@contextmanager
def planning(checkout: Checkout, catalog: Catalog, preferences: Mapping[str, Settings]) -> Iterator[Plan]:
    with transaction.holding(checkout):
        yield Plan(checkout, catalog, Folder(checkout.root), load_records(checkout.state_dir), preferences)
