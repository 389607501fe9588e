"""Work out the whole effect of a command in memory. Only `write` touches the checkout."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patchforge.patching import diffs, notices, overlaps, records, transaction
from patchforge.patching.catalog import Catalog, Patch, Values, check_settings
from patchforge.patching.history import History
from patchforge.patching.presence import Presence
from patchforge.patching.recognise import Recognised, Recogniser
from patchforge.patching.records import Record
from patchforge.patching.render import Renderer
from patchforge.patching.state import Refused, State, Status, of_absent, of_merged, of_present, unless_harmful
from patchforge.patching.survey import Survey
from patchforge.patching.tracing import is_whole, lines_of, take_out, trace
from patchforge.patching.transaction import back_up
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import FileChanges, Tree, file_changes, with_changes

Settings = Mapping[str, object]


@dataclass(frozen=True)
class Step:
    name: str
    action: str  # applied, replaced, reverted, unchanged or skipped
    detail: str = ""
    parameters: Values | None = None


@dataclass(frozen=True)
class _Lifted:
    """A patch that was taken out while one below it is rendered again."""

    patch: Patch
    found: Recognised
    implied: bool


class Plan:
    """A checkout as patches go in and out of it: `original` is where it started, and `tree` where it is now."""

    def __init__(
        self,
        checkout: Checkout,
        catalog: Catalog,
        tree: Tree,
        records: Mapping[str, Record],
        preferences: Mapping[str, Settings] | None = None,
        history: History | None = None,
    ) -> None:
        self.checkout = checkout
        self.catalog = catalog.seen_from(checkout.target.name)
        self.history = history or History()
        self.original = tree
        self.records = dict(records)
        # What the patches that are out had when they were last in. An implied one is not wanted for itself.
        self.shelf: dict[str, Record] = {}
        self.steps: list[Step] = []
        self.notices: list[str] = []
        # What `write` must back up first: edits in the work tree, and files elsewhere.
        self.overwrites_edits = False
        self.overwritten_folders: list[Path] = []
        self._tree = tree
        self._preferences = preferences or {}
        self._original_records = dict(records)
        self._survey = Survey(checkout, self.catalog, tree, records, self.history)
        self._since_survey: dict[str, Presence | None] = {}
        # For each patch asked about, this plan with its prerequisites added. The next in a stack builds on that.
        self._trials: dict[str, Plan] = {}

    @property
    def tree(self) -> Tree:
        return self._tree

    @tree.setter
    def tree(self, tree: Tree) -> None:
        self._tree, self._trials = tree, {}

    @property
    def changes(self) -> FileChanges:
        return file_changes(self.original, self.tree)

    def fork(self) -> "Plan":
        other = copy.copy(self)
        other.original = other.tree = self.tree
        other.records, other._since_survey = dict(self.records), dict(self._since_survey)
        other.shelf = dict(self.shelf)
        other.steps, other.notices, other.overwritten_folders = [], [], []
        return other

    def on(self, tree: Tree, history: History | None = None, records: Mapping[str, Record] | None = None) -> "Plan":
        """A plan for another tree of the same target."""
        return Plan(self.checkout, self.catalog, tree, records or {}, self._preferences, history)

    def on_last_commit(self) -> "Plan | None":
        committed = self.history.committed
        return self.on(committed, self.history) if committed else None

    def renderer(self, patch: Patch) -> Renderer:
        return Renderer(patch, self.checkout.layout)

    def select(self, names: Sequence[str]) -> list[Patch]:
        return self.catalog.select(names, self.checkout.target.name)

    def wanted(self, names: Sequence[str]) -> list[Patch]:
        """As `select`, without those that go in only on request and have not been asked for."""
        return [patch for patch in self.select(names) if names or not patch.manifest.on_request or self.presence(patch)]

    def with_prerequisites(self, patches: Iterable[Patch]) -> list[Patch]:
        return self.catalog.with_prerequisites([patch.name for patch in patches], self.checkout.target.name)

    def values(self, patch: Patch, settings: Settings) -> Values:
        preferred = self._preferences.get(patch.name, {})
        try:
            check_settings(preferred, [patch])
        except BadInput as error:
            raise BadInput(f"[parameters.{patch.name}] in your configuration: {error}") from error
        return patch.values({**preferred, **settings})

    def values_in_use(self, patch: Patch, settings: Settings) -> Values:
        """Those that the patch is applied with, or last was, unless `settings` change them."""
        held, record = self.presence(patch), self.records.get(patch.name) or self.shelf.get(patch.name)
        last = record.parameters if record else {}
        known = held.found.settings_for(patch) if held and held.found else patch.kept_from(patch.form_with(last), last)
        return self.values(patch, {**known, **settings})

    def is_in_use(self, patch: Patch) -> bool:
        """Whether it is applied, or was until git or a `revert` of everything took it out."""
        record = self.records.get(patch.name) or self.shelf.get(patch.name)
        return not record.implied if record else self.presence(patch) is not None

    def in_order(self, patches: Iterable[Patch]) -> list[Patch]:
        """With their prerequisites, and as far as those allow in the order in which they last went in."""
        known = {
            name: at for at, name in enumerate([*(it for it in self.shelf if it not in self.records), *self.records])
        }
        ranked = sorted(patches, key=lambda patch: known.get(patch.name, len(known)))
        ordered: dict[Patch, None] = {}
        for patch in ranked:
            is_ready = all(self.catalog.patches.get(name) in ordered for name in patch.manifest.requires)
            ordered |= dict.fromkeys([patch] if is_ready else self.with_prerequisites([patch]))
        return list(ordered)

    def presence(self, patch: Patch) -> Presence | None:
        return self._since_survey[patch.name] if patch.name in self._since_survey else self._survey.presence(patch)

    def is_from_other_templates(self, patch: Patch) -> bool:
        presence = self.presence(patch)
        return bool(presence and presence.is_from_other_templates)

    def present_dependants(self, patch: Patch) -> list[Patch]:
        return [other for other in self.catalog.dependants(patch) if self.presence(other)]

    def status(self, patch: Patch, wanted: Values | None = None) -> Status:
        requires = patch.manifest.requires
        if self.presence(patch) or self._has_current_prerequisites(patch):
            return self._status_as_it_stands(patch, wanted)
        nearest = next((self._trials[name] for name in reversed(requires) if name in self._trials), self)
        trial = self._trials[patch.name] = nearest.fork()  # Its anchors may be in what a prerequisite adds.
        try:
            trial.add_prerequisites([patch])
        except Refused as refusal:
            alone = self._status_as_it_stands(patch, wanted)
            is_moot = alone.state in (State.SUPERSEDED, State.TOO_OLD)
            return alone if is_moot else Status(patch.name, State.DRIFTED, _behind(refusal), blocker=refusal.status)
        if trial.presence(patch):  # It came in under a dependant that was rendered again.
            return Status(patch.name, State.APPLICABLE, "every anchor matches")
        return replace(trial._status_as_it_stands(patch, wanted), result=None)

    def apply(
        self, names: Sequence[str], settings: Settings, *, force: bool = False, keep_present: bool = False
    ) -> None:
        """With no names, a patch that this tree does not need is skipped, unless all of them are.

        `keep_present` accepts a patch that the tree holds whatever its parameters.
        """
        patches = self.wanted(names)
        check_settings(settings, patches)
        leading = (patch.manifest for patch in patches if not patch.manifest.merged and not patch.manifest.on_request)
        required = {name for manifest in leading for name in manifest.requires}
        for patch in patches:
            if not names and patch.name in required:
                continue
            values = self.values(patch, settings)
            status = self.status(patch, values)
            if keep_present and status.found and status.state is not State.MODIFIED:
                values = patch.values(status.found.settings_for(patch))
                status = self.status(patch, values)
            is_merged = status.state is State.SUPERSEDED and bool(patch.manifest.merged)
            if is_merged or (not names and status.state in (State.SUPERSEDED, State.TOO_OLD)):
                self.add_prerequisites([patch] if is_merged else [], settings)
                self.steps.append(Step(patch.name, "skipped", f"{status.state}: {status.reason}"))
                continue
            if status.state.fits and patch.manifest.requires:
                tree = self.tree
                self.add_prerequisites([patch], settings)
                status = status if self.tree is tree else self._status_as_it_stands(patch, values)
            self._apply_one(patch, status, values, force=force, implied=False)
            self.notices += notices.dropped_settings(patch, status, values, settings)
        if all(step.action == "skipped" for step in self.steps):
            reasons = "\n".join(f"{step.name} is {step.detail}" for step in self.steps)
            raise DoesNotFit(f"{reasons or 'there is no patch for this target'}\nNothing was written.")

    def add_prerequisites(self, patches: Sequence[Patch], settings: Settings | None = None) -> None:
        for patch in self.with_prerequisites(patches):
            if patch not in patches:
                presence = self.presence(patch)
                if presence and not (presence.is_from_other_templates or presence.is_leftover):
                    continue
                values = (self.values_in_use if presence else self.values)(patch, settings or {})
                status = self._status_as_it_stands(patch, values)
                if status.state is not State.SUPERSEDED:
                    implied = self.records[patch.name].implied if presence and patch.name in self.records else True
                    self._apply_one(patch, status, values, force=False, implied=implied)

    def revert(self, patches: Sequence[Patch], *, force: bool = False, for_now: bool = False) -> None:
        """`for_now` keeps them in use, for `rebase` to bring back, and passes over those that a commit holds whole."""
        if for_now and not force:
            patches = self._uncommitted(patches)
        involved = self.in_order(patches)
        removed, shelved = [], {}
        for patch in reversed(involved):
            record, presence = self.records.get(patch.name), self.presence(patch)
            is_asked = patch in patches
            if not is_asked and not (record and record.implied):
                continue
            dependants = self.present_dependants(patch) if presence else []
            if not is_asked and (dependants or (presence and presence.holds_edits)):
                continue
            if dependants:
                names = " ".join(dependant.name for dependant in reversed(dependants))
                raise BadInput(f"{names} requires {patch.name}. Use `patchforge revert {names} {patch.name}`.")
            if presence:
                removed.append(self.take_out(patch, force=force))
            if last := Record(removed[-1].values, {}) if presence else record or self.shelf.get(patch.name):
                head = self.history.head if presence else last.head
                is_wanted = for_now and not (record or last).implied
                shelved[patch.name] = Record(last.parameters, {}, implied=not is_wanted, head=head)
            self.records.pop(patch.name, None)
            self.steps.append(Step(patch.name, *(("reverted", "") if presence else ("unchanged", "it is not applied"))))
        self.shelf = {name: it for name, it in self.shelf.items() if name not in shelved} | dict(
            reversed(shelved.items())
        )
        self.notices += notices.staged_files(self.changes, self.history)
        for name, commit in notices.committed_lines(removed, self.tree, self.history):
            if not force:
                raise Refused(f"lines of {name} are committed, in {commit}, and `revert` would undo that.", _INSIST)
            self.notices.append(f"the work tree now undoes the lines of {name} in the commit {commit}")
        self.notices += notices.ledger_gaps(map(self.renderer, involved), self.original, self.tree)

    def _uncommitted(self, patches: Sequence[Patch]) -> Sequence[Patch]:
        """All of them, if that leaves none to revert."""
        held = [patch for patch in patches if self.presence(patch)]
        committed = self.on_last_commit() if held else None
        settled = [it for it in held if committed and _is_same(self.presence(it), committed.presence(it))]
        if settled == held:
            return patches
        self.steps += [Step(patch.name, "skipped", "its lines are committed") for patch in settled]
        return [patch for patch in patches if patch not in settled]

    def take_out(self, patch: Patch, *, force: bool = False) -> Recognised:
        """Remove a patch that is present, and nothing else. With `force` the edits to its lines go too."""
        presence = self.presence(patch)
        assert presence
        if presence.is_conflicted:
            raise Refused(f"{patch.name} is modified: {presence.damage}.", "Resolve that first.")
        if presence.holds_edits and not force:
            keeping = f"`patchforge refresh {patch.name}` keeps those edits in the patch."
            if presence.found and presence.found.form is not patch:
                keeping = "Those edits are to an earlier form of the patch, so you must make them anew in today's."
            raise Refused(
                f"{patch.name} is modified: {presence.damage}.",
                f"{keeping} `apply` and `revert` overwrite them with --force, and keep a backup.",
            )
        self.overwrites_edits |= presence.holds_edits
        nearest = (Recogniser(form, self.tree).nearest() for form in self.renderer(patch).forms)
        found = presence.found or next(filter(None, nearest), None)
        if not found or not found.changes:
            raise Refused(
                f"{patch.name}: {presence.damage}, and too little of it matches to tell which lines are the patch's.",
                "Take it out with git or by hand, then apply it again.",
            )
        if not is_whole(spots := trace(found.changes, self.tree)):
            raise Refused(f"another patch edits the lines of {patch.name}.", "Revert that one first.")
        self.tree = take_out(self.tree, found.changes, spots)
        self.forget(patch)
        return found

    def put_in(self, patch: Patch, values: Values, implied: bool, *, replacing: Tree | None = None) -> None:
        """Add a patch that is absent, and nothing else."""
        try:
            after = self.renderer(patch).apply(self.tree, values, replacing=replacing)
        except DoesNotFit as misfit:
            raise Refused(f"{patch.name} does not fit: {misfit}") from misfit
        self.enter(patch, values, file_changes(self.tree, after, self.renderer(patch).paths), implied)

    def enter(self, patch: Patch, values: Values, changes: FileChanges, implied: bool) -> None:
        """Make these changes, and record them as the patch's."""
        if others := overlaps.candidates(changes, self.records):
            allowed = {other.name for other in self.with_prerequisites([patch])}
            held = [name for name in others if name not in allowed and name in self.catalog.patches]
            overlaps.refuse(patch, changes, self.tree, {n: self.records[n] for n in held if self._holds(n)})
        self.tree = with_changes(self.tree, changes)
        self.records.pop(patch.name, None)  # Records are kept in the order in which they went in.
        self.records[patch.name] = Record(dict(values), changes, implied, self.history.head)
        self._since_survey[patch.name] = Presence(Recognised(patch, values, changes))

    def keep_record(self, patch: Patch) -> None:
        """Keep its record at `write` even if it seems absent, since a new patch covers it."""
        self._survey.found.pop(patch.name, None)

    def forget(self, patch: Patch) -> None:
        """Count the patch as absent, whatever lines the tree has."""
        self.records.pop(patch.name, None)
        self._since_survey[patch.name] = None

    def restore_records(self, earlier: Mapping[str, Record]) -> None:
        self.records = dict(earlier)
        self._survey, self._since_survey = Survey(self.checkout, self.catalog, self.tree, earlier, self.history), {}

    def assume(self, presences: Mapping[str, Presence | None], known: Mapping[str, Record], history: History) -> None:
        """Take these findings in the place of a search."""
        self._since_survey, self.history = dict(presences), history
        self.records, self._original_records = dict(known), dict(known)

    def diff(self) -> str:
        return diffs.unified(self.original, self.tree)

    def write(
        self, state: Mapping[str, str | None] | None = None, outside: Mapping[Path, str | None] | None = None
    ) -> Path | None:
        """Also writes these files of the state folder and elsewhere. Returns the backup folder, if one was needed."""
        files, state_dir = self.changes, self.checkout.state_dir
        is_shelf_new = self.shelf and self.shelf != records.load_records(state_dir, records.SHELF_FILE_NAME)
        if not (files or state or outside or is_shelf_new or self.records != self._original_records):
            return None
        if (state_dir / records.REBASE_FILE_NAME).exists() and records.REBASE_FILE_NAME not in (state or {}):
            raise BadInput(records.REBASE_UNDER_WAY)
        backup = back_up(state_dir, files if self.overwrites_edits else {}, self.overwritten_folders, outside or {})
        known = self._survey.found | self._since_survey
        kept = {name: record for name, record in self.records.items() if known.get(name, True)}
        shelf = self.shelf | {name: replace(it, files={}) for name, it in self.records.items() if name not in kept}
        texts = {records.FILE_NAME: records.dump_records(kept), records.SHELF_FILE_NAME: records.dump_records(shelf)}
        transaction.commit(self.checkout, files, {**texts, **(state or {})}, outside or {})
        return backup

    def _has_current_prerequisites(self, patch: Patch) -> bool:
        are_present = all(self.presence(self.catalog.named(name)) for name in patch.manifest.requires)
        return are_present and not any(map(self.is_from_other_templates, self.with_prerequisites([patch])))

    def _uncover(self, patch: Patch, force: bool) -> list[_Lifted]:
        """Take out its dependants if they edit its lines."""
        presence = self.presence(patch)
        if not presence or not presence.found or is_whole(trace(presence.found.changes, self.tree)):
            return []
        return self._lift_dependants(patch, force)

    def _lift_dependants(self, patch: Patch, force: bool) -> list[_Lifted]:
        lifted = []
        for other in reversed(self.present_dependants(patch)):
            implied = other.name in self.records and self.records[other.name].implied
            lifted.append(_Lifted(other, found := self.take_out(other, force=force), implied))
            self.notices += notices.withdrawn_settings(other, found)
        return lifted[::-1]

    def _put_back(self, lifted: _Lifted, replacing: Tree) -> None:
        patch, values = lifted.patch, lifted.patch.values(lifted.found.settings_for(lifted.patch))
        self.add_prerequisites([patch])  # It may have more than its earlier form had.
        self.put_in(patch, values, lifted.implied, replacing=replacing)
        if lifted.found.form is not patch or _new_lines(lifted.found.changes) != _new_lines(
            self.records[patch.name].files
        ):
            self._report(Step(patch.name, "replaced", " ".join(patch.settings(values)), values))

    def _report(self, step: Step) -> None:
        """A patch that is rendered anew twice is listed once."""
        self.steps = [*(it for it in self.steps if (it.name, it.action) != (step.name, "replaced")), step]

    def _feeds_facts(self, patch: Patch, before: Tree) -> bool:
        """Whether a dependant reads other facts now than before the patch was rendered again."""
        readers = map(self.renderer, self.present_dependants(patch))
        return any(reader.variables(before, {}) != reader.variables(self.tree, {}) for reader in readers)

    def _holds(self, name: str) -> bool:
        return self.presence(self.catalog.patches[name]) is not None

    def _status_as_it_stands(self, patch: Patch, wanted: Values | None) -> Status:
        if presence := self.presence(patch):
            return of_present(self.renderer(patch), self.tree, presence, wanted)
        renderer, values = self.renderer(patch), wanted or patch.defaults
        status = of_merged(patch, self.history) or of_absent(renderer, self.tree, values)
        return unless_harmful(status, renderer, values, self.tree, self._last_fitted(patch), self.history)

    def _last_fitted(self, patch: Patch) -> list[str]:
        record = self.records.get(patch.name) or self.shelf.get(patch.name)
        return [commit for commit in (patch.manifest.base, record and record.head) if commit]

    def _apply_one(self, patch: Patch, status: Status, values: Values, *, force: bool, implied: bool) -> None:
        if status.state is State.APPLIED:
            if (record := self.records.get(patch.name)) and record.implied and not implied:
                self.records[patch.name] = replace(record, implied=False)
            if all(step.name != patch.name for step in self.steps):
                self.steps.append(Step(patch.name, "unchanged", "it is already applied", values))
            return
        renderer = self.renderer(patch)
        if not status.state.fits:
            below = {other.name for other in self.with_prerequisites([patch])}
            overlaps.blame(renderer, values, self.tree, {n: r for n, r in self.records.items() if n not in below})
            shown = status.blocker or status
            cause = f"{shown.name} is {shown.state}: {shown.reason}"
            raise Refused(
                cause if shown is status else f"{patch.name} cannot go in, since {cause}",
                ADVICE.get(shown.state, ADVICE[status.state]).format(patch.name),
                status,
            )
        replaced, lifted = self.tree, self._uncover(patch, force)
        if status.state.is_present:
            self.take_out(patch, force=force)
        if patch.manifest.notices:
            variables = renderer.variables(self.tree, values)
            self.notices += [item.text for item in patch.manifest.notices if renderer.holds(item.when, variables)]
        if status.result:
            self.enter(patch, values, file_changes(self.tree, status.result, renderer.paths), implied)
        else:
            self.put_in(patch, values, implied, replacing=replaced)
        if status.state.is_present and not lifted and self._feeds_facts(patch, replaced):
            lifted = self._lift_dependants(patch, force)
        detail = " ".join(patch.settings(values)) or ("as a prerequisite" if implied else "")
        self.notices += notices.withdrawn_settings(patch, status.found)
        self._report(Step(patch.name, "replaced" if status.state.is_present else "applied", detail, values))
        for other in lifted:
            self._put_back(other, replaced)


def _new_lines(changes: FileChanges) -> dict[str, Counter[str]]:
    return {path: Counter(lines_of(it.after)) - Counter(lines_of(it.before)) for path, it in changes.items()}


def _is_same(one: Presence | None, other: Presence | None) -> bool:
    pair = [it.found.values for it in (one, other) if it and it.found and not it.damage]
    return len(pair) == 2 and pair[0] == pair[1]


def _behind(refusal: Refused) -> str:
    first, *others = refusal.cause.splitlines()
    return f"its prerequisite {first}" + f" (and {len(others)} more)" * bool(others)


_INSIST = "If upstream has taken them in, `patchforge rebase` settles that. To take them out anyway, add --force."
ADVICE = {
    State.SUPERSEDED: "To see what upstream's own change gains, use `patchforge bench --baseline REF`.",
    State.TOO_OLD: "Update the checkout first.",
    State.DRIFTED: "`patchforge rebase {}` refits it to this checkout.",
}
