"""Make patch folders from changes, and keep each only if it reproduces its change byte for byte."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patchforge.authoring.belonging import Wishes, notices_of
from patchforge.authoring.changes import read_commits
from patchforge.authoring.changeset import Changeset, Description
from patchforge.authoring.derive import derive
from patchforge.authoring.drafts import Draft
from patchforge.authoring.isolating import WorkTree
from patchforge.authoring.patch_files import read_patches
from patchforge.authoring.refit import reproduces
from patchforge.patching.manifest import FORMAT
from patchforge.patching.plan import Plan
from patchforge.patching.records import Record
from patchforge.patching.render import Renderer
from patchforge.support.errors import BadInput, DoesNotFit, Failed
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import Folder, Tree


@dataclass(frozen=True)
class ChangeSource:
    """Where the changes come from: a commit or range, a file or folder of patches, or else the work tree."""

    commits: str | None = None
    patch_files: Path | None = None
    strip: int | None = None
    fuzz: bool = False


@dataclass(frozen=True)
class Made:
    name: str
    folder: Path
    requires: Sequence[str]
    edits: int
    files: Sequence[str]


def make_patches(
    plan: Plan, name: str, origin: ChangeSource, wishes: Wishes, summary: str | None, requires: Sequence[str]
) -> list[Made]:
    """Writes them into the first of the user's folders. In a stack each requires the last, and the top is `name`."""
    folders = wishes.folders
    _require_free(plan, name, folders[0])
    base = plan.history.head
    if origin.commits:
        base, changesets = read_commits(plan.checkout.root, origin.commits)
        plan.notices += [
            f"'{it.description.summary}' changes nothing, and was left out" for it in changesets if not it.files
        ]
        changesets = [changeset for changeset in changesets if changeset.files]
    elif origin.patch_files:
        changesets = _from_files(plan, origin.patch_files, origin, requires)
    else:
        requires, changesets = _from_work_tree(plan, name, wishes, requires)
    if not changesets:
        cause = "there is no change to make a patch from, beside the applied patches. Edit the checkout first."
        raise BadInput("\n".join([cause, *plan.notices]))
    made, files = [], dict[Path, str | None]()
    for number, changeset in enumerate(changesets, 1):
        is_top = number == len(changesets)
        own_name = name if is_top else f"{name}-{number}"
        _require_free(plan, own_name, folders[0])
        if summary and is_top:
            changeset = replace(changeset, description=replace(changeset.description, summary=summary))
        draft, edits = drafted(own_name, plan.checkout, changeset, requires, base)
        files |= draft.writes(folders[0] / own_name)
        made.append(Made(own_name, folders[0] / own_name, requires, edits, list(changeset.files)))
        requires = [own_name]
    plan.write(outside=files)
    return made


def drafted(
    name: str, checkout: Checkout, changeset: Changeset, requires: Sequence[str] = (), base: str | None = None
) -> tuple[Draft, int]:
    """The folder's files, and the number of edits in it."""
    about, paths = changeset.description, list(changeset.files)
    keys: dict[str, object] = {"format": FORMAT, "target": checkout.target.name}
    keys["summary"] = about.summary or f"Changes {', '.join(paths[:3])}."
    known = {"requires": list(requires), "base": base, "author": about.author, "date": about.date}
    keys |= {key: value for key, value in (known | {"message": about.message}).items() if value}
    edits = [edit for path, change in changeset.files.items() for edit in derive(path, change)]
    draft = Draft.new(name, keys, edits)
    with draft.loaded() as patch:
        if not reproduces(Renderer(patch, checkout.layout), {}, Folder(checkout.root), changeset.files):
            raise Failed(f"{name} would not reproduce its change, so nothing was written. Please report this edit.")
    return draft, len(edits)


def _require_free(plan: Plan, name: str, home: Path) -> None:
    if name == "targets":
        raise BadInput("`targets` is the folder for your own targets. Choose another name.")
    if name in plan.catalog.patches:
        raise BadInput(f"there is a patch {name} already, in {plan.catalog.patches[name].folder}. Choose another name.")
    if (home / name).exists():
        raise BadInput(f"{home / name} exists. Choose another name, or remove that folder.")


def _from_files(plan: Plan, source: Path, origin: ChangeSource, requires: Sequence[str]) -> list[Changeset]:
    tree: Tree = plan.history.committed or plan.tree
    if requires:
        beneath = plan.on(tree, plan.history)
        try:
            beneath.apply(requires, {}, keep_present=True)
            tree = beneath.tree
        except DoesNotFit as misfit:
            plan.notices.append(f"{source} is read without its prerequisites, since {str(misfit).splitlines()[0]}")
    imported = read_patches(source, tree, strip=origin.strip, fuzz=origin.fuzz)
    plan.notices += imported.notices
    return imported.changesets


def _from_work_tree(
    plan: Plan, name: str, wishes: Wishes, requires: Sequence[str]
) -> tuple[list[str], list[Changeset]]:
    work = WorkTree(plan, wishes)
    named = [plan.catalog.named(required) for required in requires]
    implied = [patch for patch in work.edited_patches if patch not in plan.with_prerequisites(named)]
    isolated = work.isolate([*named, *implied])
    for patch in implied:
        plan.notices.append(
            f"the edits change lines of {patch.name}, so {name} requires it. "
            f"To put them into {patch.name} itself, remove {name} and use `patchforge refresh {patch.name}`"
        )
    while competitors := isolated.competitors(plan):
        plan.notices += [f"{name} requires {patch.name}, since both add lines at one place" for patch in competitors]
        implied += competitors
        isolated = work.isolate([*named, *implied])
    plan.notices += notices_of(isolated.left_out)
    if isolated.changes:
        for patch in implied:
            plan.keep_record(patch)
        plan.records[name] = Record({}, isolated.changes, head=plan.history.head)
    return [*requires, *(patch.name for patch in implied)], [Changeset(isolated.changes, Description())] * bool(
        isolated.changes
    )
