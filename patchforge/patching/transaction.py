"""Write several files together or not at all.

The journal is written first and deleted last. While it exists the change has not happened, and
whoever next holds the lock rolls the files back.
"""

import errno
import json
import os
import stat
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from patchforge.checkouts import Checkout
from patchforge.errors import BadInput, Failed
from patchforge.files import decode, encode, locked, write_synced
from patchforge.patching.diffs import undo
from patchforge.patching.records import FileChange, records_path
from patchforge.progress import say
from patchforge.trees import safe_path

_RECORDS = ""  # The journal's name for the records file. Its paths are relative, as a checkout may move.
_WITHIN_PROCESS = threading.Lock()


def _journal(checkout: Checkout) -> Path:
    return checkout.state_dir / "journal.json"


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name}.patchforge-new")


def _resolve(checkout: Checkout, name: str) -> Path:
    return records_path(checkout.state_dir) if name == _RECORDS else safe_path(checkout.root, name)


def _read(path: Path) -> str | None:
    return decode(path.read_bytes()) if path.is_file() else None


@contextmanager
def holding(checkout: Checkout) -> Iterator[None]:
    """Keep other patchforges out, once any write that one of them left unfinished is rolled back."""
    with _WITHIN_PROCESS, ExitStack() as stack:
        try:
            stack.enter_context(locked(checkout.state_dir / "lock", str(checkout.root)))
        except OSError as error:  # A read-only or full disk can still be inspected.
            if error.errno not in (errno.EACCES, errno.EROFS, errno.ENOSPC) or _journal(checkout).exists():
                raise
        if _journal(checkout).exists():
            _roll_back(checkout)
            say("rolled back an interrupted change; the checkout is as it was before it")
        yield


def commit(
    checkout: Checkout, files: Mapping[str, FileChange], records: str | None, executable: Collection[str]
) -> None:
    """Call it while `holding` the checkout."""
    changes = {**files, _RECORDS: FileChange(_read(records_path(checkout.state_dir)), records)}
    targets = {name: _resolve(checkout, name) for name in changes}
    for name, change in files.items():
        if _read(targets[name]) != change.before:
            raise Failed(f"{name} changed while patchforge was working. Nothing was written; run it again.")
    entries = {
        name: {"before": change.before, "after": change.after, "mode": _mode(targets[name])}
        for name, change in changes.items()
    }
    journal = _journal(checkout)
    try:
        write_synced(_staged(journal), json.dumps({"format": 1, "files": entries}).encode())
        os.replace(_staged(journal), journal)
        for name, change in changes.items():  # Everything that needs space comes before any rename.
            if change.after is not None:
                _stage(targets[name], change.after, _mode(targets[name]), executable=name in executable)
        for name, change in changes.items():
            _land(checkout, targets[name], exists=change.after is not None)
        os.unlink(journal)
    except BaseException as error:
        _staged(journal).unlink(missing_ok=True)
        if journal.exists():
            _roll_back(checkout)
        if isinstance(error, OSError):
            raise BadInput(
                f"cannot write to {checkout.root}: {error.strerror}. The checkout is unchanged. "
                "Free some space or fix the permissions, and run the command again."
            ) from error
        raise


def _mode(path: Path) -> int | None:
    return stat.S_IMODE(path.stat().st_mode) if path.exists() else None


def _stage(path: Path, text: str, mode: int | None, *, executable: bool = False) -> None:
    staged = _staged(path)
    staged.unlink(missing_ok=True)  # Never write through a link left under that name.
    write_synced(staged, encode(text))
    if mode is not None:
        staged.chmod(mode)
        with suppress(OSError):
            os.chown(staged, path.stat().st_uid, path.stat().st_gid)
    elif executable:
        staged.chmod(staged.stat().st_mode | 0o111)


def _land(checkout: Checkout, path: Path, *, exists: bool) -> None:
    if exists:
        os.replace(_staged(path), path)
        return
    path.unlink(missing_ok=True)
    with suppress(OSError):  # As git does, drop the folders that this leaves empty.
        for folder in path.parents[: len(path.parents) - len(checkout.root.parents) - 1]:
            folder.rmdir()


def _roll_back(checkout: Checkout) -> None:
    journal = _journal(checkout)
    entries = json.loads(journal.read_bytes())["files"]
    for name in entries:
        _staged(_resolve(checkout, name)).unlink(missing_ok=True)
    for name, entry in entries.items():
        path = _resolve(checkout, name)
        now = _read(path)
        undone = undo(entry["before"], entry["after"], now)
        if now is None and entry["before"] is None:
            _land(checkout, path, exists=False)
        elif now != entry["before"] and not undone.edited_lines:  # Else the change never reached this file.
            if undone.text is not None:
                _stage(path, undone.text, entry["mode"])
            _land(checkout, path, exists=undone.text is not None)
    journal.unlink()
