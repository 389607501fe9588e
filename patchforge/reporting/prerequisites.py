"""The diffs that a patch's own rests on."""

from collections.abc import Sequence

from patchforge.patching import diffs
from patchforge.patching.catalog import Patch
from patchforge.project import Project


def prerequisite_diffs(project: Project, patch: Patch, names: Sequence[str]) -> dict[str, str]:
    """The diff of each of these prerequisites of the patch, on the tree with only those below it."""
    found = {}
    with project.planning() as plan:
        plan.add_prerequisites([patch])
        stack = plan.catalog.stack_of(patch)
        involved = set(names)
        for other in stack:
            involved |= {other.name} if involved & set(other.manifest.requires) else set()
        for other in reversed(stack):
            if other.name in involved and plan.presence(other):
                after = plan.tree
                plan.take_out(other, force=True)
                if other.name in names:
                    found[other.name] = diffs.unified(plan.tree, after)
    return {name: found[name] for name in names}
