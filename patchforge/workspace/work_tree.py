"""A folder's files as its own build sees them. Every arm's sources start here, on this machine and on others."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from patchforge.cxx.source import CODE_ENDINGS
from patchforge.support import cache
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import cache_dir, data_dir, decode, digest, write_atomically
from patchforge.workspace import needed
from patchforge.workspace.git import Git
from patchforge.workspace.sources import EXECUTABLE, FILE, LINK, Blob, Sources, blob_id
from patchforge.workspace.targets import Layout

# Without git, a larger file is taken for a model or a trace unless the build names it.
_LARGE_BYTES = 32 << 20
# A linked folder with more files is an installation. It stays a link.
_LINKED_FILES = 10_000
# A file changed this recently could change again without its times showing it.
_SETTLED_NS = 50_000_000
_MARKS_OF_GENERATED_FOLDERS = {"CMakeCache.txt", "CACHEDIR.TAG", "pyvenv.cfg"}
_OBJECTS = (".o", ".obj", ".d", ".pyc")


class Sent(msgspec.Struct, frozen=True):
    """What git knew of a folder that was sent to another machine. It lies beside the copy."""

    commit: str | None = None
    ignored: frozenset[str] = frozenset()
    # The paths that the commit has otherwise, or lacks. Those that it has lie in a folder beside the copy too.
    uncommitted: tuple[str, ...] = ()

    @staticmethod
    def beside(root: Path) -> "Sent | None":
        file = Path(f"{root}.sent")
        return msgspec.convert(json.loads(file.read_bytes()), Sent) if file.is_file() else None


def of_checkout(root: Path, layout: Layout, named: Collection[str] = ()) -> Sources:
    """What git tracks, submodules included, and of the other files those that the build reads or that are `named`."""
    if sent := Sent.beside(root):
        return of_copy(root, sent.ignored)
    tracked, loose, ignored = _listing(root)
    _refuse_optional_headers_outside(root)
    if loose:
        tracked |= _read_among(root, loose, tracked, layout) | loose.intersection(named)
    places = _places(root, tracked, loose)
    # What an ignored link leads to is ignored too.
    below = tuple(f"{path}/" for path in ignored & tracked)
    return _hashed(root, places, {path for path in places if path in ignored or path.startswith(below)})


def of_copy(root: Path, ignored: Collection[str] = ()) -> Sources:
    """A folder into which sources were written, so that there is nothing left to choose."""
    files = (root / path for path in _walk(root, everything=True))
    places = {str(it.relative_to(root)): os.fsencode(os.readlink(it)) if it.is_symlink() else it for it in files}
    return _hashed(root, places, ignored)


def of_folder(root: Path) -> Sources:
    """All of a folder that is no checkout, but for hidden files and what tools generate."""
    return _hashed(root, _places(root, {path for path in _walk(root) if not _is_hidden(path)}))


def of_link(root: Path, path: str, target: str) -> Sources:
    """What an arm gets for a link that a commit has."""
    return _hashed(root, dict(_followed(root, path, target, (root,))), is_remembered=False)


def _listing(root: Path) -> tuple[set[str], set[str], set[str]]:
    """The paths that are tracked, those that are not, and those of the second that git ignores."""
    git = Git(root)
    listed = git.ask("ls-files", "-z", "--cached") if (root / ".git").exists() else None
    if listed is None:
        files = set(_walk(root))
        loose = {path for path in files if _is_hidden(path) or os.lstat(root / path).st_size > _LARGE_BYTES}
        return files - loose, loose, set()
    tracked, others = set(listed.split("\0")) - {""}, git.output("ls-files", "-z", "--others", "--directory")
    loose = {it for path in others.split("\0") if path for it in _at_or_below(root, path)}
    spelled = "".join(f"{path}\0" for path in loose)
    checked = git.run("check-ignore", "-z", "--stdin", given=os.fsencode(spelled)) if loose else None
    ignored = set(decode(checked.stdout_bytes).split("\0")) - {""} if checked else set()
    for submodule in [path for path in tracked if os.path.exists(f"{root}/{path}/.git")]:
        if not (root / submodule).is_symlink():
            for ours, theirs in zip((tracked, loose, ignored), _listing(root / submodule), strict=True):
                ours.update(f"{submodule}/{path}" for path in theirs)
    return tracked, loose, ignored


def _refuse_optional_headers_outside(root: Path) -> None:
    """An arm is built elsewhere. There any other include of such a path fails, but this one would be passed over."""
    listing = Git(root).ask(
        "grep", "-zoE", "--no-color", "--no-line-number", "--no-column", r'__has_include *\( *"\.\./[^"]*'
    )
    for path, _, test in (line.partition("\0") for line in (listing or "").splitlines()):
        header = Path(os.path.normpath((root / path).parent / test.partition('"')[2]))
        if header.is_file() and not header.is_relative_to(root):
            raise BadInput(
                f"{path} reads {header}, which lies outside the checkout, so the arms would lack it. "
                "Put a link to it into the checkout, and include that."
            )


def _read_among(root: Path, loose: set[str], tracked: set[str], layout: Layout) -> set[str]:
    def read(path: str) -> str:
        with suppress(OSError):
            return decode((root / path).read_bytes())
        return ""

    # A flag may turn on a part that is `unbuilt` otherwise, so its code stays a candidate.
    loose = {it for it in loose if it.endswith(CODE_ENDINGS) or not (it.endswith(_OBJECTS) or layout.is_unbuilt(it))}
    links = {path for path in loose if os.path.isdir(f"{root}/{path}")}
    unnamed = needed.read_without_naming(loose, tracked)
    named = needed.Candidates(loose, tracked, links).named_by(tracked | unnamed, read, layout.command_words)
    return unnamed | {path for path in named if not _is_a_program(root / path)}


def _is_a_program(file: Path) -> bool:
    """One that a build in the checkout has left, and whose name the build's scripts therefore hold."""
    with suppress(OSError), file.open("rb") as stream:
        return not file.suffix and stream.read(4) == b"\x7fELF"
    return False


def _at_or_below(root: Path, path: str) -> Iterator[str]:
    if not path.endswith("/"):
        yield path
    elif not _is_generated(str(root / path), os.listdir(root / path) if os.access(root / path, os.R_OK) else ()):
        yield from (path + inner for inner in _walk(root / path))


def _walk(root: Path, *, everything: bool = False) -> Iterator[str]:
    for folder, subfolders, names in os.walk(root):
        if not everything and folder != str(root) and _is_generated(folder, names):
            subfolders.clear()
            continue
        subfolders[:] = sorted(set(subfolders) - {".git"})
        links = (name for name in subfolders if os.path.islink(f"{folder}/{name}"))
        prefix = f"{folder}/"[len(str(root)) + 1 :]
        yield from (prefix + name for name in (*names, *links) if name != ".git")


def _is_generated(folder: str, names: Collection[str]) -> bool:
    is_ours = folder in (str(data_dir()), str(cache_dir()))
    is_known = os.path.basename(folder) in ("__pycache__", "node_modules")
    return is_ours or is_known or not _MARKS_OF_GENERATED_FOLDERS.isdisjoint(names)


def _is_hidden(path: str) -> bool:
    return "/." in f"/{path}"


# A file on the disk, or the text of a link.
_Place = Path | bytes


def _places(
    root: Path, files: set[str], loose: Collection[str] = (), above: tuple[Path, ...] = ()
) -> dict[str, _Place]:
    """With each link made to lead where it does from the checkout. A `loose` file that one leads to comes along."""
    places: dict[str, _Place] = {}
    pending = list(files)
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError):
            mode = os.lstat(f"{root}/{(path := pending.pop())}").st_mode
            if stat.S_ISREG(mode):
                places[path] = root / path
            elif stat.S_ISLNK(mode) and path not in places:
                places.update(_followed(root, path, os.readlink(root / path), (*above, root)))
                aim = os.path.relpath(os.path.realpath(root / path), root)
                pending += (it for it in loose if it not in places and (it == aim or it.startswith(f"{aim}/")))
    return places


def _followed(root: Path, path: str, target: str, above: tuple[Path, ...]) -> Iterator[tuple[str, _Place]]:
    """A link within the checkout must stay within the arm. One that leads out gives way to what it leads to."""
    folder = (root / path).parent
    real = Path(os.path.realpath(folder / target))
    if real.is_relative_to(root):
        is_plain = not os.path.normpath(os.path.join(os.path.dirname(path), target)).startswith(("..", "/"))
        yield path, os.fsencode(target if is_plain else os.path.relpath(real, folder))
    elif real.is_file():
        yield path, real
    elif real.is_dir() and not any(it.is_relative_to(real) for it in above) and (inner := _all_if_few(real)):
        yield from ((f"{path}/{name}", place) for name, place in _places(real, inner, above=above).items())
    else:
        yield path, os.fsencode(real)


def _all_if_few(folder: Path) -> set[str]:
    found = set[str]()
    for path in _walk(folder):
        if len(found) == _LINKED_FILES or os.lstat(folder / path).st_size > _LARGE_BYTES:
            return set()
        found |= set() if _is_hidden(path) else {path}
    return found


def _hashed(
    root: Path, places: dict[str, _Place], ignored: Collection[str] = (), *, is_remembered: bool = True
) -> Sources:
    memo, known = cache.HASHES.entry(f"{digest(root)}.json"), dict[str, list[str]]()
    with suppress(OSError, ValueError):
        known = json.loads(memo.read_bytes()) if is_remembered else {}
    files, settled, now = {}, {}, time.time_ns()
    for path, place in sorted(places.items()):
        if isinstance(place, bytes):
            files[path] = Blob(blob_id(place), LINK)
            continue
        status = place.stat()
        signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        sha = known[path][1] if path in known and known[path][0] == signature else _id_of(place, status.st_size)
        files[path] = Blob(sha, EXECUTABLE if status.st_mode & 0o100 else FILE)
        if now - status.st_ctime_ns > _SETTLED_NS:
            settled[path] = [signature, sha]
    if settled != known and is_remembered:
        write_atomically(memo, json.dumps(settled).encode())

    def read_unchanged(path: str) -> bytes:
        place = places[path]
        data = place if isinstance(place, bytes) else place.read_bytes()
        if blob_id(data) != files[path].sha:
            raise Failed(f"{root / path} changed while the arms were being built. Run the command again.")
        return data

    return Sources(files, read_unchanged, frozenset(ignored))


def _id_of(file: Path, size: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)).hexdigest()
