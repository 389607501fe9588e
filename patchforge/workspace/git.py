"""The one way into git. GitPython starts each command, and is imported only when the first one is needed."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple, Self

from patchforge.support import process
from patchforge.support.errors import BadInput
from patchforge.support.files import decode, encode
from patchforge.workspace.trees import Mode

FOLDER_MODE, SUBMODULE_MODE = 0o040000, 0o160000

_ENVIRONMENT = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    **{f"GIT_{style}_PATHSPECS": "0" for style in ("LITERAL", "GLOB", "NOGLOB", "ICASE")},
}

_Child = AbstractContextManager["subprocess.Popen[bytes]"]


class GitFailed(BadInput):
    """A git command that had to succeed did not."""

    def __init__(self, finished: process.Finished) -> None:
        super().__init__(
            f"`{shlex.join(finished.argv)}` {finished.ending}:\n{finished.tail() or '(no output)'}\n"
            "Put that right, and run the command again."
        )


class Entry(NamedTuple):
    """What a commit holds under one name."""

    id: str
    mode: int


@dataclass(frozen=True)
class Range:
    """OLD..NEW as commits, and as the user named them. One commit alone has no `old`."""

    old: str | None
    new: str
    old_name: str
    new_name: str


class Git:
    """Git, run in one folder. Threads may share it. Its object reader ends with `close`, or once it is unused."""

    def __init__(self, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self._environment = {**_ENVIRONMENT, **(environment or {})}
        self._reader: _ObjectReader | None = None
        self._one_request = threading.Lock()

    @classmethod
    def of_repository(cls, root: Path) -> Self:
        """For work that needs `root`'s own history, where git would settle for a repository around it."""
        git = cls(root)
        if not (root / ".git").exists() or git.line("rev-parse", "--show-prefix"):
            raise BadInput(f"{root} is not a git repository, and this needs its history. Use a clone.")
        return git

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if reader := self._reader:
            self._reader = None
            reader.close()

    def run(
        self, *arguments: str | Path, given: bytes = b"", on_line: Callable[[str], None] | None = None
    ) -> process.Finished:
        """For a caller that judges the status itself. `given` is the standard input."""
        with ExitStack() as stack:
            stdin = None
            if given:
                stdin = stack.enter_context(tempfile.TemporaryFile())
                stdin.write(given)
                stdin.seek(0)
            return process.collect(stack.enter_context(self._started(arguments, stdin)), on_line=on_line)

    def output(self, *arguments: str | Path, given: bytes = b"") -> str:
        """Byte for byte, from a command that must succeed."""
        finished = self.run(*arguments, given=given)
        if not finished.ok:
            raise GitFailed(finished)
        return decode(finished.stdout_bytes)

    def line(self, *arguments: str | Path) -> str:
        return self.output(*arguments).removesuffix("\n")

    def ask(self, *arguments: str | Path) -> str | None:
        """None if git says no, or does not know what was named. A git that was killed has said neither."""
        finished = self.run(*arguments)
        if finished.status < 0:
            raise GitFailed(finished)
        return decode(finished.stdout_bytes) if finished.ok else None

    def find_commit(self, name: str) -> str | None:
        found = self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return found and found.strip()

    def commit(self, name: str) -> str:
        if found := self.find_commit(name):
            return found
        raise BadInput(
            f"{self.folder} has no commit '{name}'. Check the name, or fetch it first "
            "(a shallow clone needs `git fetch --unshallow`)."
        )

    def range(self, revisions: str) -> Range:
        """One commit, or OLD..NEW, where an end that is left out is HEAD."""
        start, dots, end = revisions.partition("..")
        if end.startswith("."):
            raise BadInput(f"'{revisions}' is not a line of history. Use OLD..NEW, or one commit.")
        if not dots:
            return Range(None, self.commit(start), "", start)
        start, end = start or "HEAD", end or "HEAD"
        return Range(self.commit(start), self.commit(end), start, end)

    def log(self, *arguments: str) -> str | None:
        """`git log`, whatever the user's settings, with paths taken literally."""
        settings = ("-c", "log.showSignature=false", "-c", "log.follow=false", "--literal-pathspecs")
        return self.ask(*settings, "log", "--no-color", "--encoding=UTF-8", *arguments)

    def files(self, commit: str) -> dict[str, Entry]:
        """All of them. A submodule is one entry, with its commit."""
        rows = re.findall(r"(\d+) \w+ (\w+)\t([^\0]+)\0", self.output("ls-tree", "-r", "-z", commit))
        return {path: Entry(blob, int(mode, 8)) for mode, blob, path in rows}

    @contextmanager
    def on_copy_of_index(self) -> Iterator["Git"]:
        """A git that may write its index. Starting from the user's spares it from reading every file."""
        with tempfile.TemporaryDirectory() as scratch:
            with suppress(FileNotFoundError):
                shutil.copy2(self.folder / self.line("rev-parse", "--git-path", "index"), f"{scratch}/index")
            with Git(self.folder, {**self._environment, "GIT_INDEX_FILE": f"{scratch}/index"}) as git:
                yield git

    def find_object(self, name: str) -> tuple[str, bytes] | None:
        """Its id and content. None only if git itself answers that there is no such object."""
        with self._one_request:
            try:
                self._reader = self._reader or _ObjectReader(self._started(("cat-file", "--batch"), subprocess.PIPE))
                return self._reader.read(name)
            except BaseException:
                self.close()  # The rest of this answer must not pass for the next one.
                raise

    def content(self, object_id: str) -> bytes:
        if found := self.find_object(object_id):
            return found[1]
        raise BadInput(
            f"{self.folder} lacks the git object {object_id}, which one of its commits names. "
            "Fetch it if this is a partial clone, or else run `git fsck`."
        )

    def _started(self, arguments: tuple[str | Path, ...], stdin: BinaryIO | int | None) -> _Child:
        # With -C, because GitPython takes the current folder in place of one that it cannot enter.
        return _start(["-C", str(self.folder), *map(str, arguments)], self._environment, stdin)


@contextmanager
def _start(
    arguments: list[str], environment: Mapping[str, str], stdin: BinaryIO | int | None
) -> Iterator["subprocess.Popen[bytes]"]:
    # GitPython can add to our environment, but not leave anything out.
    for name in process.REDIRECTING_GIT:
        os.environ.pop(name, None)
    missing = BadInput("git is not installed, or does not start. Install it, and run the command again.")
    try:
        import git
    except ImportError as error:
        raise missing from error
    try:
        command = [git.Git.GIT_PYTHON_GIT_EXECUTABLE or "git", *arguments]
        started = git.Git().execute(command, as_process=True, istream=stdin, env=environment, process_group=0)
    except (git.GitCommandNotFound, PermissionError) as error:
        raise missing from error
    assert started.proc
    with process.supervised(started.proc) as child:
        yield child


class _ObjectReader:
    """One `git cat-file --batch`. GitPython's own client raises the same error for a dead one as for no object."""

    def __init__(self, starting: _Child) -> None:
        stack = ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self._child = stack.enter_context(starting)
        stack.callback(_stop, self._child)
        assert self._child.stderr
        os.set_blocking(self._child.stderr.fileno(), False)

    def read(self, name: str) -> tuple[str, bytes] | None:
        child = self._child
        assert child.stdin and child.stdout and child.stderr
        if "\n" in name:
            return None
        with suppress(BrokenPipeError):
            os.write(child.stdin.fileno(), encode(f"{name}\n"))
        header = child.stdout.readline()
        found = re.fullmatch(rb"([0-9a-f]+) \w+ (\d+)\n", header)
        data = child.stdout.read(int(found[2]) + 1) if found else b""
        complaint = child.stderr.read() or b""  # Emptied each time, or warnings would fill the pipe and block git.
        if found and len(data) == int(found[2]) + 1:
            return found[1].decode(), data[:-1]
        if header.endswith(b" missing\n"):
            return None
        child.stdin.close()
        ended = process.collect(child, timeout=2)
        raise GitFailed(replace(ended, stderr=complaint.decode(errors="replace") + ended.stderr))


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """An idle reader ends as its input does, which spares the search for its descendants."""
    assert child.stdin
    child.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        child.wait(0.2)


class Revision:
    """A commit's files, or those of a git tree, as a tree. One that is not at hand has none."""

    def __init__(self, repository: Git | Path, name: str) -> None:
        self._git = repository if isinstance(repository, Git) else Git(repository)
        self._name = name
        self._texts: dict[str, str | None] = {}
        self._folders: dict[str, Mapping[str, Entry]] = {}

    @property
    def is_at_hand(self) -> bool:
        return self._top is not None

    @property
    def paths_read(self) -> set[str]:
        """Also those that were asked for and do not exist."""
        return set(self._texts)

    def read(self, path: str) -> str | None:
        if path not in self._texts:
            entry = self._file(path)
            self._texts[path] = decode(self._git.content(entry.id)) if entry else None
        return self._texts[path]

    def mode(self, path: str) -> Mode:
        entry = self._file(path)
        return next((mode for mode in Mode if entry and entry.mode == int(mode, 8)), Mode.PLAIN)

    @cached_property
    def _top(self) -> Mapping[str, Entry] | None:
        found = self._git.find_object(f"{self._name}^{{tree}}")
        return _entries(*found) if found else None

    def _file(self, path: str) -> Entry | None:
        """Only a folder's listing says that a file is absent, so no failure to read one can."""
        entry = self._entry(PurePosixPath(path))
        return entry if entry and entry.mode not in (FOLDER_MODE, SUBMODULE_MODE) else None

    def _entry(self, path: PurePosixPath) -> Entry | None:
        if len(path.parts) <= 1:
            return (self._top or {}).get(path.name)
        folder = self._entry(path.parent)
        if not folder or folder.mode != FOLDER_MODE:
            return None
        if folder.id not in self._folders:
            self._folders[folder.id] = _entries(folder.id, self._git.content(folder.id))
        return self._folders[folder.id].get(path.name)


@lru_cache(maxsize=64)  # Neighbouring commits share most of their folders.
def _entries(tree_id: str, listing: bytes) -> Mapping[str, Entry]:
    rows = re.findall(rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % (len(tree_id) // 2), listing)
    return {decode(name): Entry(object_id.hex(), int(mode, 8)) for mode, name, object_id in rows}
