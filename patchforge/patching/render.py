"""Render a patch against a tree: read its facts, evaluate its edits, and make them in memory."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from patchforge.cxx.anchors import parse_anchor
from patchforge.patching import ledger
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.edits import NotThere, Rendered
from patchforge.patching.manifest import Condition, Edit, Fact, Mutation, Place
from patchforge.patching.places import locate, path_of, with_includes
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.workspace.sharing import counterpart
from patchforge.workspace.targets import Layout
from patchforge.workspace.trees import Edited, Mode, Tree

Variables = Mapping[str, object]


@dataclass(frozen=True)
class Renderer:
    patch: Patch
    layout: Layout

    @property
    def forms(self) -> list["Renderer"]:
        """This one, and then those of the patch's earlier forms."""
        return [self, *(Renderer(form, self.layout) for form in self.patch.earlier)]

    @property
    def paths(self) -> list[str]:
        """The files that its edits name."""
        return list(dict.fromkeys(self.path_of(edit.file) for edit in self.patch.manifest.edits))

    def path_of(self, file: str) -> str:
        """Where the checkout has a `file` of the manifest."""
        return path_of(file, self.layout, self.patch.manifest.target)

    def file_for(self, path: str) -> str:
        """How the manifest must name a file of the checkout."""
        name, target = self.patch.name, self.patch.manifest.target
        file = counterpart(path, self.layout.shares[target]) if target in self.layout.shares else path
        if file is None:
            raise DoesNotFit(
                f"{name} is a patch for {target}, which does not hold {path}. Nothing was written. "
                "Keep that change out of it: stash it, or make it a patch of its own."
            )
        return file

    def variables(self, tree: Tree, values: Values) -> dict[str, object]:
        """The patch's templates add the derived values to these."""
        facts: dict[str, Any] = {}
        for name, fact in self.patch.manifest.facts.items():
            if fact.each:
                [item] = fact.turn.values()
                facts.setdefault(name.partition("[")[0], {})[item] = self.fact(fact, tree)
            else:
                facts[name] = self.fact(fact, tree)
        return {"layout": self.layout.name, **facts, **values}

    def fact(self, fact: Fact, tree: Tree) -> object:
        path = self.path_of(fact.file)
        text = tree.read(path)
        files = with_includes(tree, path, self.layout) if fact.includes else [(path, text)]
        matches = [match for name, body in files if body is not None for match in locate(fact, name, body).matches()]
        if fact.find and parse_anchor(fact.find).captures:
            return next(iter(matches[0].captures.values()), "") if matches else ""
        return len(matches)

    def check_captures(self, tree: Tree) -> None:
        """A name that the templates need must have been found."""
        for fact in self.patch.manifest.facts.values():
            if fact.find and parse_anchor(fact.find).captures and not self.fact(fact, tree):
                path = self.path_of(fact.file)
                if (text := tree.read(path)) is None:
                    raise DoesNotFit(f"{path}: expected this file, but it does not exist")
                raise locate(fact, path, text).misfit(1, [])

    def holds(self, expression: str | None, variables: Variables) -> bool:
        return expression is None or bool(self.patch.templates.value(expression, variables))

    def is_active(self, table: Edit | Mutation, variables: Variables) -> bool:
        """Whether its `when` holds, which may use the variable of its loop."""
        return self.holds(table.when, {**variables, **table.turn})

    def mutations(self, variables: Variables) -> list[Mutation]:
        return [mutation for mutation in self.patch.manifest.mutations if self.is_active(mutation, variables)]

    def conditions(self, variables: Variables) -> Iterator[Condition]:
        return (item for item in self.patch.manifest.conditions if self.holds(item.when, variables))

    def marks(self, tree: Tree) -> list[Place]:
        """The places that show a trace of the patch."""
        return [
            mark
            for mark in self.patch.manifest.marks
            if (text := tree.read(path := self.path_of(mark.file))) is not None and locate(mark, path, text).matches()
        ]

    def render(self, edits: Iterable[Edit], variables: Variables) -> list[Rendered]:
        return [self.render_one(edit, variables) for edit in edits if self.is_active(edit, variables)]

    def render_one(self, edit: Edit, variables: Variables) -> Rendered:
        templates, variables = self.patch.templates, {**variables, **edit.turn}
        text = templates.file(edit.template, variables) if edit.template else templates.text(edit.text or "", variables)
        path, indent = self.path_of(edit.file), self.patch.manifest.indent
        if edit.count == "all":
            return Rendered(edit, path, text, None, indent)
        count = templates.value(edit.count, variables) if isinstance(edit.count, str) else edit.count
        if not isinstance(count, int):
            raise BadInput(f"{self.patch.folder / 'patch.toml'}: `count = {edit.count!r}` must give a number.")
        # A patch that expects no match at all would silently do nothing.
        return Rendered(edit, path, text, max(count, 1), indent)

    def edits(self, tree: Tree, values: Values) -> list[Rendered]:
        return self.render(self.patch.manifest.edits, self.variables(tree, values))

    def apply(self, tree: Tree, values: Values, *, replacing: Tree | None = None) -> Edited:
        """The tree with the patch in it. A ledger entry keeps the number it has in `replacing`."""
        variables = self.variables(tree, values)
        self.check_captures(tree)
        edits = self.render(self.patch.manifest.edits, variables)
        if replacing is not None:
            edits = [_numbered_as_in(edit, replacing) for edit in edits]
        return self.made_unless_ruled_out(tree, edits, variables)

    def made_unless_ruled_out(self, tree: Tree, edits: Iterable[Rendered], variables: Variables) -> Edited:
        """A misfit also names the condition that holds, since mending the anchors would not be enough."""
        reasons = [condition.reason for condition in itertools.islice(self.conditions(variables), 1)]
        try:
            patched = make_all(tree, edits)
        except DoesNotFit as misfit:
            raise DoesNotFit("\n".join([str(misfit), *reasons])) from misfit
        if reasons:
            raise DoesNotFit(*reasons)
        return patched


def make_all(tree: Tree, edits: Iterable[Rendered]) -> Edited:
    """Each edit sees the text as the ones before it left it. A misfit has a line for each edit that fails."""
    result = Edited(tree, {})
    misfits = []
    for edit in edits:
        try:
            result = made(result, edit)
        except DoesNotFit as error:
            misfit = error
            try:
                made(tree, edit)  # If it fails there too, that error has the user's line numbers.
            except DoesNotFit as first_hand:
                misfit = first_hand
            misfits.append(str(misfit))
    if misfits:
        raise DoesNotFit("\n".join(dict.fromkeys(misfits)))
    return result


def made(tree: Tree, edit: Rendered) -> Edited:
    text, action = edit.make(tree.read(edit.path)), edit.edit.action
    if action in ("create", "delete", "chmod") and tree.mode(edit.path) is Mode.LINK:
        raise DoesNotFit(f"{edit.path}: expected a plain file, found a link, which a patch cannot {action}")
    sets_mode = action == "chmod" or (action == "create" and edit.edit.executable)
    return Edited(tree, {edit.path: text}, {edit.path: _mode(edit.edit.executable)} if sets_mode else {})


def unmade(tree: Tree, edit: Rendered, *, loosely: bool = False) -> Edited:
    """Raises NotThere unless the tree holds the edit."""
    text = edit.unmake(tree.read(edit.path), loosely=loosely)
    action, executable = edit.edit.action, edit.edit.executable
    if action == "chmod":
        if text is None or tree.mode(edit.path) is not _mode(executable):
            raise NotThere
        return Edited(tree, {}, {edit.path: _mode(not executable)})
    return Edited(tree, {edit.path: text}, {edit.path: Mode.EXECUTABLE} if action == "delete" and executable else {})


def _mode(is_executable: bool) -> Mode:
    return Mode.EXECUTABLE if is_executable else Mode.PLAIN


def _numbered_as_in(edit: Rendered, earlier: Tree) -> Rendered:
    if edit.edit.action == "ledger" and (number := ledger.number_of(earlier.read(edit.path) or "", edit.text)):
        return dataclasses.replace(edit, text=f"{number}. {edit.text}")
    return edit
