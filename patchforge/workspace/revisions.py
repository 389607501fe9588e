"""The sources that a ref names: a commit of a checkout, or another checkout's folder."""

import threading
from contextlib import ExitStack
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
