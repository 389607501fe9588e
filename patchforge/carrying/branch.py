"""A local branch that holds the diff, made without touching the user's branch, index or files."""

from pathlib import Path

from patchforge import gitrepo
from patchforge.carrying.changes import tree_with_diff
from patchforge.errors import BadInput
from patchforge.files import encode


def make_branch(root: Path, name: str, diff: str, message: str) -> str:
    with gitrepo.repository(root) as repo:
        if name.startswith("-") or repo.git.check_ref_format("--branch", name, with_exceptions=False) != name:
            raise BadInput(f"'{name}' is not a valid branch name. Choose another.")
        if name in repo.heads:
            raise BadInput(f"the branch {name} exists, and is left as it is. Choose another name.")
        # In a CRLF checkout the diff has line ends that the repository does not.
        spellings = [encode(diff), encode(diff.replace("\r\n", "\n"))]
        tree = tree_with_diff(repo, spellings, "the diff (is it committed already?)")
        commit = str(repo.git.commit_tree(tree, "-p", "HEAD", "-m", message))
        repo.git.update_ref(f"refs/heads/{name}", commit, "")
    return commit
