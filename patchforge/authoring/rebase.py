"""Refit patches to the checkout as it now is. Their folders change only at the end, all together."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patchforge.authoring import rebase_state
from patchforge.authoring.bases import Bases
from patchforge.authoring.belonging import Wishes, require_no_git_operation
from patchforge.authoring.changes import snapshot
from patchforge.authoring.drafts import Draft
from patchforge.authoring.fitting import fit
from patchforge.authoring.folders import Rewrites, carried, is_shipped
from patchforge.authoring.isolating import apart_from, own_edits
from patchforge.authoring.merged import merged_outcome, take_out_uncommitted, taken_by_upstream, was_taken_back
from patchforge.authoring.rebase_state import Outcome, Progress
from patchforge.authoring.refit import Refit, TemplateMustChange, reproduces
from patchforge.authoring.renaming import Renames, renamed, renamed_draft
from patchforge.authoring.resolution import resolution
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.notices import withdrawn_settings
from patchforge.patching.plan import Plan
from patchforge.patching.records import REBASE_FILE_NAME, REBASE_UNDER_WAY, Record
from patchforge.patching.state import Refused, State, of_merged
from patchforge.patching.tracing import Finding, lines_of, trace
from patchforge.support.errors import BadInput, listed
from patchforge.support.files import digest
from patchforge.workspace.revisions import untracked_paths
from patchforge.workspace.trees import FileChanges, Tree, file_changes, with_changes, without_changes


@dataclass(frozen=True)
class Report:
    outcomes: Sequence[Outcome]
    # The patches that wait behind a conflict.
    waiting: Sequence[str] = ()
    backup: Path | None = None

    @property
    def has_stopped(self) -> bool:
        return any(item.outcome == "conflict" for item in self.outcomes)


def start(plan: Plan, names: Sequence[str], base: str | None, folders: Sequence[Path]) -> Report:
    if rebase_state.load(plan.checkout):
        raise BadInput(REBASE_UNDER_WAY)
    require_no_git_operation(plan)
    bases = Bases(plan, _lasting(plan, base))
    chosen = [patch for patch in carried(plan, names) if names or not _is_unneeded(plan, bases, patch)]
    if not chosen:
        raise Refused("there is no patch that this checkout needs.", "`patchforge status` says why.")
    above = [other for patch in chosen for other in plan.present_dependants(patch)] if names else []
    progress = Progress(plan.history.head, {}, dict(plan.records), Record({}, {}), _lasting(plan, base))
    rebase = _Rebase(plan, progress, folders)
    rebase.sort_out(plan.in_order([*chosen, *above]), names, bases)
    return rebase.run()


def resume(plan: Plan, base: str | None, wishes: Wishes, *, force: bool = False) -> Report:
    if (progress := rebase_state.load(plan.checkout)) is None:
        raise BadInput("no rebase is under way. Start one with `patchforge rebase`.")
    progress.base = _lasting(plan, base) or progress.base
    rebase = _Rebase(plan, progress, wishes.folders)
    rebase.take_resolution(resolution(plan, progress, wishes, force=force))
    return rebase.run()


def _lasting(plan: Plan, base: str | None) -> str | None:
    """The same commit or folder for a later `--continue`, wherever that runs."""
    return base and (plan.history.resolve(base) or (str(Path(base).resolve()) if Path(base).is_dir() else base))


def _is_unneeded(plan: Plan, bases: Bases, patch: Patch) -> bool:
    return is_shipped(patch) and plan.status(patch).state is State.TOO_OLD and not bases.renames(patch)


class _Rebase:
    def __init__(self, plan: Plan, progress: Progress, folders: Sequence[Path]) -> None:
        self._plan, self._progress, self._folders = plan, progress, folders
        # The user's uncommitted edits, on which no anchor may come to rest.
        self._edits: FileChanges = {}

    def sort_out(self, patches: Sequence[Patch], names: Sequence[str], bases: Bases) -> None:
        """Settle those that need nothing, and take the others out of the work tree."""
        plan, progress = self._plan, self._progress
        committed = plan.on_last_commit()
        self._edits = own_edits(plan, (path for patch in patches for path in plan.renderer(patch).paths))
        for patch in patches:
            held, record = plan.presence(patch), plan.records.get(patch.name)
            found = held.found if held and not held.damage and not held.is_from_other_templates else None
            values = plan.values_in_use(patch, {})
            implied = bool(names) and patch.name not in names and (record.implied if record else not held)
            status = of_merged(patch, plan.history)
            there = committed.presence(patch) if found and committed else None
            if status and was_taken_back(plan, patch):
                plan.notices.append(f"upstream has taken {patch.name} out again, so it is carried once more")
                progress.waiting[patch.name] = Record(values, {}, implied)
            elif status:
                progress.outcomes.append(Outcome(patch.name, "merged", status.reason))
            elif found and there and there.found and not there.damage and there.found.values == found.values:
                progress.outcomes.append(merged_outcome(plan, patch, found.changes))
            elif (
                found
                and not progress.waiting.keys() & patch.manifest.requires
                and not self._edits.keys() & found.changes
                and not taken_by_upstream(plan, patch, found.changes)
                and reproduces(plan.renderer(patch), values, plan.tree, found.changes)
                and not bases.renames(patch)
            ):
                progress.outcomes.append(Outcome(patch.name, "unchanged"))
            else:
                progress.waiting[patch.name] = Record(values, {}, implied)
        for patch in reversed(patches):
            if patch.name in progress.waiting and (held := plan.presence(patch)):
                if held.damage and committed and not self._has_uncommitted_lines(patch):
                    plan.forget(patch)  # What there is of it is upstream's, for git to merge with.
                    continue
                if held.is_from_other_templates:
                    plan.notices.append(f"{patch.name} was outdated, so the checkout gets today's text of it")
                    plan.notices += withdrawn_settings(patch, held.found)
                changes = take_out_uncommitted(plan, patch)
                if not (held.is_from_other_templates or held.is_leftover):
                    progress.waiting[patch.name] = replace(progress.waiting[patch.name], files=changes)

    def take_resolution(self, changes: FileChanges) -> None:
        plan, progress = self._plan, self._progress
        name, stopped = next(iter(progress.waiting.items()))
        outcome = progress.outcomes[-1]
        plan.tree = without_changes(plan.tree, changes)
        plan.forget(plan.catalog.named(name))
        paths = (path for it in progress.waiting for path in plan.renderer(plan.catalog.named(it)).paths)
        done = (path for it in progress.done.values() for path in it.files)
        self._edits = own_edits(plan, {*paths, *changes, *done}, progress.done)
        if changes:
            progress.outcomes[-1] = replace(outcome, outcome="refitted", detail="as you resolved it", conflicts=[])
            try:
                self._check_templates(name, stopped, changes)
            except TemplateMustChange as error:
                raise Refused(str(error), self._template_advice(name)) from error
        else:
            detail = "the resolution leaves nothing of it"
            history = plan.history
            if own := history.has_remotes and history.own_commits(None, stopped.files):
                detail += f", after your own commit {history.describe(own[0])}"
            progress.outcomes[-1] = Outcome(name, "merged", detail, merged_by=None if own else history.head)
        self._finish_patch(name, changes)

    def run(self) -> Report:
        plan, progress = self._plan, self._progress
        bases = Bases(plan, progress.base)
        for name, waiting in list(progress.waiting.items()):
            fitted = fit(plan, bases, plan.catalog.named(name), waiting.parameters, waiting.files)
            outcome = fitted.outcome
            progress.outcomes.append(outcome)
            try:
                if outcome.outcome == "refitted":
                    self._check_templates(name, waiting, fitted.changes)
            except TemplateMustChange as error:
                outcome.outcome, outcome.detail = "conflict", f"{error}\n{self._template_advice(name)}"
            if outcome.outcome == "conflict":
                return self._stop(name, fitted.changes)
            self._finish_patch(name, fitted.changes)
        rewrites = self._rewrites()
        backup = plan.write({REBASE_FILE_NAME: None}, rewrites.files)
        order = [patch.name for patch in plan.in_order(plan.catalog.named(it.name) for it in progress.outcomes)]
        return Report(sorted(progress.outcomes, key=lambda item: order.index(item.name)), backup=backup)

    def _has_uncommitted_lines(self, patch: Patch) -> bool:
        plan = self._plan
        held, committed = plan.presence(patch), plan.history.committed or plan.tree
        if held and held.found:
            return any(spot.finding is not Finding.INTACT for spot in trace(held.found.changes, committed))
        return any(
            lines_of(committed.read(path)) != lines_of(plan.tree.read(path)) for path in plan.renderer(patch).paths
        )

    def _finish_patch(self, name: str, changes: FileChanges) -> None:
        waiting, patch = self._progress.waiting.pop(name), self._plan.catalog.named(name)
        outcome = self._progress.outcomes[-1]
        if outcome.outcome != "merged":
            renderer = self._plan.renderer(patch)
            names_stay = renamed(renderer, outcome.renames) is renderer
            is_same = names_stay and reproduces(renderer, waiting.parameters, self._plan.tree, changes)
            if self._edits.keys() & changes:
                is_same = self._fits_without_the_edits(patch, waiting.parameters, changes, is_same)
            outcome.outcome = "unchanged" if is_same else "refitted"
            outcome.detail = outcome.detail or " ".join(patch.settings(waiting.parameters))
        if changes:
            self._plan.enter(patch, waiting.parameters, changes, waiting.implied)
            self._progress.done[name] = replace(waiting, files=changes)
        else:
            self._plan.forget(patch)

    def _fits_without_the_edits(self, patch: Patch, values: Values, changes: FileChanges, fits_with: bool) -> bool:
        """Whether it does so as it is. Raises Refused unless some form of it fits both with and without them."""
        plan, renames = self._plan, self._progress.outcomes[-1].renames
        tree, clean = apart_from([self._edits], plan.tree, changes)
        if fits_with and reproduces(plan.renderer(patch), values, tree, clean):
            return True
        refit = Refit(
            renamed(plan.renderer(patch), renames), values, tree, clean, renamed_draft(plan.renderer(patch), renames)
        )
        refit.run()
        with refit.draft.loaded() as form:
            if clean != changes and reproduces(plan.renderer(form), values, plan.tree, changes):
                return False
        raise Refused(
            f"{patch.name} would come to rest on your uncommitted edits in {listed(self._edits.keys() & changes)}.",
            "Commit them, or make them a patch with `patchforge new`, or take them out. Then rebase again.",
        )

    def _check_templates(self, name: str, waiting: Record, changes: FileChanges) -> None:
        """A patch whose templates cannot give these changes stops the rebase, as a conflict does."""
        patch = self._plan.catalog.named(name)
        manifest = patch.manifest
        is_plain = all(edit.verbatim and not edit.each for edit in manifest.edits)
        if not (patch.is_plain_text and is_plain):
            trial = Rewrites(self._plan.fork(), self._folders)
            trial.fit(patch, waiting.parameters, self._plan.tree, changes, renames=self._progress.outcomes[-1].renames)

    def _template_advice(self, name: str) -> str:
        folder = Rewrites(self._plan, self._folders).folder_of(self._plan.catalog.named(name))
        return f"Edit it in {folder} to give what the checkout has, then use `patchforge rebase --continue`."

    def _stop(self, name: str, changes: FileChanges) -> Report:
        plan, progress = self._plan, self._progress
        start = without_changes(plan.original, progress.written.files)
        plan.tree = with_changes(plan.tree, changes)
        progress.waiting[name] = replace(progress.waiting[name], files=changes)
        progress.written = Record({}, file_changes(start, plan.tree, {*progress.written.files, *plan.changes}))
        progress.snapshot = snapshot(plan.checkout.root) if progress.head else None
        progress.untracked = untracked_paths(plan.checkout) if progress.head else []
        progress.stash = plan.history.resolve("refs/stash")
        copies, patch = Rewrites(plan, self._folders), plan.catalog.named(name)
        if is_shipped(patch):  # Its templates may need the user's hand.
            copies.put(patch, Draft.of(patch))
            progress.copies |= {str(path): digest(text) for path, text in copies.files.items()}
        plan.write({REBASE_FILE_NAME: rebase_state.dump(progress)}, copies.files)
        return Report(progress.outcomes, list(progress.waiting)[1:])

    def _rewrites(self) -> Rewrites:
        plan, progress = self._plan, self._progress
        rewrites, involved = Rewrites(plan, self._folders), {item.name for item in progress.outcomes}
        tree = plan.tree
        for outcome in reversed(progress.outcomes):
            patch = plan.catalog.named(outcome.name)
            if outcome.outcome == "merged":
                rewrites.mark_merged(patch, outcome.merged_by)
            elif outcome.outcome == "unchanged":
                rewrites.move_base(patch)
            else:
                done = progress.done[patch.name]
                base, changes = self._alone(patch, outcome.renames, tree, done.files)
                is_needed = any(other.name not in involved for other in plan.catalog.dependants(patch))
                rewrites.fit(patch, done.parameters, base, changes, renames=outcome.renames, keeps_old_form=is_needed)
            if patch.name in progress.done:
                tree = without_changes(tree, progress.done[patch.name].files)
        return rewrites

    def _alone(self, patch: Patch, renames: Renames, tree: Tree, changes: FileChanges) -> tuple[Tree, FileChanges]:
        """Without the patches before it that it does not require, since it must fit without them too."""
        plan = self._plan
        tree, changes = apart_from([self._edits], tree, changes)
        tree = with_changes(tree, changes)
        below = {other.name for other in plan.with_prerequisites([patch])}
        earlier = itertools.takewhile(lambda name: name != patch.name, plan.records)
        apart = apart_from([plan.records[name].files for name in earlier if name not in below], tree, changes)
        renderer = renamed(plan.renderer(patch), renames)
        is_their_doing = reproduces(renderer, self._progress.done[patch.name].parameters, *apart)
        return (tree, changes) if is_their_doing else apart
