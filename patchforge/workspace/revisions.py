"""The sources that a ref names: a commit of a checkout, or another checkout's folder."""

import shutil
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from patchforge.support.files import read_value
from patchforge.workspace import gitrepo, sources
from patchforge.workspace.checkouts import Checkout, find_checkout
from patchforge.workspace.sources import Sources
from patchforge.workspace.trees import Folder, Tree


def head_commit(checkout: Checkout) -> str | None:
    found = gitrepo.query(checkout.root, "rev-parse", "HEAD") if checkout.git_dir else None
    # A copy that was sent to another machine has its commit beside it.
    return (found or read_value(f"{checkout.root}.commit")).strip() or None


def committed_tree(checkout: Checkout) -> Tree | None:
    """The files of HEAD, or None without git or before the first commit."""
    found = checkout.git_dir and gitrepo.query(checkout.root, "rev-parse", "--verify", "--quiet", "HEAD^{commit}")
    return gitrepo.Revision(checkout.root, found.strip()) if found else None


def uncommitted_paths(checkout: Checkout) -> list[str]:
    """The tracked files whose content or mode in the work tree differs from HEAD, staged additions included."""
    if not checkout.git_dir or committed_tree(checkout) is None:
        return []
    # `git diff` rewrites the index that it is given, so it gets a copy.
    with gitrepo.repository(checkout.root) as repo, tempfile.TemporaryDirectory() as scratch:
        with suppress(FileNotFoundError):
            shutil.copy2(checkout.git_dir / "index", scratch)
        comparing = ("--name-only", "-z", "--no-renames", "--ignore-submodules=untracked", "HEAD", "--")
        listing = repo.git(c="diff.autoRefreshIndex=true").diff(*comparing, env={"GIT_INDEX_FILE": f"{scratch}/index"})
    return sorted(set(listing.split("\0")) - {""})


def other_sources(checkout: Checkout, ref: str, stack: ExitStack) -> tuple[Tree, Sources, str | None]:
    """The tree, files and commit of a commit of this checkout, or else of another checkout's folder."""
    verify = ("rev-parse", "-q", "--verify", "--end-of-options", ref)
    if not (checkout.git_dir and gitrepo.query(checkout.root, *verify)) and Path(ref).is_dir():
        other = find_checkout(Path(ref), [checkout.target])
        return Folder(other.root), sources.of_folder(other.root), head_commit(other)
    repo = stack.enter_context(gitrepo.repository(checkout.root))
    commit = gitrepo.resolve(repo, ref)
    listed, one_pipe = gitrepo.list_files(repo, commit), threading.Lock()

    def read(path: str) -> bytes:
        with one_pipe:
            return gitrepo.read_blob(repo, listed[path].sha)

    return gitrepo.Commit(repo, commit), Sources(listed, read), commit
