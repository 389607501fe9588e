import os
import shutil

import pytest

from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.revisions import committed_tree, uncommitted_paths
from patchforge.workspace.trees import Mode
from tests.helpers import git

NAMES = ("edited", "deleted", "runs", "touched", "binary", "staged and undone", "tab\tand é")


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "repository"
    root.mkdir()
    for name in NAMES:
        (root / name).write_text("\0" if name == "binary" else "old\n")
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "commit", "-qm", "first")
    return Checkout(root, None, None)


def test_uncommitted_paths_go_by_content_and_leave_the_index_alone(checkout):
    root = checkout.root
    assert uncommitted_paths(checkout) == []
    for name in ("edited", "tab\tand é", "staged and undone", "added", "untracked"):
        (root / name).write_text("new\n")
    git(root, "add", "added", "staged and undone")
    (root / "staged and undone").write_text("old\n")
    (root / "deleted").unlink()
    (root / "runs").chmod(0o755)
    for name in ("touched", "binary"):
        os.utime(root / name, (1, 1))
    index = (root / ".git/index").read_bytes()
    assert uncommitted_paths(checkout) == ["added", "deleted", "edited", "runs", "tab\tand é"]
    assert (root / ".git/index").read_bytes() == index


def test_the_committed_tree_ignores_the_work_tree(checkout):
    (checkout.root / "edited").write_text("new\n")
    (checkout.root / "edited").chmod(0o755)
    tree = committed_tree(checkout)
    assert (tree.read("edited"), tree.mode("edited"), tree.read("absent")) == ("old\n", Mode.PLAIN, None)


def test_without_a_commit_nothing_is_committed_or_uncommitted(checkout):
    shutil.rmtree(checkout.root / ".git")
    assert (committed_tree(checkout), uncommitted_paths(checkout)) == (None, [])
    git(checkout.root, "init", "-q")
    assert (committed_tree(checkout), uncommitted_paths(checkout)) == (None, [])
