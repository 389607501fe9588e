"""What a patch did to the tree that it was last fitted to: the other side of a three-way merge."""

from dataclasses import dataclass, replace
from pathlib import Path

from patchforge.authoring.changes import renames
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.manifest import files_named
from patchforge.patching.places import rooted_in
from patchforge.patching.plan import Plan
from patchforge.patching.render import Renderer
from patchforge.patching.state import of_absent, of_merged
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.workspace.checkouts import find_checkout
from patchforge.workspace.trees import FileChanges, Folder, Tree, file_changes


@dataclass(frozen=True)
class OnBase:
    """`changes` are under the paths that the files have now."""

    changes: FileChanges
    commit: str | None
    renames: dict[str, str]


class NoBase(Exception):
    """The message says why, as the end of a sentence."""


class Bases:
    def __init__(self, plan: Plan, given: str | None) -> None:
        """`given` is a commit or a folder that the user named, in place of the patches' own bases."""
        self._plan = plan
        self._plans: dict[str, Plan] = {}
        self._stacked: dict[tuple[object, ...], Tree] = {}
        self._given = given and plan.history.resolve(given)
        if given and not self._given:
            if not Path(given).is_dir():
                raise BadInput(f"--base {given} is neither a commit of this checkout nor a folder. Fetch it first.")
            self._given = str(find_checkout(Path(given), [plan.checkout.target]).root)
            self._plans[self._given] = plan.on(Folder(Path(self._given)))

    def of(self, patch: Patch, values: Values) -> OnBase:
        name = self._given or self._own_base(patch)
        if not name:
            raise NoBase("its patch.toml names no `base`")
        old = self._plan_at(name)
        changes = self._changes(old, patch, values, name)
        commit, head = old.history.head, self._plan.history.head
        missing = [
            path for path, item in changes.items() if item.before is not None and self._plan.original.read(path) is None
        ]
        moved = renames(self._plan.checkout.root, commit, head, missing) if missing and commit and head else {}
        moved = {source: target for source, target in moved.items() if target not in changes}
        return OnBase({moved.get(path, path): change for path, change in changes.items()}, commit, moved)

    def renames(self, patch: Patch) -> dict[str, str]:
        """Where the files that the patch names have gone since its base, or else since it was last applied."""
        plan, manifest, renderer = self._plan, patch.manifest, self._plan.renderer(patch)
        missing = [file for file in files_named(manifest) if plan.original.read(renderer.path_of(file)) is None]
        record = plan.records.get(patch.name) or plan.shelf.get(patch.name)
        names = filter(None, (self._given or manifest.base, record.head if record else None))
        commit = next(filter(None, map(plan.history.resolve, names)), None) if missing else None
        if not commit or not plan.history.head:
            return {}
        old = self._plan_at(commit)
        renderer_then = self._renderer(old, patch)
        sources = {renderer_then.path_of(file): renderer.path_of(file) for file in missing}
        sources = {then: now for then, now in sources.items() if old.tree.read(then) is not None}
        moved = renames(plan.checkout.root, commit, plan.history.head, sources) if sources else {}
        # A patch that has both names was written for the trees on either side of the rename.
        known = {renderer.path_of(place.file) for place in (*manifest.edits, *manifest.facts.values())}
        return {sources[source]: target for source, target in moved.items() if target not in known}

    def _own_base(self, patch: Patch) -> str:
        """Where the patch last was, if it names no `base` or one that this repository lacks."""
        plan, base = self._plan, patch.manifest.base
        record = plan.records.get(patch.name) or plan.shelf.get(patch.name)
        is_elsewhere = not base or not plan.history.resolve(base)
        return record.head if is_elsewhere and record and record.head else base

    def _plan_at(self, name: str) -> Plan:
        if name not in self._plans:
            if (commit := self._plan.history.resolve(name)) is None:
                others = "".join(f", or the commit may be {it}'s" for it in self._plan.checkout.layout.shares)
                raise NoBase(f"its base {name[:12]} is not in this repository, which may be a shallow clone{others}")
            history = self._plan.history.up_to(commit)
            self._plans[name] = self._plan.on(history.at(commit), history)
        return self._plans[name]

    def _changes(self, old: Plan, patch: Patch, values: Values, name: str) -> FileChanges:
        below = old.with_prerequisites([patch])[:-1]
        # A prerequisite may have been refitted since. The form that it had then is among its earlier ones.
        forms = [sorted((it, *reversed(it.earlier)), key=lambda form: form.manifest.base != name) for it in below]
        misfits = []
        for depth in range(max(map(len, forms), default=1)):
            tree = self._with(old, [choices[min(depth, len(choices) - 1)] for choices in forms])
            held = old.presence(patch)
            if held and held.found and not held.damage and not held.is_from_other_templates and tree is old.tree:
                return held.found.changes
            renderer = self._renderer(old, patch)
            try:
                return file_changes(tree, renderer.apply(tree, values), renderer.paths)
            except DoesNotFit as misfit:
                misfits.append(str(misfit).splitlines()[0])
        raise NoBase(f"it does not fit {'the given' if self._given else 'its'} base either ({misfits[0]})")

    def _with(self, old: Plan, forms: list[Patch]) -> Tree:
        """The base with those of the prerequisites that it needs. A stack shares this work."""
        tree, key = old.tree, tuple[object, ...]([old])
        for form in forms:
            key = (hash(key), form)
            if key not in self._stacked:
                patch = old.catalog.named(form.name)
                result = None
                if not (old.presence(patch) or of_merged(patch, old.history)):
                    values = form.values(self._plan.values_in_use(patch, {}))
                    result = of_absent(self._renderer(old, form), tree, values).result
                self._stacked[key] = result or tree
            tree = self._stacked[key]
        return tree

    def _renderer(self, old: Plan, patch: Patch) -> Renderer:
        layout = rooted_in(old.tree, old.checkout.layout, [edit.file for edit in patch.manifest.edits])
        return replace(old.renderer(patch), layout=layout)
