"""A local branch that holds the diff, made without touching the user's branch, index or files."""

from collections.abc import Sequence
from pathlib import Path

from patchforge.support.errors import BadInput, listed
from patchforge.support.files import encode
from patchforge.workspace.git import Git


def make_branch(root: Path, name: str, diff: str, message: str, prerequisites: Sequence[str] = ()) -> str:
    git = Git.of_repository(root)
    if name.startswith("-") or git.ask("check-ref-format", "--branch", name) != f"{name}\n":
        raise BadInput(f"'{name}' is not a valid branch name. Choose another.")
    if git.run("show-ref", "--verify", "--quiet", f"refs/heads/{name}").ok:
        raise BadInput(f"the branch {name} exists, and is left as it is. Choose another name.")
    commit = git.line("commit-tree", _head_with(git, diff, prerequisites), "-p", "HEAD", "-m", message)
    git.output("update-ref", f"refs/heads/{name}", commit, "")
    return commit


def _head_with(repository: Git, diff: str, prerequisites: Sequence[str]) -> str:
    with repository.on_copy_of_index() as git:
        git.output("read-tree", git.commit("HEAD"))
        # In a CRLF checkout the diff has line ends that the repository does not.
        for spelling in (diff, diff.replace("\r\n", "\n")):
            applied = git.run("apply", "--cached", "--whitespace=nowarn", given=encode(spelling))
            if applied.ok:
                return git.line("write-tree")
    advice = "Is it committed already? Check out the commit below."
    if prerequisites:
        advice = f"It builds on {listed(prerequisites)}. Commit that first, or leave out --branch."
    raise BadInput(f"the diff does not apply to HEAD: {applied.tail()}\n{advice}")
