"""One change with its author and message, on its way into or out of a patch folder."""

from dataclasses import dataclass

from patchforge.support.errors import BadInput
from patchforge.workspace.trees import FileChanges, Mode


@dataclass(frozen=True)
class Description:
    """What a commit or a mail says about a change. Whatever it does not say is empty."""

    summary: str = ""
    message: str = ""  # The text below the summary.
    author: str = ""  # Name <address>
    date: str = ""  # ISO 8601, with the author's offset.


@dataclass(frozen=True)
class Changeset:
    files: FileChanges
    description: Description = Description()


def require_text(files: FileChanges) -> None:
    for path, change in files.items():
        if Mode.LINK in (change.mode_before, change.mode_after):
            raise BadInput(f"{path} is a link, which a patch cannot hold. Leave it out of the edit.")
        if "\0" in (change.before or "") + (change.after or ""):
            raise BadInput(f"{path} is binary, which a patch cannot hold. Move it away, or have git ignore it.")
