"""A local branch that holds the diff, made without touching the user's branch, index or files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from patchforge.authoring.changes import scratch_index
from patchforge.support.errors import BadInput, listed
from patchforge.support.files import encode
from patchforge.workspace import gitrepo

if TYPE_CHECKING:
    import git


def make_branch(root: Path, name: str, diff: str, message: str, prerequisites: Sequence[str] = ()) -> str:
    with gitrepo.repository(root) as repo:
        if name.startswith("-") or repo.git.check_ref_format("--branch", name, with_exceptions=False) != name:
            raise BadInput(f"'{name}' is not a valid branch name. Choose another.")
        if name in repo.heads:
            raise BadInput(f"the branch {name} exists, and is left as it is. Choose another name.")
        commit = str(repo.git.commit_tree(_head_with(repo, diff, prerequisites), "-p", "HEAD", "-m", message))
        repo.git.update_ref(f"refs/heads/{name}", commit, "")
    return commit


def _head_with(repo: "git.Repo", diff: str, prerequisites: Sequence[str]) -> str:
    with scratch_index(repo) as scratch:
        repo.git.read_tree(gitrepo.resolve(repo, "HEAD"))
        # In a CRLF checkout the diff has line ends that the repository does not.
        for spelling in (diff, diff.replace("\r\n", "\n")):
            (scratch / "diff").write_bytes(encode(spelling))
            arguments = ("--cached", "--whitespace=nowarn", str(scratch / "diff"))
            status, _, error = repo.git.apply(*arguments, with_exceptions=False, with_extended_output=True)
            if status == 0:
                return str(repo.git.write_tree())
    advice = "Is it committed already? Check out the commit below."
    if prerequisites:
        advice = f"It builds on {listed(prerequisites)}. Commit that first, or leave out --branch."
    raise BadInput(f"the diff does not apply to HEAD: {error}\n{advice}")
