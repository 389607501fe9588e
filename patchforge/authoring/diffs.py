"""One unified diff, which git reads and applies to copies of the few files that it names."""

import difflib
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from patchforge.authoring.changeset import require_text
from patchforge.authoring.scratch import Scratch
from patchforge.formats.text import Unreadable
from patchforge.support.errors import BadInput
from patchforge.support.files import decode, encode
from patchforge.workspace.trees import FileChange, Folder, Mode, Tree, file_changes, safe_path

FUZZ = ("-C1", "--unidiff-zero")  # One line of context a side must still match, as with patch's default.

_HUNK = re.compile(
    r"^(?:--- (?P<old_file>.*)\n\+\+\+ (?P<new_file>.*)\n)?"
    r"@@ -(?P<old>\d{1,9})(?:,(?P<removed>\d{1,9}))? \+(?P<new>\d{1,9})(?:,(?P<added>\d{1,9}))? @@.*\n"
    r"(?P<changes>(?:[-+\\].*\n)*?)(?=@@ |--- .*\n\+\+\+ |-- \n|[^-+\\]|\Z)",
    re.MULTILINE,
)
_MOVE = re.compile(r"^diff --git (.*)\n(?:\w+ (?:mode|index) .*\n)*(?:rename|copy) from (.*)", re.MULTILINE)


@dataclass(frozen=True)
class DiffAttempt:
    files: dict[str, FileChange]
    complaint: str  # Git's, if it failed.
    # Whether a hunk went to other lines than it names.
    has_offsets: bool = False


class Diff:
    """A `level` is the number of leading folders to take off its paths, as in `patch -p`."""

    def __init__(self, text: str, scratch: Scratch) -> None:
        # A paste loses the last newline, and any blank context before it.
        self._text = _renumbered(text + "\n" * 4)
        self._scratch = scratch
        if binary := re.search(r"(?m)^Binary files (?:/dev/null and )?(.*?)(?: and .*)? differ", text):
            raise _uncarried(f"{binary[1]} is binary")
        self.lowest_level, rows, summary = self._listing()
        _, old_rows, _ = self._listing("--reverse")
        self.names = [name for _, _, name in rows]
        self._old_names = [name for _, _, name in reversed(old_rows)]
        self._created = set(re.findall(r"(?m)^ create (?:mode \d+ )?(.*)", summary))
        uncarried = [f"{name} is binary" for added, _, name in rows if added == "-"]
        uncarried += [f"{name} is a link or a submodule" for name in re.findall(r"mode 1[26]0000 (.*)", summary)]
        if uncarried:
            raise _uncarried(uncarried[0])
        edited = {new for new, old in zip(self.names, self._old_names, strict=True) if new == old} - self._created
        if both := edited.intersection(re.findall(r"(?m)^rename from (.*)", text)):  # Git would lose the edit.
            raise Unreadable(
                None, f"it joins an edit of {min(both)} to its rename. Put each diff in a file of its own."
            )
        if len(re.findall(r"(?m)^\+(?!\+\+ )", text)) > sum(int(added) for added, _, _ in rows):
            raise _damaged("a hunk adds more lines than its @@ line counts")
        bare = list(_hunks_without_context(_with_lf(self._text)))
        # Git would take such a hunk for one at the file's end.
        self._options = ("--unidiff-zero",) if bare else ()
        self.lacks_context = bool(bare)
        # Nothing but its numbers says where such a hunk belongs.
        self.inserts_blindly = any(hunk["removed"] == "0" for hunk in bare)

    def _listing(self, *options: str) -> tuple[int, list[list[str]], str]:
        # With a/ and b/ left on, git cannot read a mode change, and lists a rename without them.
        moves = _MOVE.findall(_with_lf(self._text))
        for level in (1,) if any(not header.startswith(origin) for header, origin in moves) else (0, 1):
            given = encode(_with_lf(self._text))
            listed = self._scratch.git.run("apply", "--numstat", "--summary", "-z", f"-p{level}", *options, given=given)
            if listed.ok:
                *rows, summary = decode(listed.stdout_bytes).split("\0")
                return level, [row.split("\t", 2) for row in rows], summary
        raise _damaged(re.sub(r"line (\d+)", r"line \1 of the diff", listed.tail(1).partition(": ")[2]))

    @property
    def levels(self) -> range:
        return range(self.lowest_level, self.lowest_level + min(name.count("/") for name in self.names) + 1)

    @property
    def only_creates(self) -> bool:
        return self._created.issuperset(self.names)

    def prefix(self, level: int) -> list[str]:
        """The folders that this level takes off, after the first, which differs between the two sides."""
        return ([""] * self.lowest_level + self.names[0].split("/"))[1:level]

    def files_found(self, tree: Tree, level: int) -> int:
        """How many of the files that it expects are there."""
        try:
            paths = [self._path(name, level) for name in {*self._old_names, *self.names} - self._created]
            return sum(tree.read(path) is not None for path in paths)
        except BadInput:
            return 0

    def _path(self, name: str, level: int) -> str:
        path = "/".join(name.split("/")[level - self.lowest_level :])
        if "\n" in path:
            raise Unreadable(None, f"the path {path!r} holds a line break. Rename the file, and make the patch again.")
        safe_path(self._scratch.folder, path)
        return str(PurePosixPath(path))

    def apply(self, tree: Tree, level: int, *options: str) -> DiffAttempt:
        """Byte for byte if that works, or else with each file keeping the line ends that it has."""
        exact = self._attempt(tree, level, options, any_line_ends=False)
        return self._attempt(tree, level, options, any_line_ends=True) if exact.complaint else exact

    def fuzzy_places(self, tree: Tree, level: int, fuzzed: DiffAttempt) -> list[str]:
        """As file:line in the result, which differs just there from the result of the hunks that fit exactly."""
        exact = self._attempt(tree, level, ("--reject",), any_line_ends=True).files
        places = []
        for path, change in fuzzed.files.items():
            texts = (exact[path].after if path in exact else change.before, change.after)
            old, new = (_with_lf(text or "").split("\n") for text in texts)
            for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes():
                line = next(start for kind, _, _, start, _ in group if kind != "equal")
                places.append(f"{path}:{line + 1}")
        return places

    def _attempt(self, tree: Tree, level: int, options: tuple[str, ...], *, any_line_ends: bool) -> DiffAttempt:
        names = zip(self.names, self._old_names, strict=True)
        origins = {self._path(new, level): self._path(old, level) for new, old in names}
        paths = {*origins, *origins.values()}
        require_text({path: FileChange(tree.read(path), None, tree.mode(path)) for path in paths})
        crlf = {path for path in paths if any_line_ends and _is_crlf(tree.read(path) or "")}
        self._lay_out(tree, paths, crlf)
        given = encode(_with_lf(self._text) if any_line_ends else self._text)
        applied = self._scratch.git.run(
            "apply", "--verbose", "--whitespace=nowarn", f"-p{level}", *self._options, *options, given=given
        )
        for path in paths:
            file = self._scratch.folder / path
            if origins.get(path, path) in crlf and file.is_file():
                file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
        errors = re.findall(r"(?m)^(?:error|fatal): (.*)", applied.stderr)
        complaint = "; ".join([it for it in errors if not it.endswith(("does not apply", "searching for:"))][:5])
        return DiffAttempt(
            file_changes(tree, Folder(self._scratch.folder), paths),
            "" if applied.ok else complaint or applied.ending,
            "(offset " in applied.stderr,
        )

    def _lay_out(self, tree: Tree, paths: set[str], crlf: set[str]) -> None:
        for entry in self._scratch.folder.iterdir():
            if entry.is_symlink() or entry.is_file():
                entry.unlink()
            elif entry.name != ".git":
                shutil.rmtree(entry)
        # A file in the place of a new file's folder must get in git's way.
        folders = {str(folder) for path in paths for folder in PurePosixPath(path).parents[:-1]}
        for path in paths | folders:
            if (text := tree.read(path)) is not None:
                file = self._scratch.folder / path
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(encode(_with_lf(text) if path in crlf else text))
                file.chmod(0o755 if tree.mode(path) == Mode.EXECUTABLE else 0o644)


def _hunks_without_context(text: str) -> Iterator[re.Match[str]]:
    """As `diff -U0` makes them. Those of a file that comes or goes whole have none either, and are left out."""
    for hunk in _HUNK.finditer(text):
        is_whole = any((hunk[it] or "").startswith("/dev/null") for it in ("old_file", "new_file"))
        if not is_whole and len(re.findall(r"(?m)^[-+]", hunk["changes"])) == sum(_sizes_of(hunk)):
            yield hunk


def _sizes_of(hunk: re.Match[str]) -> tuple[int, int]:
    return int(hunk["removed"] or 1), int(hunk["added"] or 1)


def _renumbered(text: str) -> str:
    """Git looks for a hunk from its new line number, which is stale once someone has cut an earlier hunk out."""
    shift = 0

    def corrected(hunk: re.Match[str]) -> str:
        nonlocal shift
        removed, added = _sizes_of(hunk)
        shift *= hunk["old_file"] is None
        start = int(hunk["old"]) + shift + (not removed) if int(hunk["new"]) else 0
        shift += added - removed
        return f"{text[hunk.start() : hunk.start('new')]}{max(start, 0)}{text[hunk.end('new') : hunk.end()]}"

    return _HUNK.sub(corrected, text)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _is_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")


def _uncarried(cause: str) -> Unreadable:
    return Unreadable(None, f"{cause}, which a patch cannot hold. Make the patch again without it.")


def _damaged(cause: str) -> Unreadable:
    return Unreadable(None, f"the diff is damaged ({cause}). Get the file again, without pasting or editing it.")
