"""A throwaway repository, in which git works on a few files without the user's objects, hooks or settings."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from patchforge import process
from patchforge.carrying.changeset import Description
from patchforge.files import encode
from patchforge.trees import Tree

_ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_ATTR_NOSYSTEM": "1",
    "LC_ALL": "C",
}


class Scratch:
    """`folder` is its work tree, which starts empty."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "work"
        self._input = home / "input"
        self._environment = {**_ISOLATED, "XDG_CONFIG_HOME": str(home)}
        self.folder.mkdir()
        self.git("init", "--quiet", "--template=").require()

    def git(self, *arguments: str | Path, given: bytes = b"") -> process.Finished:
        self._input.write_bytes(given)
        return process.run(["git", *arguments], cwd=self.folder, env=self._environment, stdin=self._input)

    def add_commits(self, commands: Iterable[bytes]) -> None:
        self.git("fast-import", "--quiet", "--force", given=b"".join(commands)).require()


def commit_command(
    branch: str, tree: Tree, paths: Iterable[str], *, parent: str | None = None, description: Description | None = None
) -> bytes:
    """For `add_commits`: a commit that takes these paths from the tree, on `parent` or else on the branch's tip."""
    about = description or Description()
    when = datetime.fromisoformat(about.date or "2000-01-01T00:00:00+00:00")
    signature = f"{about.author or 'unknown <unknown@localhost>'} {int(when.timestamp())} {when:%z}"
    parts = [encode(f"commit refs/heads/{branch}\ncommitter {signature}\n")]
    parts.append(_data(f"{about.summary}\n\n{about.message}".strip() + "\n"))
    if parent:
        parts.append(encode(f"from refs/heads/{parent}\n"))
    for path in sorted(paths, key=lambda path: tree.read(path) is not None):  # A file may give way to a folder.
        quoted = '"' + "".join(f"\\{byte:03o}" for byte in encode(path)) + '"'
        text = tree.read(path)
        parts.append(encode(f"D {quoted}\n") if text is None else encode(f"M {tree.mode(path)} inline {quoted}\n"))
        parts.append(b"" if text is None else _data(text))
    return b"".join(parts)


def _data(text: str) -> bytes:
    data = encode(text)
    return b"data %d\n%s\n" % (len(data), data)


@contextmanager
def scratch_repository() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory() as home:
        yield Scratch(Path(home))
