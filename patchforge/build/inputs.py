"""What a build read outside its own folder, and whether all that is still as it was.

Files are compared by content, since a package manager installs them with old times. Each is read again only when its
size, times or inode differ.
"""

import functools
import glob
import json
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from patchforge.support import cache
from patchforge.support.files import cache_dir, digest, file_sha256, write_atomically

PACKAGE_FOLDERS = ("lib/*-linux-*/cmake", "lib/cmake", "lib64/cmake", "share/cmake", "share")
_PACKAGE = "the package "
_ABSENT = ""
_ALL_HEADERS = "/**"
HEADER = re.compile(r"[^.]+|.*\.(h|hh|hpp|hxx|cuh|inc|inl|ipp|tcc|def)")
_TESTED_HEADER = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^<>"\0\n]+)')
# Larger files are programs and libraries.
_LARGEST_SOURCE = 4 << 20
# A file changed this recently could change again without its times showing it.
_SETTLED_NS = 50_000_000

T = TypeVar("T")


class Reads(msgspec.Struct):
    """Where a build looked, as its tools tell it. All paths are absolute."""

    files: set[str] = set()
    # A file that appears in one of these may take the place of one that was read.
    include_folders: set[str] = set()
    library_folders: set[str] = set()
    # Names as after -l, names looked up on PATH, and names in the environment.
    libraries: set[str] = set()
    programs: set[str] = set()
    variables: set[str] = set()
    # CMake's packages, which it also looks for beside each folder on PATH.
    packages: set[str] = set()
    # For a compiler that lists no headers: any header below these may have been read.
    header_trees: set[str] = set()
    # Names that `__has_include` asks for, in sources that are not among the files.
    tested_headers: set[str] = set()

    def add(self, other: "Reads") -> None:
        for name in self.__struct_fields__:
            getattr(self, name).update(getattr(other, name))

    def library_names(self) -> list[str]:
        """The files that a linker looks for."""
        usual = [f"lib{name}{ending}" for name in self.libraries for ending in (".so", ".a")]
        return usual + [name[1:] for name in self.libraries if name.startswith(":")]

    def reachable_headers(self) -> set[str]:
        return {header for tree in _outermost(self.header_trees) for header in _headers(tree)}


class Inputs(msgspec.Struct, frozen=True):
    """The state of each `/file`, `/folder/**`, `$VARIABLE`, and `program` or package on PATH that shaped a build."""

    states: dict[str, str] = {}
    # Where a part of what was read is unknown, the one command that may use the build.
    only_for: str = ""

    @staticmethod
    def of(reads: Reads, environment: Mapping[str, str], own: Iterable[Path], *, complete: bool = True) -> "Inputs":
        """`own` are the folders whose content the cache's key already stands for."""
        inside = tuple(f"{os.path.realpath(folder)}/" for folder in own)

        def is_own(place: str) -> bool:
            return f"{os.path.realpath(place)}/".startswith(inside)

        @functools.cache
        def past_own_links(place: str) -> str:
            """Those come and go with the sources. Links further on stay in the name, since they may be turned."""
            parent, name = os.path.split(place)
            if parent == place:
                return place
            place = os.path.join(parent := past_own_links(parent), name)
            if os.path.islink(place) and is_own(parent) and os.path.exists(place):
                return past_own_links(os.path.join(parent, os.readlink(place)))
            return place

        def outside(places: Iterable[str]) -> set[str]:
            return {past_own_links(place) for place in places if not is_own(place)}

        include_folders = outside(reads.include_folders)
        names = {
            *outside(reads.files),
            *_places(include_folders, _included_names(reads)),
            *_places(outside(reads.library_folders), reads.library_names()),
            *(folder + _ALL_HEADERS for folder in _outermost(outside(reads.header_trees))),
            *(f"${name}" for name in reads.variables),
            *reads.programs,
            *(_PACKAGE + name for name in reads.packages),
        }
        return Inputs(_states(names, environment), "" if complete else _this_command())

    @property
    def digest(self) -> str:
        return digest(self.states)

    def __or__(self, later: "Inputs") -> "Inputs":
        """The earlier state is kept, so that a change in between still shows."""
        return Inputs(later.states | self.states, self.only_for or later.only_for)

    def changes(self, environment: Mapping[str, str]) -> list[str]:
        """The names of those that are not as they were."""
        if self.only_for not in ("", _this_command()):
            return ["what the build does not record"]
        return self.disagreements(Inputs(_states(self.states, environment)))

    def disagreements(self, other: "Inputs") -> list[str]:
        return sorted(name for name, state in self.states.items() if other.states.get(name, state) != state)

    def lost_files(self) -> list[str]:
        return [name for name, state in self.states.items() if state and _is_path(name) and not os.path.exists(name)]

    def written_since(self, start_ns: int, known: "Inputs") -> list[str]:
        """Those whose state was first taken after the build, and may not be the one that it saw."""
        now = time.time_ns()

        @functools.cache
        def is_new(path: str) -> bool:
            parent = os.path.dirname(path)
            with suppress(OSError):
                status = os.lstat(path)
                is_link = stat.S_ISLNK(status.st_mode)
                if (is_link or stat.S_ISREG(status.st_mode)) and start_ns <= status.st_ctime_ns <= now:
                    return True
                if is_link and os.path.exists(path) and is_new(os.path.join(parent, os.readlink(path))):
                    return True
            return parent != path and is_new(parent)

        names = (name for name in self.states.keys() - known.states.keys() if name.startswith("/"))
        return sorted(name for name in names if any(map(is_new, [name] if _is_path(name) else _headers(name))))


def load(file: Path, kind: type[T]) -> T | None:
    """None for a record that is missing or damaged."""
    with suppress(OSError, ValueError, msgspec.ValidationError):
        return msgspec.convert(json.loads(file.read_bytes()), kind)
    return None


def save(file: Path, record: object) -> None:
    # Unlike msgspec, json takes file names that are not UTF-8.
    write_atomically(file, json.dumps(msgspec.to_builtins(record)).encode())


@functools.cache
def _this_command() -> str:
    return uuid.uuid4().hex


def _is_path(name: str) -> bool:
    return name.startswith("/") and not name.endswith(_ALL_HEADERS)


def _included_names(reads: Reads) -> set[str]:
    """Every way in which an #include may have spelled the files, and the headers that those ask for."""
    folders = {f"{form(folder)}/" for folder in reads.include_folders for form in (os.path.normpath, os.path.realpath)}
    files = set(map(os.path.normpath, reads.files))
    found = {file.removeprefix(folder) for folder in folders for file in files if file.startswith(folder)}
    return found.union(reads.tested_headers, *map(_headers_tested_by, files))


def headers_tested_in(text: bytes) -> set[str]:
    """No compiler lists a header that it only looked for."""
    return set(map(os.fsdecode, _TESTED_HEADER.findall(text)))


def _headers_tested_by(file: str) -> set[str]:
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(file)).st_mode) and status.st_size < _LARGEST_SOURCE:
            return headers_tested_in(Path(file).read_bytes())
    return set()


def _places(folders: Iterable[str], names: Iterable[str]) -> Iterator[str]:
    """Each name in each folder. A missing subfolder stands for all that it would hold."""
    exists, parts = functools.cache(os.path.exists), [name.split("/") for name in names]
    for folder in folders:
        for steps in parts:
            place = folder
            for step in steps:
                if not exists(place):
                    break
                place = f"{place}/{step}"
            yield place


def _outermost(folders: set[str]) -> set[str]:
    real = {folder: f"{os.path.realpath(folder)}/" for folder in folders}
    return {
        folder for folder, path in real.items() if not any(path.startswith(it) for it in set(real.values()) - {path})
    }


def _headers(tree: str) -> Iterator[str]:
    seen = {os.path.realpath(cache_dir())}
    for folder, subfolders, names in os.walk(tree.removesuffix(_ALL_HEADERS), followlinks=True):
        subfolders.sort()
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        yield from (f"{folder}/{name}" for name in sorted(names) if HEADER.fullmatch(name))


def _package_on_path(name: str, environment: Mapping[str, str]) -> str:
    for entry in filter(os.path.isabs, os.get_exec_path(environment)):
        prefix = glob.escape(re.sub(r"/s?bin/?$", "", entry))
        for folder in PACKAGE_FOLDERS:
            for spelling in (name, name.lower()):
                if found := glob.glob(f"{prefix}/{folder}/{spelling}*/{spelling}*onfig.cmake"):
                    return digest(sorted(map(os.path.realpath, found)))
    return _ABSENT


def _states(names: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    memo = cache.HASHES.entry("outside.json")
    known, learned = _known_contents(memo), {}

    def of_file(path: str) -> str:
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return os.path.realpath(path)
            signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
            if path in known and known[path][0] == signature:
                return known[path][1]
            is_settled = abs(time.time_ns() - status.st_ctime_ns) > _SETTLED_NS
            # A program finds its parts from where it really lies.
            state = digest(os.path.realpath(path), file_sha256(Path(path)) if os.access(path, os.R_OK) else signature)
        except OSError:
            return _ABSENT
        if is_settled:
            learned[path] = [signature, state]
        return state

    def of(name: str) -> str:
        if name.startswith("$"):
            return digest(environment.get(name[1:]))
        if name.startswith(_PACKAGE):
            return _package_on_path(name.removeprefix(_PACKAGE), environment)
        if name.endswith(_ALL_HEADERS):
            return digest([(header, of_file(header)) for header in _headers(name)])
        return of_file(name if _is_path(name) else shutil.which(name, path=environment.get("PATH")) or "")

    states = {name: of(name) for name in names}
    if learned:
        known.update(learned)
        save(memo, known.copy())
    return states


@functools.cache
def _known_contents(memo: Path) -> dict[str, list[str]]:
    return load(memo, dict[str, list[str]]) or {}
