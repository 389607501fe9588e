"""Git, through GitPython: commits and their files. Nothing here touches a work tree or an index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from patchforge.support import process
from patchforge.support.errors import BadInput
from patchforge.support.files import decode, encode
from patchforge.workspace.trees import Mode

if TYPE_CHECKING:
    import git

SUBMODULE_MODE = 0o160000


class Blob(NamedTuple):
    sha: str
    mode: int


def query(root: Path, *arguments: str) -> str | None:
    """One quick read-only command, for paths where importing GitPython would be felt."""
    finished = process.run(["git", "--no-optional-locks", "-C", root, *arguments])
    return decode(finished.stdout_bytes) if finished.ok else None


@contextmanager
def repository(root: Path) -> Iterator["git.Repo"]:
    try:
        import git
    except ImportError as error:
        raise BadInput("git is not installed. Install it, and run the command again.") from error
    for name in os.environ.keys() - process.environment().keys():
        del os.environ[name]
    try:
        with git.Repo(root, expand_vars=False) as repo:
            yield repo
    except (git.InvalidGitRepositoryError, git.NoSuchPathError) as error:
        raise BadInput(f"{root} is not a git repository, and this needs its history. Use a clone.") from error
    except git.GitCommandError as error:
        raise BadInput(f"git failed in {root}: {str(error.stderr).strip()}") from error


def resolve(repo: "git.Repo", ref: str) -> str:
    sha = repo.git.rev_parse("--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}", with_exceptions=False)
    if not sha:
        raise BadInput(
            f"{repo.working_dir} has no commit '{ref}'. Check the name, or fetch it first "
            "(a shallow clone needs `git fetch --unshallow`)."
        )
    return str(sha)


def list_files(repo: "git.Repo", commit: str) -> dict[str, Blob]:
    listing = decode(repo.git.ls_tree("-r", "-z", commit, stdout_as_string=False))
    files = {}
    for entry in filter(None, listing.split("\0")):
        description, path = entry.split("\t", 1)
        mode, _, sha = description.split()
        if int(mode, 8) != SUBMODULE_MODE:
            files[path] = Blob(sha, int(mode, 8))
    return files


def read_blob(repo: "git.Repo", sha: str) -> bytes:
    return bytes(repo.git.get_object_data(sha)[3])


class Commit:
    """A commit's files, as a tree."""

    def __init__(self, repo: "git.Repo", sha: str) -> None:
        self._repo = repo
        self.sha = sha
        self._texts: dict[str, str | None] = {}

    @property
    def paths_read(self) -> set[str]:
        """Also those that were asked for and do not exist."""
        return set(self._texts)

    def read(self, path: str) -> str | None:
        if path not in self._texts:
            try:
                _, kind, _, data = self._repo.git.get_object_data(f"{self.sha}:{path}")
                self._texts[path] = decode(data) if kind in ("blob", b"blob") else None
            except ValueError:
                self._texts[path] = None
        return self._texts[path]

    def mode(self, path: str) -> Mode:
        folder, _, name = path.rpartition("/")
        if self.read(path) is None:
            return Mode.PLAIN
        listing = self._repo.git.get_object_data(f"{self.sha}:{folder}")[3]
        return next((mode for mode in Mode if encode(f"{mode} {name}\0") in listing), Mode.PLAIN)


class Revision:
    """A commit's files, as a tree that keeps no process open. A commit that is not at hand has none."""

    def __init__(self, root: Path, name: str) -> None:
        self._root, self._name = root, name
        self._texts: dict[str, str | None] = {}
        self._modes: dict[str, Mode] = {}

    def read(self, path: str) -> str | None:
        if path not in self._texts:
            self._texts[path] = query(self._root, "cat-file", "blob", f"{self._name}:{path}")
        return self._texts[path]

    def mode(self, path: str) -> Mode:
        if path not in self._modes:
            listing = query(self._root, "--literal-pathspecs", "ls-tree", self._name, "--", path) or ""
            self._modes[path] = next((mode for mode in Mode if listing.startswith(mode)), Mode.PLAIN)
        return self._modes[path]
