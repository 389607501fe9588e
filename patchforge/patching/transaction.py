"""Write several files together or not at all.

The new texts are staged outside the work tree, then the journal is written, then each is renamed into place.
Whoever next holds the lock settles a journal that is left. It is only a hint: files are rolled back when they
still show what was interrupted, and once git or the user has moved them on they are left alone.
"""

import errno
import itertools
import json
import os
import shutil
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from patchforge.patching import records
from patchforge.patching.history import History
from patchforge.patching.tracing import is_gone, is_whole, take_out, trace
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import decode, encode, locked, write_synced
from patchforge.support.progress import say
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import Edited, FileChange, FileChanges, Folder, Mode, safe_path


def back_up(
    state_dir: Path, files: FileChanges, patch_folders: Iterable[Path], outside: Mapping[Path, str | None]
) -> Path | None:
    """Keep these files of the work tree, and those in the patch folders that `outside` changes. Returns where."""
    kept = {Path(path): encode(item.before) for path, item in files.items() if item.before is not None}
    for folder, (path, text) in itertools.product(patch_folders, outside.items()):
        if path.is_relative_to(folder) and path.is_file() and (text is None or path.read_bytes() != encode(text)):
            kept["patch-folders" / path.relative_to(folder.parent)] = path.read_bytes()
    backup = state_dir / "backups" / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns()}"
    for path, data in kept.items():
        write_synced(backup / path, data)
    return backup if kept else None


_STAGING = "patchforge-new"
_WITHIN_PROCESS = threading.Lock()


@dataclass(frozen=True)
class _Entry:
    """One file of a transaction. Only names outside the checkout are absolute, as a checkout may move."""

    area: Literal["tree", "outside", "state"]
    name: str
    before: str | None
    after: str | None
    permissions: int | None = None  # Before the change.
    executable: bool | None = None  # After it, where it changes that.


@contextmanager
def holding(checkout: Checkout) -> Iterator[bool]:
    """Keep other patchforges out. Yields whether one of them had left a write unfinished, which is now settled."""
    journal = _Journal(checkout)
    with _WITHIN_PROCESS, ExitStack() as stack:
        try:
            stack.enter_context(locked(checkout.state_dir / "lock", str(checkout.root)))
        except OSError as error:  # A read-only or full disk can still be inspected.
            if error.errno not in (errno.EACCES, errno.EROFS, errno.ENOSPC) or journal.file.exists():
                raise
        if was_interrupted := journal.file.exists():
            say(journal.settle())
        yield was_interrupted


def commit(
    checkout: Checkout, files: FileChanges, state: Mapping[str, str | None], outside: Mapping[Path, str | None]
) -> None:
    """Write files of the work tree, of the state folder and elsewhere. Call it while `holding` the checkout."""
    journal = _Journal(checkout)
    entries = []
    for name, change in files.items():
        path = safe_path(checkout.root, name)
        if _read(path) != change.before:
            raise Failed(f"{name} changed while patchforge was working. Nothing was written; run it again.")
        executable = change.mode_after is Mode.EXECUTABLE if change.mode_after != change.mode_before else None
        entries.append(_Entry("tree", name, change.before, change.after, _permissions(path), executable))
    entries.sort(key=lambda entry: entry.after is not None)  # A file may give way to a folder.
    for path, text in outside.items():
        entries.append(_Entry("outside", str(path.resolve()), _read(path), text, _permissions(path)))
    entries += [_Entry("state", name, _read(checkout.state_dir / name), text) for name, text in state.items()]
    entries = [entry for entry in entries if entry.before != entry.after or entry.executable is not None]
    try:
        if entries:
            journal.carry_out(entries)
    except OSError as error:
        raise BadInput(
            f"cannot write to {error.filename2 or checkout.root}: {error.strerror}. The checkout is unchanged. "
            "Free some space or fix the permissions, and run the command again."
        ) from error


class _Journal:
    def __init__(self, checkout: Checkout) -> None:
        self.file = checkout.state_dir / "journal.json"
        self._checkout = checkout
        self._staging = checkout.state_dir / _STAGING

    def carry_out(self, entries: Sequence[_Entry]) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        try:
            for number, entry in enumerate(entries):  # Everything that needs space comes before any rename.
                if entry.after is not None:
                    self._stage(str(number), entry, entry.after, entry.executable)
            document = {"format": 2, "git": self._git_state(), "entries": [asdict(entry) for entry in entries]}
            write_synced(self._staging / "journal", json.dumps(document).encode())
            os.replace(self._staging / "journal", self.file)
            for number, entry in enumerate(entries):
                self._land(str(number), entry, exists=entry.after is not None)
            os.unlink(self.file)
        except BaseException:
            if self.file.exists():
                landed = self._landed(entries)
                for staged in self._staging.iterdir():  # Makes room, and still shows that these did not land.
                    os.truncate(staged, 0)
                self._roll_back(landed)
                self._close(entries)
            raise
        finally:
            if not self.file.exists():
                shutil.rmtree(self._staging, ignore_errors=True)

    def settle(self) -> str:
        """Returns what happened, for the user."""
        entries, git_then = self._load()
        landed = self._landed(entries)
        git_now = self._git_state()
        in_tree = [entry for entry in entries if entry.area == "tree"]
        is_torn = any(entry not in landed for entry in in_tree)
        is_explained = all(self._is_as_before(entry) or (entry in landed and self._undone(entry)) for entry in entries)
        # Git rewrites its index whenever it writes files. A torn change is worth mending despite that.
        is_overtaken = git_then[0] != git_now[0] or (git_then != git_now and not is_torn)
        if not landed or (is_explained and not is_overtaken):
            self._roll_back(landed)
            outcome = "rolled back an interrupted change; the files hold nothing of it"
        elif is_torn:
            written = ", ".join(entry.name for entry in landed)
            outcome = (
                f"warning: a change was interrupted after it wrote {written}. The files have moved on since, "
                "so they are left as they are. Look at them with `git diff`"
            )
        else:
            for number, entry in enumerate(entries):
                if entry not in landed and _read(self._path(entry)) == entry.before:
                    if entry.after is not None:
                        self._stage(str(number), entry, entry.after, None)
                    self._land(str(number), entry, exists=entry.after is not None)
            outcome = "finished an interrupted change, which had written all its files in the checkout"
        self._close(entries)
        return outcome

    def _load(self) -> tuple[list[_Entry], list[object]]:
        try:
            document = json.loads(self.file.read_bytes())
            if document["format"] > 1:
                return [_Entry(**entry) for entry in document["entries"]], document["git"]
            entries = [
                _Entry("tree" if name else "state", name or records.FILE_NAME, old["before"], old["after"], old["mode"])
                for name, old in document["files"].items()
            ]
            return entries, [self._git_state()[0], "unknown"]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise BadInput(f"{self.file} is damaged. Remove it, and look at the files with `git diff`.") from error

    def _git_state(self) -> list[object]:
        git_dir = self._checkout.git_dir
        index = (git_dir / "index").stat() if git_dir and (git_dir / "index").exists() else None
        return [History(git_dir and self._checkout.root).head, index and index.st_mtime_ns]

    def _path(self, entry: _Entry) -> Path:
        if entry.area == "tree":
            return safe_path(self._checkout.root, entry.name)
        return self._checkout.state_dir / entry.name if entry.area == "state" else Path(entry.name)

    def _landed(self, entries: Sequence[_Entry]) -> Sequence[_Entry]:
        """They land in order, and a staged text is gone once it has."""
        for number, entry in enumerate(entries):
            path = self._path(entry)
            is_staged = (self._staging / str(number)).exists() or _beside(path).exists()
            if is_staged or (entry.after is None and path.is_file()):
                return entries[:number]
        return entries

    def _traced(self, entry: _Entry) -> tuple[Edited, FileChanges]:
        tree = Edited(Folder(self._checkout.root), {entry.name: _read(self._path(entry))})
        return tree, {entry.name: FileChange(entry.before, entry.after)}

    def _is_as_before(self, entry: _Entry) -> bool:
        tree, change = self._traced(entry)
        return is_gone(trace(change, tree))

    def _undone(self, entry: _Entry) -> Edited | None:
        """The file without the change and with any later edit, if it holds the whole change."""
        tree, change = self._traced(entry)
        return take_out(tree, change, spots) if is_whole(spots := trace(change, tree)) else None

    def _roll_back(self, landed: Sequence[_Entry]) -> None:
        for entry in reversed(landed):
            if undone := self._undone(entry):
                if (text := undone.read(entry.name)) is not None:
                    self._stage("restored", entry, text, None)
                self._land("restored", entry, exists=text is not None)

    def _close(self, entries: Sequence[_Entry]) -> None:
        for entry in entries:
            with suppress(OSError):
                _beside(self._path(entry)).unlink()
        self.file.unlink()
        shutil.rmtree(self._staging, ignore_errors=True)

    def _stage(self, name: str, entry: _Entry, text: str, executable: bool | None) -> None:
        staged = self._staging / name
        staged.unlink(missing_ok=True)
        write_synced(staged, encode(text))
        permissions = entry.permissions or stat.S_IMODE(staged.stat().st_mode)
        if executable is not None:
            permissions = permissions | (permissions & 0o444) >> 2 if executable else permissions & ~0o111
        staged.chmod(permissions)
        with suppress(OSError):
            owner = self._path(entry).stat()
            os.chown(staged, owner.st_uid, owner.st_gid)

    def _land(self, name: str, entry: _Entry, *, exists: bool) -> None:
        path = self._path(entry)
        if not exists:
            path.unlink(missing_ok=True)
            # As git does, drop the folders that this leaves empty. Outside, stop at the patch's own.
            outside = 2 if path.parent.parent.name == "earlier" else 1
            depth = {"tree": entry.name.count("/"), "outside": outside, "state": 0}[entry.area]
            with suppress(OSError):
                for folder in path.parents[:depth]:
                    folder.rmdir()
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.replace(self._staging / name, path)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _beside(path).unlink(missing_ok=True)  # Never write through a link left under that name.
            shutil.move(self._staging / name, _beside(path))
            os.replace(_beside(path), path)


def _beside(path: Path) -> Path:
    """The staging place for a file on another file system than the state folder."""
    return path.with_name(f".{path.name}.{_STAGING}")


def _read(path: Path) -> str | None:
    return decode(path.read_bytes()) if path.is_file() else None


def _permissions(path: Path) -> int | None:
    return stat.S_IMODE(path.stat().st_mode) if path.is_file() else None
