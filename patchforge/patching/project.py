"""Everything that a command knows before it starts: configuration, targets, patches and the checkout."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from patchforge.patching import sent_findings, transaction
from patchforge.patching.catalog import Catalog
from patchforge.patching.history import History
from patchforge.patching.plan import Plan
from patchforge.patching.records import SHELF_FILE_NAME, load_records
from patchforge.patching.render import Renderer
from patchforge.support import cache
from patchforge.support.errors import BadInput, suggest
from patchforge.workspace import work_tree
from patchforge.workspace.checkouts import Checkout, find_checkout
from patchforge.workspace.config import load_config
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import Target, load_targets
from patchforge.workspace.trees import Folder
from patchforge.workspace.work_tree import Sent


class Project:
    """The user's configuration, targets and patches, and the checkout that a command works on."""

    def __init__(self, directory: Path | None = None, patch_folders: Sequence[Path] = ()) -> None:
        self.directory = directory or Path.cwd()
        self.is_named = directory is not None
        self.config = load_config(Path.cwd(), self.directory)
        self.folders = (*map(Path, self.config.patches), *patch_folders)
        self._named_folders = tuple(patch_folders)

    def at(self, directory: Path) -> "Project":
        """The same configuration and patches, on another checkout."""
        other = copy.copy(self)
        other.directory, other.is_named = directory, True
        vars(other).pop("checkout", None)
        return other

    def with_patches(self, folder: Path) -> "Project":
        """The same, with one more folder of patches."""
        other = copy.copy(self)
        if folder.resolve() not in map(Path.resolve, self.folders):
            other.folders, other._named_folders = (*self.folders, folder), (*self._named_folders, folder)
            vars(other).pop("catalog", None)
        return other

    @property
    def flags(self) -> tuple[str, ...]:
        """Those that lead another command to the same checkout and patches."""
        folders = (word for folder in self._named_folders for word in ("--patches", str(folder.resolve())))
        return ("-C", str(self.checkout.root), *folders)

    @cached_property
    def targets(self) -> dict[str, Target]:
        return load_targets(folder / "targets" for folder in self.folders)

    @cached_property
    def catalog(self) -> Catalog:
        catalog = Catalog(self.folders, self.targets.values())
        for name in self.config.parameters:
            catalog.named(name)
        for patch in catalog.patches.values():
            if patch.manifest.target not in self.targets:
                hint = suggest(patch.manifest.target, self.targets)
                raise BadInput(f"{patch.folder / 'patch.toml'}: `target` names no known target. {hint}")
        return catalog

    @cached_property
    def checkout(self) -> Checkout:
        checkout = find_checkout(self.directory, self.targets.values(), named=self.is_named)
        if checkout.root.parent == cache.SNAPSHOTS.path.resolve():
            cache.SNAPSHOTS.entry(checkout.root.name)
        return checkout

    def target(self, name: str) -> Target:
        if name not in self.targets:
            raise BadInput(f"there is no target '{name}'. {suggest(name, self.targets)}")
        return self.targets[name]

    @contextmanager
    def planning(self) -> Iterator[Plan]:
        checkout = self.checkout
        with transaction.holding(checkout) as was_interrupted:
            if was_interrupted:  # Settling that may have changed patch folders.
                self.__dict__.pop("catalog", None)
            records, history = load_records(checkout.state_dir), History(checkout.git_dir and checkout.root)
            plan = Plan(checkout, self.catalog, Folder(checkout.root), records, self.config.parameters, history)
            plan.shelf = load_records(checkout.state_dir, SHELF_FILE_NAME)
            if not checkout.git_dir and Sent.beside(checkout.root):
                sent_findings.adopt_findings(plan, checkout.root.with_name(sent_findings.FILE_NAME))
            yield plan

    def sources(self) -> Sources:
        """The work tree's. A file that a patch names is among them, whatever git says of it."""
        checkout, catalog = self.checkout, self.catalog
        patches = (patch for patch in catalog.patches.values() if catalog.suits(patch, checkout.target.name))
        named = {path for patch in patches for path in Renderer(patch, checkout.layout).paths}
        return work_tree.of_checkout(checkout.root, checkout.layout, named)
