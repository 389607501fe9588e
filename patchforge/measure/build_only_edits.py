"""Edits that never reach the checkout: mutations, witnesses and the measuring mode."""

from collections.abc import Mapping, Sequence

from patchforge.patching.catalog import Patch, Values
from patchforge.patching.manifest import Edit, Mutation
from patchforge.patching.render import Renderer, make_all
from patchforge.support.errors import BadInput, DoesNotFit, suggest
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import Edited, Tree, differences

WITNESS_MARK = "patchforge-witness"
ANY_WITNESS_MARK = r"patchforge-witn(?:ess|\d{3})"


def witnessed(renderer: Renderer, tree: Tree, values: Values, number: int | None) -> tuple[Tree, str | None]:
    """The tree with the patch's witness, and the word that this prints, which is another for each `number`.

    The words are equally long, since a witness may spell out the length of what it writes.
    """
    after = with_edits(renderer, renderer.patch.manifest.witness, tree, values, "witness")
    if after is tree or not (texts := differences(tree, after)):
        return tree, None
    mark = WITNESS_MARK if number is None else f"{WITNESS_MARK[:-3]}{number:03}"
    return Edited(after, {path: text and text.replace(WITNESS_MARK, mark) for path, text in texts.items()}), mark


def mutations_of(renderer: Renderer, tree: Tree, values: Values, backend: str) -> list[Mutation]:
    return renderer.mutations({"backend": backend, **renderer.variables(tree, values)})


def mutated(tree: Tree, values: Mapping[Patch, Values], checkout: Checkout, name: str, backend: str) -> Tree:
    known = []
    for patch in values:
        renderer = Renderer(patch, checkout.layout)
        for mutation in mutations_of(renderer, tree, values[patch], backend):
            known.append(mutation.name)
            if mutation.name == name:
                return with_edits(renderer, mutation.edits, tree, values[patch], f"mutation {name}")
    raise BadInput(f"there is no mutation '{name}'. {suggest(name, known)}")


def with_edits(renderer: Renderer, edits: Sequence[Edit], tree: Tree, values: Values, what: str) -> Tree:
    try:
        return make_all(tree, renderer.render(edits, renderer.variables(tree, values))) if edits else tree
    except DoesNotFit as misfit:
        raise DoesNotFit(f"the {what} of {renderer.patch.name} does not fit: {misfit}") from misfit
