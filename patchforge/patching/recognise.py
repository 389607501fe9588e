"""Find a patch in a tree with no record of it, by matching the renderings that it can have."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from patchforge.cxx.source import squeeze
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.edits import NotThere, Rendered
from patchforge.patching.manifest import Edit
from patchforge.patching.render import Renderer, Variables, made, unmade
from patchforge.patching.tracing import lines_of
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.trees import FileChanges, Tree, file_changes

MAX_RENDERINGS = 50_000
# A shorter edit could match by chance, so unless it is a whole statement it is no sign of the patch.
_TELLING_CHARS = 24


@dataclass(frozen=True)
class Recognised:
    """A patch as a tree holds it."""

    # The patch itself, or one of its earlier forms.
    form: Patch
    values: Values
    # From the tree without it to the tree as it is.
    changes: FileChanges

    def settings_for(self, patch: Patch) -> Values:
        return patch.kept_from(self.form, self.values)


def parts_held(renderer: Renderer, tree: Tree, values: Values, path: str | None = None) -> dict[int, str]:
    """The edits, by number, whose text already stands where they would put it, each with that file and line."""
    held = {}
    for number, edit in enumerate(renderer.edits(tree, values)):
        if path not in (None, edit.path):
            continue
        with suppress(NotThere):
            if is_telling(edit):
                without, text = (lines_of(side.read(edit.path)) for side in (unmade(tree, edit), tree))
                line = next(
                    (at for at, pair in enumerate(zip(without, text, strict=False)) if pair[0] != pair[1]), len(without)
                )
                held[number] = f"{edit.path}:{line + 1}"
        with suppress(DoesNotFit):
            tree = tree if number in held else made(tree, edit)
    return held


@lru_cache(maxsize=64)
def _bare(text: str) -> str:
    return squeeze(text).replace("\\", "")


def is_telling(edit: Rendered) -> bool:
    text = squeeze(edit.text)
    is_statement = re.search(r"\w.*;|^#include", text) and edit.edit.action.startswith("insert")
    is_new = edit.edit.action != "delete" and text not in squeeze(edit.replaced)
    return is_new and (len(text) >= _TELLING_CHARS or bool(is_statement))


class Recogniser:
    """Searches one tree for one form of a patch."""

    def __init__(self, renderer: Renderer, tree: Tree) -> None:
        self._renderer = renderer
        self._manifest = renderer.patch.manifest
        self._tree = tree
        self._variables = renderer.variables(tree, {})
        # What these were before the patch cannot be read off the patched tree, so both are tried.
        self._unknown = [name for name, fact in self._manifest.facts.items() if fact.changed_by_patch]
        self._inputs = [self._inputs_of(edit) for edit in self._manifest.edits]
        self._rendered: dict[tuple[object, ...], tuple[Rendered | None, bool]] = {}

    def whole(self) -> Recognised | None:
        """The one rendering that the tree holds entirely, if there is one."""
        best: tuple[int, Recognised] | None = None
        for values, variables in self._candidates():
            edits = []
            for edit, present in self._edits(variables):
                # This test only saves time among many renderings, and fails where a later edit splits the text.
                if not present and self._manifest.parameters:
                    break
                edits.append(edit)
            else:
                if edits and (without := self._undo(edits, values, variables)):
                    found = self._recognised(values, without)
                    if self._manifest.marks:  # None is left, so no larger rendering can match.
                        return found
                    size = sum(len(edit.text) for edit in edits)
                    best = best if best and best[0] >= size else (size, found)
        return best[1] if best else None

    def nearest(self) -> Recognised | None:
        """What is left when the closest rendering is cut out, edited lines and all."""

        def closeness(candidate: tuple[Values, Variables]) -> int:
            return sum(self._lines_present(edit) for edit, _ in self._edits(candidate[1]))

        allowed = (item for item in self._candidates() if not self._renderer.patch.refusal(item[0]))
        values, variables = max(allowed, key=closeness)
        tree = self._tree
        for edit, _ in reversed(list(self._edits(variables))):
            for loosely in (False, True):
                with suppress(NotThere):
                    tree = unmade(tree, edit, loosely=loosely)
                    break
        return None if self._renderer.marks(tree) else self._recognised(values, tree)

    def _recognised(self, values: Values, without: Tree) -> Recognised:
        return Recognised(self._renderer.patch, values, file_changes(without, self._tree, self._renderer.paths))

    def _candidates(self) -> Iterator[tuple[Values, Variables]]:
        combinations = self._renderer.patch.combinations(self._manifest.parameters, {})
        for values in itertools.islice(combinations, MAX_RENDERINGS):
            for guess in itertools.product((0, 1), repeat=len(self._unknown)):
                yield values, {**self._variables, **values, **dict(zip(self._unknown, guess, strict=True))}

    def _inputs_of(self, edit: Edit) -> list[str]:
        """The varying names that an edit can depend on. Rendering is repeated only when these differ."""
        templates = self._renderer.patch.templates
        source = templates.source(edit.template) if edit.template else edit.text or ""
        for included in re.findall(r"""\{%-?\s*(?:import|include|from) ["']([^"']+)["']""", source):
            source += templates.source(included)
        words = templates.with_inputs(re.findall(r"\w+", f"{source} {edit.when} {edit.count}"))
        return [name for name in (*self._manifest.parameters, *self._unknown) if name in words]

    def _edits(self, variables: Variables) -> Iterator[tuple[Rendered, bool]]:
        """Each active edit, and whether its text is anywhere in its file."""
        for index, (edit, inputs) in enumerate(zip(self._manifest.edits, self._inputs, strict=True)):
            key = (index, *(variables[name] for name in inputs))
            if key not in self._rendered:
                rendered = next(iter(self._renderer.render([edit], variables)), None)
                self._rendered[key] = rendered, rendered is not None and self._is_present(rendered)
            rendered, present = self._rendered[key]
            if rendered:
                yield rendered, present

    def _file(self, path: str) -> str:
        return _bare(self._tree.read(path) or "")

    def _is_present(self, edit: Rendered) -> bool:
        return edit.edit.action == "delete" or _bare(edit.text) in self._file(edit.path)

    def _lines_present(self, edit: Rendered) -> int:
        lines = [squeeze(line) for line in edit.text.splitlines()]
        return sum(len(line) if line in self._file(edit.path) else -len(line) // 2 for line in lines)

    def _undo(self, edits: list[Rendered], values: Values, variables: Variables) -> Tree | None:
        if self._renderer.patch.refusal(values):
            return None
        tree = self._tree
        try:
            for edit in reversed(edits):
                tree = unmade(tree, edit)
        except NotThere:
            return None
        guessed_right = all(
            bool(self._renderer.fact(self._manifest.facts[name], tree)) == bool(variables[name])
            for name in self._unknown
        )
        is_whole = guessed_right and not self._renderer.marks(tree) and not self._leaves_its_own(tree, variables)
        return tree if is_whole else None

    def _leaves_its_own(self, tree: Tree, variables: Variables) -> bool:
        """A fact may hold only because of lines that the patch wrote and someone edited. Those are not upstream's."""
        active = [edit for edit, _ in self._edits(variables)]
        unneeded = (edit for edit, _ in self._edits({**variables, **dict.fromkeys(self._unknown, 0)}))
        return any(
            (text := tree.read(edit.path)) and edit.unmake(text, loosely=True) != text
            for edit in unneeded
            if edit not in active and edit.edit.action.startswith("insert")
        )
