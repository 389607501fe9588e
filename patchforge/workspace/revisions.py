"""The sources that a ref names: a commit of a checkout, or another checkout's folder."""

from contextlib import ExitStack
from pathlib import Path

from patchforge.support.errors import BadInput
from patchforge.support.files import decode, encode
from patchforge.workspace import work_tree
from patchforge.workspace.checkouts import Checkout, find_checkout
from patchforge.workspace.git import SUBMODULE_MODE, Git, Revision
from patchforge.workspace.sources import Blob, Sources, joined, of_texts
from patchforge.workspace.trees import Edited, Folder, Tree
from patchforge.workspace.work_tree import Sent


def head_commit(checkout: Checkout) -> str | None:
    if checkout.git_dir:
        return Git(checkout.root).find_commit("HEAD")
    return (Sent.beside(checkout.root) or Sent()).commit


def committed_tree(checkout: Checkout) -> Tree | None:
    """The files of HEAD, or None without git or before the first commit."""
    git = Git(checkout.root)
    head = git.find_commit("HEAD") if checkout.git_dir else None
    return Revision(git, head) if head else None


def uncommitted_paths(checkout: Checkout) -> list[str]:
    """The tracked files whose content or mode in the work tree differs from HEAD, staged additions included."""
    return _differing_from_head(Git(checkout.root)) if committed_tree(checkout) else []


def untracked_paths(checkout: Checkout) -> list[str]:
    """Those that git does not ignore."""
    return sorted(set(Git(checkout.root).output("ls-files", "-z", "--others", "--exclude-standard").split("\0")) - {""})


def other_sources(checkout: Checkout, ref: str, here: Sources, stack: ExitStack) -> tuple[Tree, Sources, str | None]:
    """The tree, files and commit of a commit of this checkout, or else of another checkout's folder.

    `here` are the work tree's sources. A commit's are what `git checkout` would make of them, without any edits.
    """
    root, verify = checkout.root, ("rev-parse", "-q", "--verify", "--end-of-options", ref)
    if ref == "HEAD" and (sent := Sent.beside(root)):
        old = work_tree.of_copy(Path(f"{root}.committed"))
        texts = {path: decode(old.read(path)) if path in old.files else None for path in sent.uncommitted}
        return Edited(Folder(root), texts), joined([here.without(sent.uncommitted), old]), sent.commit
    if not (checkout.git_dir and Git(root).ask(*verify)) and Path(ref).is_dir():
        other = find_checkout(Path(ref), [checkout.target])
        return Folder(other.root), work_tree.of_checkout(other.root, other.layout), head_commit(other)
    git = stack.enter_context(Git.of_repository(root))
    commit = git.commit(ref)
    ignored = here.without(here.files.keys() - here.ignored)
    return Revision(git, commit), joined([ignored, _of_commit(root, "", commit, here, stack)]), commit


def _of_commit(root: Path, prefix: str, commit: str, here: Sources, stack: ExitStack) -> Sources:
    """`prefix` leads from the root to the submodule that has the commit."""
    git = stack.enter_context(Git(root / prefix))
    if not git.find_commit(commit):
        raise BadInput(f"the submodule {prefix} lacks the commit {commit[:9]}. Run `git -C {root / prefix} fetch`.")
    entries, head, edited = git.files(commit), git.files("HEAD"), set(_differing_from_head(git))
    # These are taken as git checked them out, with their line ends, their filters and a sparse checkout's gaps.
    same = {path for path, it in entries.items() if it == head.get(path) and it.mode != SUBMODULE_MODE} - edited
    blobs = {path: Blob(*entry) for path, entry in entries.items() if path not in same}
    parts = [here.within({prefix + path for path in same})]
    for path in _filtered(git, list(blobs)):
        text = git.output("cat-file", "--filters", f"{commit}:{path}")
        parts.append(of_texts({prefix + path: text}, {prefix + path: blobs.pop(path).mode}))
    for path, blob in list(blobs.items()):
        if blob.is_link:
            parts.append(work_tree.of_link(root, prefix + path, decode(git.content(blobs.pop(path).sha))))
        # One that is not checked out would not be after `git checkout` either.
        elif blob.mode == SUBMODULE_MODE and (root / prefix / path / ".git").exists():
            parts.append(_of_commit(root, f"{prefix}{path}/", blob.sha, here, stack))
    files = {prefix + path: blob for path, blob in blobs.items() if blob.mode != SUBMODULE_MODE}
    return joined([Sources(files, lambda path: git.content(files[path].sha)), *parts])


def _filtered(git: Git, paths: list[str]) -> list[str]:
    """Those of which a commit holds only a stand-in, as with Git LFS."""
    asked = encode("".join(f"{path}\0" for path in paths))
    fields = git.output("check-attr", "-z", "--stdin", "filter", given=asked).split("\0") if paths else []
    return [
        path for path, value in zip(fields[::3], fields[2::3], strict=False) if value not in ("unspecified", "unset")
    ]


def _differing_from_head(repository: Git) -> list[str]:
    # `git diff` compares contents only if it may refresh the index.
    with repository.on_copy_of_index() as git:
        comparing = ("--name-only", "-z", "--no-renames", "--ignore-submodules=untracked", "HEAD", "--")
        listing = git.output("-c", "diff.autoRefreshIndex=true", "diff", *comparing)
    return sorted(set(listing.split("\0")) - {""})
