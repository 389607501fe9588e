"""The sources that a ref names: a commit of a checkout, or another checkout's folder."""

from contextlib import ExitStack
from pathlib import Path

from patchforge.support.files import read_value
from patchforge.workspace import sources
from patchforge.workspace.checkouts import Checkout, find_checkout
from patchforge.workspace.git import Git, Revision
from patchforge.workspace.sources import Blob, Sources
from patchforge.workspace.trees import Folder, Tree


def head_commit(checkout: Checkout) -> str | None:
    found = Git(checkout.root).ask("rev-parse", "HEAD") if checkout.git_dir else None
    # A copy that was sent to another machine has its commit beside it.
    return (found or read_value(f"{checkout.root}.commit")).strip() or None


def committed_tree(checkout: Checkout) -> Tree | None:
    """The files of HEAD, or None without git or before the first commit."""
    git = Git(checkout.root)
    head = git.find_commit("HEAD") if checkout.git_dir else None
    return Revision(git, head) if head else None


def uncommitted_paths(checkout: Checkout) -> list[str]:
    """The tracked files whose content or mode in the work tree differs from HEAD, staged additions included."""
    if committed_tree(checkout) is None:
        return []
    # `git diff` compares contents only if it may refresh the index.
    with Git(checkout.root).on_copy_of_index() as git:
        comparing = ("--name-only", "-z", "--no-renames", "--ignore-submodules=untracked", "HEAD", "--")
        listing = git.output("-c", "diff.autoRefreshIndex=true", "diff", *comparing)
    return sorted(set(listing.split("\0")) - {""})


def other_sources(checkout: Checkout, ref: str, stack: ExitStack) -> tuple[Tree, Sources, str | None]:
    """The tree, files and commit of a commit of this checkout, or else of another checkout's folder."""
    verify = ("rev-parse", "-q", "--verify", "--end-of-options", ref)
    if not (checkout.git_dir and Git(checkout.root).ask(*verify)) and Path(ref).is_dir():
        other = find_checkout(Path(ref), [checkout.target])
        return Folder(other.root), sources.of_folder(other.root), head_commit(other)
    git = stack.enter_context(Git.of_repository(checkout.root))
    commit = git.commit(ref)
    files = {path: Blob(*entry) for path, entry in git.files(commit).items()}
    return Revision(git, commit), Sources(files, lambda path: git.content(files[path].sha)), commit


def untracked_paths(checkout: Checkout) -> list[str]:
    """Those that git does not ignore."""
    return sorted(set(Git(checkout.root).output("ls-files", "-z", "--others", "--exclude-standard").split("\0")) - {""})
