"""Rewrite a patch's edits so that they turn one given tree into another, and change as little else as possible.

A file's edits are taken out of the wanted text, last first. One that does not come out gets other anchors. What is
then left between that text and the tree's own becomes new edits, which go first.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import msgspec

from patchforge.authoring import reanchor, undoing
from patchforge.authoring.derive import as_rendered, derive
from patchforge.authoring.drafts import Draft
from patchforge.authoring.edit_tables import Entry
from patchforge.authoring.folding import borders_on_a_block, folded
from patchforge.authoring.quoting import as_template
from patchforge.patching.catalog import Values
from patchforge.patching.edits import NotThere, Rendered
from patchforge.patching.expansion import describe
from patchforge.patching.manifest import Edit
from patchforge.patching.render import Renderer, make_all
from patchforge.patching.tracing import changed_hunks, lines_of
from patchforge.support.errors import BadInput, DoesNotFit, Failed, listed
from patchforge.workspace.trees import FileChange, FileChanges, Mode, Tree, with_changes, without_changes

_PLACE_KEYS = ("file", "function", "parameters", "macro", "above", "below", "find", "action", "remove")
# Past these, `derive` writes the edit anew. It does so at once for a verbatim one, which has no layout to keep.
_GUESSES_FOR_LITERAL_EDITS = 100


class TemplateMustChange(DoesNotFit):
    """The wanted text is not what a template renders, and only its author can say how the template should go."""


def reproduces(renderer: Renderer, values: Values, tree: Tree, changes: FileChanges) -> bool:
    """Whether the patch makes exactly these changes, in a tree that has them or not."""
    before, after = without_changes(tree, changes), with_changes(tree, changes)
    try:
        result = renderer.apply(before, values, replacing=after)
    except DoesNotFit:
        return False
    return all(_is_same(result, after, path) for path in {*changes, *renderer.paths})


class Refit:
    """One patch, made to give `changes` on `tree`. `run` changes its `draft`, and fills `notes`."""

    def __init__(self, renderer: Renderer, values: Values, tree: Tree, changes: FileChanges, draft: Draft) -> None:
        self.draft = draft
        self.notes: list[str] = []
        self.dropped_templates: list[str] = []
        self._renderer, self._values, self._changes = renderer, values, changes
        self._before, self._after = without_changes(tree, changes), with_changes(tree, changes)
        self._variables = renderer.variables(self._before, values)
        self._keeps_counts = False
        self._old = renderer.patch.manifest.edits
        self._table_numbers = self.draft.table_numbers()
        self._rendered = {
            number: renderer.render_one(edit, self._variables)
            for number, edit in enumerate(self._old)
            if renderer.is_active(edit, self._variables)
        }
        self._sources = {number: self._source_of(self._old[number]) for number in self._rendered}

    def run(self, *, folds: bool = False) -> None:
        """With `folds`, edits of generated lines go into the templates."""
        self._keeps_counts = folds  # An edit of one generated site is no reason to generate fewer.
        paths = dict.fromkeys([*(item.path for item in self._rendered.values()), *self._changes])
        for path in paths if folds else ():  # All first, since a loop's template can reach into several files.
            self._fold(path)
        edits = {
            number: self._rendered[number].edit if number in self._rendered else edit
            for number, edit in enumerate(self._old)
        }
        added: dict[int, list[Edit]] = {}  # By the number of the edit that they go above.
        for path in paths:
            numbers = self._numbers_in(path)
            if self._makes(path, [self._rendered[number] for number in numbers]):
                edits |= {number: self._rendered[number].edit for number in numbers}
                continue
            notes = list(self.notes)
            kept, derived = self._refit_file(path, numbers, keeps_apart=False)
            if derived and any(map(self._is_literal, kept)):
                self.notes = notes
                kept, derived = self._refit_file(path, numbers, keeps_apart=True)
            lost = [number for number in numbers if number not in kept]
            in_place = dict(zip(lost, derived, strict=False))
            if len(lost) == len(derived) and self._makes(
                path, [kept.get(n) or as_rendered(in_place[n]) for n in numbers]
            ):
                edits |= {number: self._taking_over(number, edit) for number, edit in in_place.items()}
            else:
                edits = {number: edit for number, edit in edits.items() if number not in lost}
                added.setdefault(numbers[0] if numbers else len(self._old), []).extend(derived)
            edits |= {number: item.edit for number, item in kept.items()}
            added.setdefault(len(self._old), []).extend(
                self._missing_chmod(path, [*map(as_rendered, derived), *kept.values()])
            )
        self._store(self._with_twins_moved(edits), added)
        self._verify()

    def _source_of(self, edit: Edit) -> str:
        return (
            self._renderer.patch.templates.source(edit.template).replace("\r\n", "\n")
            if edit.template
            else edit.text or ""
        )

    def _is_literal(self, number: int) -> bool:
        item = self._rendered[number]
        return (
            not item.edit.when and isinstance(item.edit.count, int) and as_template(item.text) == self._sources[number]
        )

    def _result(self, edits: list[Rendered]) -> Tree | None:
        try:
            return make_all(self._before, edits)
        except DoesNotFit:
            return None

    def _makes(self, path: str, edits: list[Rendered]) -> bool:
        return (result := self._result(edits)) is not None and _is_same(result, self._after, path)

    def _numbers_in(self, path: str) -> list[int]:
        return [number for number, item in self._rendered.items() if item.path == path]

    def _distance(self, path: str, changed: Mapping[int, Rendered]) -> float:
        """How many lines the file is from the wanted one, with these edits in place of their old forms."""
        result = self._result([changed.get(number, self._rendered[number]) for number in self._numbers_in(path)])
        return undoing.lines_between(result.read(path), self._after.read(path)) if result else math.inf

    def _fold(self, path: str) -> None:
        numbers, wanted = self._numbers_in(path), lines_of(self._after.read(path))
        while result := self._result([self._rendered[number] for number in numbers]):
            text = result.read(path)
            distances = {path: undoing.lines_between(text, self._after.read(path))}
            trials = (
                (number, source)
                for hunk in changed_hunks("".join(lines_of(text)), "".join(wanted))
                for number in numbers
                if self._old[number].action != "delete"
                for source in folded(self._sources[number], lines_of(text), wanted, hunk)
            )
            if not any(self._try_source(number, source, distances) for number, source in trials):
                return

    def _try_source(self, number: int, source: str, distances: Mapping[str, int]) -> bool:
        """Keep this text for the edit's template if each file that uses it comes nearer to the wanted one."""
        template = self._rendered[number].edit.template
        users = [other for other, edit in enumerate(self._old) if template and edit.template == template] or [number]
        # The turns of one loop change together. Any other user of the template would change unseen.
        if len({self._table_numbers[other] for other in users}) > 1:
            return False
        with suppress(BadInput):
            changed = {other: self._with_source(other, source) for other in users if other in self._rendered}
            is_usable = all(item.text or item.replaced for item in changed.values())
            if is_usable and all(
                self._distance(path, changed) < (distances.get(path) or self._distance(path, {}))
                for path in {item.path for item in changed.values()}
            ):
                if template:
                    has_crlf = "\r\n" in self.draft.files.get(template, "")
                    self.draft.files[template] = source.replace("\n", "\r\n") if has_crlf else source
                if borders_on_a_block(self._sources[number], source):
                    self.notes.append(f"new lines of {self._label(number)} border on a Jinja block. Check their side")
                self._rendered |= changed
                self._sources |= dict.fromkeys(changed, source)
                return True
        return False

    def _with_source(self, number: int, source: str) -> Rendered:
        item = self._rendered[number]
        text = self._renderer.patch.templates.text(source, {**self._variables, **item.edit.turn})
        edit = item.edit if item.edit.template else msgspec.structs.replace(item.edit, text=source)
        return dataclasses.replace(item, text=text, edit=edit)

    def _refit_file(
        self, path: str, numbers: list[int], *, keeps_apart: bool
    ) -> tuple[dict[int, Rendered], list[Edit]]:
        """The edits that stay, with their anchors as they must be, and those that go before them.

        With `keeps_apart`, a literal edit that touches other changed lines is derived anew along with those.
        """
        base, text = self._before.read(path), self._after.read(path)
        kept, merged, rewritten, stuck = {}, [], [], []
        for number in reversed(numbers):
            item = self._rendered[number]
            earlier = partial(self._above, numbers, number)
            # A literal edit is better derived anew.
            leeway = None if self._is_literal(number) else "".join(other.text for other in earlier())
            guesses = None if leeway is not None else 0 if item.edit.verbatim else _GUESSES_FOR_LITERAL_EDITS
            forms = itertools.chain([item], itertools.islice(self._guesses(item, base, text), guesses))
            attempts = filter(None, (undoing.undone(form, base, text, leeway) for form in forms))
            undone = next(
                (it for it in attempts if it[0] is item or not _takes_from(earlier(), item, text, it[1])), None
            )
            if undone and not (
                keeps_apart and leeway is None and not undoing.stands_apart(undone[0], base, text, undone[1])
            ):
                kept[number], text = undone
            elif item.edit.action == "chmod":
                continue
            elif not undone and undoing.is_merged(item, base, text):
                merged.append(number)
                if not self._is_literal(number):
                    self.notes.append(f"{self._label(number)} goes for all values of its parameters, not only these")
            elif not self._is_literal(number):
                stuck.append(number)
            elif item.text and not item.edit.verbatim:
                rewritten.append(number)
        for numbered, fate in ((merged, f"dropped, since {path} has that already"), (rewritten, "given other text")):
            self.notes += [f"{listed(map(self._label, reversed(numbered)))}: {fate}"] if numbered else []
        self.notes += self._possible_swaps(kept)
        if stuck:
            names = " and ".join(self._label(number) for number in reversed(stuck))
            raise TemplateMustChange(
                f"{self.draft.name}: {names} must change, or one that it includes: no anchor makes it render what "
                f"{path} has. Only its author can say what it should be for other parameters."
            )
        mode = self._before.mode(path) if base is not None else self._after.mode(path)
        derived = [] if text == base else derive(path, FileChange(base, text, self._before.mode(path), mode))
        return dict(sorted(kept.items())), derived

    def _above(self, numbers: list[int], number: int) -> list[Rendered]:
        return [self._rendered[other] for other in numbers if other < number]

    def _possible_swaps(self, kept: Mapping[int, Rendered]) -> Iterator[str]:
        """The text cannot tell which of two such edits belongs where, and other parameters may show the difference."""
        moved: dict[str, list[int]] = {}
        for number, item in sorted(kept.items()):
            if item is not self._rendered[number] and not self._is_literal(number):
                moved.setdefault(item.text, []).append(number)
        for numbers in (numbers for numbers in moved.values() if len(numbers) > 1):
            yield f"{listed(map(self._label, numbers))}: the same text at new anchors. Check that each has its own"

    def _guesses(self, item: Rendered, base: str | None, text: str | None) -> Iterator[Rendered]:
        if base is not None and text is not None and item.edit.action in ("insert-before", "insert-after", "replace"):
            guesses = reanchor.candidates(item, base, text)
            for edit in (it for it in guesses if it.count == item.edit.count or not self._keeps_counts):
                yield dataclasses.replace(
                    item, edit=edit, count=edit.count if isinstance(edit.count, int) else item.count
                )

    def _missing_chmod(self, path: str, edits: list[Rendered]) -> list[Edit]:
        result, mode = self._result(edits), self._after.mode(path)
        is_missing = result is not None and result.mode(path) != mode
        return [Edit(file=path, action="chmod", executable=mode is Mode.EXECUTABLE)] if is_missing else []

    def _label(self, number: int) -> str:
        edit = self._old[number]
        label = f"the template {edit.template}" if edit.template else f"edit {self._table_numbers[number] + 1}"
        return f"{label} (with {describe(edit.turn)})" if edit.each else label

    def _as_written(self, derived: Edit) -> Edit:
        return msgspec.structs.replace(derived, file=self._renderer.file_for(derived.file))

    def _taking_over(self, number: int, edit: Edit) -> Edit:
        old = self._old[number]
        is_own = old.template and sum(other.template == old.template for other in self._old) == 1
        return self.draft.stored(
            msgspec.structs.replace(self._as_written(edit), intent=old.intent),
            number + 1,
            old.template if is_own else None,
        )

    def _with_twins_moved(self, edits: dict[int, Edit]) -> dict[int, Edit]:
        """An edit for other parameters that had the same anchor as a refitted one gets the same new anchor."""

        def place(edit: Edit) -> tuple[object, ...]:
            return tuple(getattr(edit, key) for key in _PLACE_KEYS)

        moves = {place(self._old[number]): place(edits[number]) for number in self._rendered if number in edits}
        return {
            number: edit
            if number in self._rendered or place(edit) not in moves
            else msgspec.structs.replace(edit, **dict(zip(_PLACE_KEYS, moves[place(edit)], strict=True)))
            for number, edit in edits.items()
        }

    def _store(self, edits: Mapping[int, Edit], added: Mapping[int, list[Edit]]) -> None:
        entries: list[Entry] = []
        for number in range(len(self._old) + 1):
            for edit in added.get(number, ()):
                entries.append((None, self.draft.stored(self._as_written(edit), len(entries) + 1)))
            entries += [(number, edits[number])] if number in edits else []
        self.draft.set_edits(self._old, entries)
        self._drop_templates({edit.template for edit in self._old} - {edit.template for _, edit in entries})

    def _drop_templates(self, unused: set[str | None]) -> None:
        """Unless something else names them, perhaps by a placeholder."""
        manifest = self._renderer.patch.manifest
        others = [*manifest.witness, *(edit for mutation in manifest.mutations for edit in mutation.edits)]
        others += manifest.measuring.both_arms + manifest.measuring.patched_arm if manifest.measuring else ()
        for name in sorted(filter(None, unused - {edit.template for edit in others})):
            texts = (text for file, text in self.draft.files.items() if not file.startswith(manifest.earlier))
            if name in self.draft.files and not any(name in text for text in texts):
                del self.draft.files[name]
                self.dropped_templates.append(name)

    def _verify(self) -> None:
        with self.draft.loaded() as patch:
            renderer = Renderer(patch, self._renderer.layout)
            try:
                renderer.apply(self._before, self._values)
            except DoesNotFit as misfit:
                raise TemplateMustChange(f"{patch.name}: its patch.toml must change, because {misfit}") from misfit
            if not reproduces(renderer, self._values, self._before, self._changes):
                raise Failed(
                    f"{patch.name} would not give the wanted text, so nothing was written. Please report this."
                )
            self.notes += _other_misfits(renderer, self._values, self._before, self._after)


def _other_misfits(renderer: Renderer, values: Values, before: Tree, after: Tree) -> Iterator[str]:
    """Only the edits for the parameters in use are refitted. This names the others that need it."""
    patch = renderer.patch
    for name in patch.manifest.parameters:
        for others in (item for item in patch.combinations([name], values) if not patch.refusal(item)):
            try:
                renderer.apply(before, others)
            except DoesNotFit as misfit:
                yield f"with {' '.join(patch.settings(others)) or 'the default parameters'} it does not fit: {misfit}"
                break
    variables = {"backend": "emulator", **renderer.variables(after, values)}
    measuring = patch.manifest.measuring
    extras = {"the witness": patch.manifest.witness}
    extras |= {"the measuring mode": measuring.both_arms + measuring.patched_arm} if measuring else {}
    extras |= {f"the mutation {mutation.name}": mutation.edits for mutation in renderer.mutations(variables)}
    for what, edits in extras.items():
        try:
            make_all(after, renderer.render(edits, variables))
        except DoesNotFit as misfit:
            yield f"{what} does not fit: {misfit}"


def _takes_from(edits: list[Rendered], item: Rendered, text: str | None, without: str | None) -> bool:
    """Whether the lines that `without` lacks are those of one of these edits that has the item's text."""

    def is_in(edit: Rendered, side: str | None) -> bool:
        with suppress(NotThere, DoesNotFit):
            return edit.make(edit.unmake(side)) == side
        return False

    return any(is_in(edit, text) and not is_in(edit, without) for edit in edits if edit.text == item.text)


def _is_same(one: Tree, other: Tree, path: str) -> bool:
    return (one.read(path), one.mode(path)) == (other.read(path), other.mode(path))
