"""Where rewritten patches go, and the files that a command will write there."""

from collections.abc import Sequence
from pathlib import Path

from patchforge.authoring.drafts import Draft
from patchforge.authoring.refit import Refit, reproduces
from patchforge.authoring.renaming import Renames, renamed, renamed_draft
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.plan import Plan
from patchforge.patching.state import of_merged
from patchforge.support.errors import BadInput
from patchforge.support.files import bundled
from patchforge.workspace.trees import FileChanges, Tree


def is_shipped(patch: Patch) -> bool:
    return patch.folder.is_relative_to(bundled("templates").resolve())


def home_of_patches(folders: Sequence[Path], root: Path) -> Path:
    """The first folder of the user's patches, or else ./patches."""
    home = next(iter(folders), Path("patches")).resolve()
    if not folders and home.is_relative_to(root):
        raise BadInput("./patches would lie inside the checkout. Name a folder outside it with --patches.")
    return home.parent if (home / "patch.toml").exists() else home


def carried(plan: Plan, names: Sequence[str]) -> list[Patch]:
    """The named patches, or else the user's own and the shipped ones in use, with all that they require."""
    patches = plan.select(names)
    if not names:
        in_use = [patch for patch in patches if not is_shipped(patch) or plan.is_in_use(patch)]
        if patches and not in_use:
            plan.notices.append("you have no patch of your own and none in use, so this takes the shipped ones")
        patches = in_use or plan.wanted(names)
    return plan.in_order(patches)


class Rewrites:
    """The changes to patch folders that one command makes. `files` goes to `Plan.write`."""

    def __init__(self, plan: Plan, folders: Sequence[Path]) -> None:
        self.files: dict[Path, str | None] = {}
        self.keeps_bases = False
        self._plan, self._folders = plan, folders

    def folder_of(self, patch: Patch) -> Path:
        return (
            home_of_patches(self._folders, self._plan.checkout.root) / patch.name if is_shipped(patch) else patch.folder
        )

    def fit(
        self,
        patch: Patch,
        values: Values,
        tree: Tree,
        changes: FileChanges,
        *,
        renames: Renames | None = None,
        folds: bool = False,
        keeps_old_form: bool = False,
    ) -> bool:
        """Make the patch give these changes, based on the commit checked out. Returns whether its edits changed."""
        as_written = self._plan.renderer(patch)
        renderer = renamed(as_written, renames or {})
        if renderer is as_written and reproduces(renderer, values, tree, changes):
            self.move_base(patch)
            return False
        refit = Refit(renderer, values, tree, changes, renamed_draft(as_written, renames or {}))
        refit.run(folds=folds)
        if keeps_old_form:
            refit.draft.keep_as_earlier(patch)
        self.put(patch, self._based(patch, refit.draft), refit.dropped_templates)
        self._plan.overwritten_folders.append(patch.folder)
        self._plan.notices += [f"{patch.name}: {note}" for note in refit.notes]
        return True

    def move_base(self, patch: Patch) -> None:
        """A shipped patch is not copied for this alone."""
        if is_shipped(patch):
            return
        draft = Draft.of(patch)
        as_it_was = dict(draft.files)
        if self._based(patch, draft).files != as_it_was:
            self.put(patch, draft)

    def mark_merged(self, patch: Patch, commit: str | None) -> None:
        if commit and not is_shipped(patch):
            draft = Draft.of(patch)
            draft.set("merged", commit)
            self.put(patch, draft)

    def _based(self, patch: Patch, draft: Draft) -> Draft:
        """On the commit that is checked out, where the patch has proved to be needed."""
        if (head := self._plan.history.head) and not self.keeps_bases:
            draft.set("base", head)
        if of_merged(patch, self._plan.history):
            draft.set("merged", "")
        return draft

    def put(self, patch: Patch, draft: Draft, dropping: Sequence[str] = ()) -> None:
        folder = self.folder_of(patch)
        if is_shipped(patch):
            if folder.exists():
                raise BadInput(f"{folder} exists, and {patch.name} must be copied there. Name it with --patches.")
            hint = (
                ""
                if folder.parent in map(Path.resolve, self._folders)
                else f". Use --patches {folder.parent} from now on"
            )
            self._plan.notices.append(f"{patch.name} is copied to {folder}, and that copy is the one to change{hint}")
        self.files |= draft.writes(folder, dropping=dropping)
