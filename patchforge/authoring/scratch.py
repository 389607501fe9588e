"""A throwaway repository, in which git works on a few files without the user's objects, hooks or settings."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from patchforge.authoring.changeset import Description
from patchforge.support.errors import BadInput
from patchforge.support.files import encode
from patchforge.workspace.git import Git
from patchforge.workspace.trees import Tree

_ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_DIFF_OPTS": "",
}


class Scratch:
    """A repository of our own. `folder` is its work tree, which starts empty."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "work"
        self.folder.mkdir()
        self.git = Git(self.folder, {**_ISOLATED, "XDG_CONFIG_HOME": str(home)})
        self.git.output("init", "--quiet", "--template=")
        # This outranks any .gitattributes among the files, which would have git convert them.
        (self.folder / ".git/info").mkdir()
        (self.folder / ".git/info/attributes").write_text("* -text -ident -filter -working-tree-encoding\n")

    def add_commits(self, commands: Iterable[bytes]) -> None:
        self.git.output("fast-import", "--quiet", "--force", given=b"".join(commands))


def commit_command(
    branch: str, tree: Tree, paths: Iterable[str], *, parent: str | None = None, description: Description | None = None
) -> bytes:
    """For `add_commits`: a commit that takes these paths from the tree, on `parent` or else on the branch's tip."""
    about = description or Description()
    parts = [encode(f"commit refs/heads/{branch}\ncommitter {_signature(about)}\n")]
    parts.append(_data(f"{about.summary}\n\n{about.message}".strip() + "\n"))
    if parent:
        parts.append(encode(f"from refs/heads/{parent}\n"))
    for path in sorted(paths, key=lambda path: tree.read(path) is not None):  # A file may give way to a folder.
        quoted = '"' + "".join(f"\\{byte:03o}" for byte in encode(path)) + '"'
        text = tree.read(path)
        parts.append(encode(f"D {quoted}\n") if text is None else encode(f"M {tree.mode(path)} inline {quoted}\n"))
        parts.append(b"" if text is None else _data(text))
    return b"".join(parts)


def _signature(about: Description) -> str:
    author = re.fullmatch(r"([^<>\n]*?) *<([^<>\n]*)>", about.author.strip() or "unknown <unknown@localhost>")
    if not author:
        raise BadInput(f"git cannot take '{about.author}' as an author. Write it as: Name <address>")
    try:
        when = datetime.fromisoformat(about.date or "2000-01-01")
    except ValueError as error:
        raise BadInput(f"'{about.date}' is not a date. Write it as: 2026-01-31T12:00:00+01:00") from error
    when = when if when.tzinfo else when.replace(tzinfo=UTC)
    return f"{author[1] or author[2]} <{author[2]}> {max(int(when.timestamp()), 0)} {when:%z}"


def _data(text: str) -> bytes:
    data = encode(text)
    return b"data %d\n%s\n" % (len(data), data)


@contextmanager
def scratch_repository() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory() as home:
        yield Scratch(Path(home).resolve())
