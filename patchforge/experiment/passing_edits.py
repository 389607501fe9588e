"""Edits that never reach the checkout: mutations, witnesses and the measuring mode."""

from collections.abc import Mapping, Sequence

from patchforge.patching.catalog import Patch, Values
from patchforge.patching.manifest import Edit, Mutation
from patchforge.patching.render import Renderer, make_all
from patchforge.support.errors import BadInput, DoesNotFit, suggest
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import Tree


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
