"""Tell which changes of sources a build tool would miss, as it knows only the times of the files that it read."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from patchforge.backends.inputs import HEADER
from patchforge.cxx.source import CODE_ENDINGS
from patchforge.support.files import decode
from patchforge.workspace import sources
from patchforge.workspace.needed import Candidates
from patchforge.workspace.sources import Blob, Sources

_COMPILED = (*CODE_ENDINGS, ".rs")


class SourceChanges:
    """From the sources that a folder holds to those that are wanted there."""

    def __init__(self, folder: Path, wanted: Mapping[str, Blob]) -> None:
        present = sources.mirrored(folder)
        self._folder = folder
        self.is_first_copy = not present
        self._added_or_removed = {
            path for path in present.keys() | wanted.keys() if not present.get(path) or path not in wanted
        }
        self._changed = self._added_or_removed | {path for path in wanted if present.get(path) != wanted[path]}
        # What a link leads to may be older than the objects.
        self.include_a_link = any(
            blob and blob.is_link for path in self._changed for blob in (present.get(path), wanted.get(path))
        )

    def include(self, endings: tuple[str, ...]) -> bool:
        return any(path.endswith(endings) for path in self._changed)

    def include_one_of(self, paths: Collection[str]) -> bool:
        return not self._changed.isdisjoint(paths)

    def include_undeclared_data(self, files: Sources, declared: Collection[str]) -> bool:
        """A file that a script of the build names, and that the build tool does not know as an input."""
        data = [it for it in self._changed if not it.endswith(_COMPILED) and f"{self._folder}/{it}" not in declared]
        return bool(Candidates(data, files.files).named_by(files.files, lambda path: decode(files.read(path))))

    def may_shadow(self, searched_for: Iterable[str]) -> bool:
        """By name alone, since `#include "name"` looks beside whichever file it stands in."""
        paths = {f"{self._folder}/{path}" for path in self._added_or_removed}
        names = set(map(os.path.basename, paths))
        namesakes = [file for file in searched_for if os.path.basename(file) in names]
        return any(
            file != path and os.path.basename(file) == os.path.basename(path) for file in namesakes for path in paths
        )

    @property
    def add_or_remove_a_header(self) -> bool:
        return any(HEADER.fullmatch(os.path.basename(path)) for path in self._added_or_removed)
