"""The folder in which arms take turns, so that each compiles only what differs from the one before.

Build tools go by times, and miss most changes outside the sources. So all that the folder's objects were made from is
recorded, and any change to that empties the folder.
"""

import os
import re
import shutil
import time
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from patchforge.build import drivers, inputs
from patchforge.build.cmake import Configured
from patchforge.build.drivers import Driver
from patchforge.build.inputs import HEADER, Inputs, Reads
from patchforge.build.records import Findings, cargo_home
from patchforge.cxx.source import CODE_ENDINGS
from patchforge.devices.backends import Toolchain
from patchforge.support.errors import listed
from patchforge.support.files import decode, encode, read_value
from patchforge.support.progress import say, warn_once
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


# Watched from the start, since a build that is interrupted leaves no record of which it chose.
_USUAL_PROGRAMS = frozenset(("cc", "c++", "gcc", "g++", "as", "ld"))
# Like CMake's files, these decide what a build makes, and nothing removes what they no longer make.
_OTHER_BUILD_FILES = ("build.rs", "Makefile")


class BuildInputs(msgspec.Struct, frozen=True):
    """What a build came from, other than its sources."""

    # Builds of one generation come from one work folder, while nothing that it had read changed.
    generation: str
    inputs: Inputs
    compiler: str = ""
    # The build tool always has work to do, so every command asks it again.
    is_never_fresh: bool = False
    # The definitions on CMake's command line that nothing read.
    unused_definitions: tuple[str, ...] = ()


class InputsChanged(Exception):
    """Something changed under a running build. Its argument names what."""


class _State(msgspec.Struct, frozen=True):
    origin: BuildInputs
    # The build's own files name the folder, so a copy of it would go on building the original's sources.
    place: tuple[str, str]
    probed: dict[str, Driver] = {}
    # When the first build began that has not finished, and whose inputs are therefore not recorded.
    unrecorded_since_ns: int | None = None
    # The headers and libraries that the folder's objects were made from, those among the sources too.
    searched_for: set[str] = set()
    # What each set of build files led to, by their digest, the latest last.
    configured: dict[str, Configured] = {}
    # Whether some of that dates from before the last `refresh`, so that the machine may have changed since.
    has_aged: bool = False


@dataclass(frozen=True)
class WorkFolder:
    """Use it only while holding `lock`."""

    root: Path
    toolchain: Toolchain
    # All the variables that a build in it gets.
    environment: Mapping[str, str]

    @property
    def lock(self) -> Path:
        return self.root.with_suffix(".lock")

    @property
    def source(self) -> Path:
        return self.root / "source"

    @property
    def configure_output(self) -> Path:
        return self.root / "configure.txt"

    @property
    def _generated(self) -> Path:
        return self.root / "generated.json"

    @property
    def recording_environment(self) -> dict[str, str]:
        # ccache knows a compiler by its first program alone.
        hashed = filter(None, (self.environment.get("CCACHE_EXTRAFILES"), str(self.root / "generation")))
        return {
            **{name: value for name, value in self.environment.items() if name != "CCACHE_DIRECT"},
            **drivers.header_log(self.root / "headers"),
            "CCACHE_EXTRAFILES": os.pathsep.join(hashed),
            # Unless it runs the preprocessor, it misses a header that shadows another.
            "CCACHE_NODIRECT": "1",
        }

    def refresh(self) -> str:
        """Empties the folder unless all that it was made from is unchanged. Returns its generation."""
        state = inputs.load(self._record, _State)
        if state and state.place != self._place:
            say("building from the start, because the cache was moved or copied")
            state = None
        if state and not (changes := state.origin.inputs.changes(self.environment)):
            inputs.save(self._record, replace(state, has_aged=bool(state.configured)))
            return state.origin.generation
        if state and not state.origin.inputs.only_for:
            say(f"building from the start, because of a change to {listed(changes, 3)}")
        return self._empty(Inputs())

    def begin(self, files: Sources, build_file_endings: tuple[str, ...]) -> None:
        """Removes all that earlier builds made, if the build tool could wrongly keep a part of it for these sources."""
        state, changes = self._state, SourceChanges(self.source, files.files)
        if (
            changes.is_first_copy
            or changes.include_a_link
            or changes.include((*build_file_endings, *_OTHER_BUILD_FILES))
            or changes.include_one_of(files.ignored)
            or changes.include_undeclared_data(files, state.searched_for)
            or changes.may_shadow(state.searched_for)
            or (state.unrecorded_since_ns and changes.add_or_remove_a_header)
        ):
            self.clean()
        inputs.save(self._record, replace(state, unrecorded_since_ns=state.unrecorded_since_ns or time.time_ns()))

    def confirm_configuration(self, build_files: str) -> None:
        """Raises InputsChanged, with the folder emptied, if CMake may have found other things than for earlier arms."""
        state, now = self._state, Configured.read(self.root / "build", self.root)
        others = dict(state.configured)
        same = others.pop(build_files, None)
        if state.has_aged:
            earlier = same or [*others.values()][-1]
            if changes := now.differences(earlier, same_build_files=same is not None):
                self._empty(Inputs())
                raise InputsChanged(f"what CMake finds ({listed(changes, 3)})")
        inputs.save(self._record, replace(state, configured=others | {build_files: now}))

    def finish(self, files: Sources, commands: Iterable[Sequence[str]]) -> BuildInputs:
        """Records what the build read. Raises InputsChanged, with the folder emptied, if that did not hold still."""
        state, log = self._state, self.root / "headers"
        found = Findings(self.toolchain, self.environment, dict(state.probed))
        found.search(self.root, self.source, files.files, commands)
        headers = drivers.logged_headers(log)
        log.write_bytes(encode("".join(f"{header}\n" for header in headers)))
        found.reads.files |= headers
        if found.reads.header_trees:
            for link in (f"{self.source}/{path}" for path, blob in files.files.items() if blob.is_link):
                if os.path.exists(link):
                    (found.reads.header_trees if os.path.isdir(link) else found.reads.files).add(link)
        # Cargo unpacks its dependencies there during the build, and the lock file pins them.
        own = (self.root, *(cargo_home(self.environment) / name for name in ("registry", "git")))
        before, read = state.origin.inputs, Inputs.of(found.reads, self.environment, own, complete=found.is_complete)
        assert state.unrecorded_since_ns
        if changes := before.changes(self.environment) or read.written_since(state.unrecorded_since_ns, before):
            self._empty(read)
            raise InputsChanged(listed(changes, 3))
        if not found.is_complete:
            warn_once(
                "this build does not tell all that it reads, so each command builds it from the start. "
                "Builds are kept if they use Ninja, CMake or cargo, with a compiler that answers -v."
            )
        origin = BuildInputs(
            state.origin.generation, before | read, found.compiler, found.is_never_fresh, self._unused_definitions()
        )
        searched_for = found.searched_for(self.source, files.files)
        inputs.save(
            self._record,
            replace(state, origin=origin, probed=found.probed, unrecorded_since_ns=None, searched_for=searched_for),
        )
        return origin

    def _unused_definitions(self) -> tuple[str, ...]:
        said = re.search(r"not used by the project:\n\n((?: {4}\S+\n)+)", read_value(self.configure_output) + "\n")
        return tuple(said[1].split()) if said else ()

    def forget_generated_headers(self) -> list[Path]:
        """Removes those that the last configure run wrote, since for other sources the next may not."""
        headers = [Path(name) for name in inputs.load(self._generated, list[str]) or ()]
        for header in headers:
            header.unlink(missing_ok=True)
        return headers

    def headers(self) -> set[str]:
        """Those in the build folder, without the dependencies that CMake fetched."""
        build = self.root / "build"
        found = (it for it in build.rglob("*") if it.suffix in (".h", ".hpp", ".cuh", ".inc"))
        return {str(it) for it in found if {"_deps", "CMakeFiles"}.isdisjoint(it.relative_to(build).parts)}

    def note_generated_headers(self, before: set[str]) -> None:
        inputs.save(self._generated, sorted(self.headers() - before))

    def clean(self) -> None:
        """The generation goes on, so kept builds and ccache's objects stay good."""
        sources.forget(self.source)
        for entry in set(self.root.iterdir()) - {self._record, self.root / "generation"}:
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()

    def _empty(self, expected: Inputs) -> str:
        self._record.unlink(missing_ok=True)
        if self.root.exists():
            shutil.rmtree(self.root)
        self.root.mkdir(parents=True)
        generation = uuid.uuid4().hex
        (self.root / "generation").write_text(generation)
        usual = Inputs.of(Reads(programs=set(_USUAL_PROGRAMS)), self.environment, ())
        inputs.save(self._record, _State(BuildInputs(generation, expected | usual), self._place))
        return generation

    @property
    def _place(self) -> tuple[str, str]:
        return str(self.root), os.path.realpath(self.root)

    @property
    def _record(self) -> Path:
        return self.root / "inputs.json"

    @property
    def _state(self) -> _State:
        state = inputs.load(self._record, _State)
        if state is None:
            raise InputsChanged(self._record)
        return state
