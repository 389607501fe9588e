"""The files that an edit changes: uncommitted work, a commit, or a `.patch` file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from patchforge import gitrepo
from patchforge.errors import BadInput
from patchforge.files import decode, encode
from patchforge.readers.text import naming, read_text

if TYPE_CHECKING:
    import git

_EXECUTABLE, _PLAIN_MODES = "100755", {"000000", "100644", "100755"}


@dataclass(frozen=True)
class Change:
    path: str
    before: str | None
    after: str | None
    executable: bool = False


@contextmanager
def scratch_index(repo: "git.Repo") -> Iterator[Path]:
    """HEAD in an index of our own, so that the user's is never touched. Yields a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch, repo.git.custom_environment(GIT_INDEX_FILE=f"{scratch}/index"):
        repo.git.read_tree(gitrepo.resolve(repo, "HEAD"))
        yield Path(scratch)


def tree_with_diff(repo: "git.Repo", diffs: list[bytes], what: str) -> str:
    """HEAD's tree with the first of these spellings of a diff that applies."""
    with scratch_index(repo) as scratch:
        for diff in diffs:
            (scratch / "diff").write_bytes(diff)
            status, _, error = repo.git.apply(
                "--cached",
                "--whitespace=nowarn",
                str(scratch / "diff"),
                with_exceptions=False,
                with_extended_output=True,
            )
            if status == 0:
                return str(repo.git.write_tree())
    raise BadInput(f"{what} does not apply to HEAD: {error}\nCheck out the commit that it was made on.")


def read_changes(root: Path, commit: str | None, patch_file: Path | None) -> list[Change]:
    with gitrepo.repository(root) as repo:
        old = gitrepo.resolve(repo, f"{commit}^" if commit else "HEAD")
        if commit:
            new = gitrepo.resolve(repo, commit)
        elif patch_file:
            with naming(patch_file):
                resaved = encode(read_text(patch_file))  # Without what an editor or PowerShell added.
            new = tree_with_diff(repo, [patch_file.read_bytes(), resaved], str(patch_file))
        else:
            with scratch_index(repo):
                repo.git.add("--all")
                new = repo.git.write_tree()
        listing = decode(repo.git.diff_tree("-r", "-z", "--no-renames", old, new, stdout_as_string=False)).split("\0")
        changes = []
        for description, path in zip(listing[::2], listing[1::2], strict=False):
            old_mode, new_mode, *shas, _ = description.lstrip(":").split()
            if not {old_mode, new_mode} <= _PLAIN_MODES:
                raise BadInput(f"{path} is a link or a submodule, which a patch cannot hold. Leave it out of the edit.")
            before, after = (decode(gitrepo.read_blob(repo, sha)) if sha.strip("0") else None for sha in shas)
            if "\0" in (before or "") + (after or ""):
                raise BadInput(f"{path} is binary, which a patch cannot hold. Move it away, or have git ignore it.")
            if before != after:
                changes.append(Change(path, before, after, before is None and new_mode == _EXECUTABLE))
    if not changes:
        raise BadInput("there is no change of any file's content to make a patch from. Edit the checkout first.")
    return changes
