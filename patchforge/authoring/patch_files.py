"""Changesets from a diff, a mailbox or a folder of patches, each read on the result of the one before."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from patchforge.authoring.changeset import Changeset, Description, require_text
from patchforge.authoring.diffs import FUZZ, Diff
from patchforge.authoring.mails import count_mails, read_mails, saved_text
from patchforge.authoring.scratch import Scratch, scratch_repository
from patchforge.support.errors import BadInput
from patchforge.workspace.trees import FileChanges, Tree, with_changes

MAX_BYTES = 16 << 20
MAX_PATCHES = 1000

_USUAL_PREFIX = re.compile(r"[abciow12.]/")  # Those that git writes, and ./

_OF_ANOTHER_UPSTREAM = " If it is from another upstream that shares these files, run `new` there: the patch fits both."


@dataclass(frozen=True)
class Imported:
    changesets: list[Changeset]
    notices: list[str]


@dataclass(frozen=True)
class _Patch:
    label: str
    diff: Diff
    description: Description
    level: int | None  # If the user or the series file gave one.


def read_patches(source: Path, tree: Tree, *, strip: int | None = None, fuzz: bool = False) -> Imported:
    """`tree` is what the first patch applies to. `strip` is as in `patch -p`, and is guessed if not given."""
    changesets: list[Changeset] = []
    notices: list[str] = []
    with scratch_repository() as scratch:
        patches = list(_patches(source, strip, scratch, notices))
        with _naming(source):
            prefix = _shared_prefix(patches, tree)
        for patch in patches:
            with _naming(patch.label):
                level = _guess_level(patch.diff, tree, prefix) if patch.level is None else patch.level
                if patch.level is None and level > 1:
                    notices.append(f"{patch.label}: its paths were read as with `--strip {level}`.")
                files, places = _apply(patch.diff, tree, level, fuzz)
                require_text(files)
            if places:
                notices.append(f"{patch.label}: fuzz put a hunk at {', '.join(places)}. Check that it belongs there.")
            if files:
                changesets.append(Changeset(files, patch.description))
                tree = with_changes(tree, files)
            else:
                notices.append(f"{patch.label} changes nothing, and was left out.")
    if not changesets:
        raise BadInput(f"{source} holds no patch that changes a file. Name a diff, a mailbox or a folder of patches.")
    return Imported(changesets, notices)


@contextmanager
def _naming(label: Path | str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{label}: {error}") from error
    except OSError as error:
        raise BadInput(f"{label}: {error.strerror}. Check the path, and the paths that it names.") from error


def _patches(source: Path, strip: int | None, scratch: Scratch, notices: list[str]) -> Iterator[_Patch]:
    for file, text, level in _texts(source):
        with _naming(file):
            mails = read_mails(text, scratch)
            if text.strip() and len(mails) == 1 and not mails[0].diff and not mails[0].description.author:
                raise BadInput("there is no unified diff in it. Make one with `git diff` or `diff -u`.")
        for number, mail in enumerate(mails, 1):
            label = f"{file}, patch {number} ({mail.description.summary})" if len(mails) > 1 else str(file)
            if not mail.diff:
                notices.append(f"{label} holds no diff, and was left out.")
                continue
            with _naming(label):
                diff = Diff(mail.diff, scratch)
            yield _Patch(label, diff, mail.description, strip if level is None else level)


def _texts(source: Path) -> list[tuple[Path, str, int | None]]:
    with _naming(source):
        files = _queue(source) if source.is_dir() else [(source, None)]
    texts, room = [], MAX_BYTES
    for file, level in files:
        with _naming(file), file.open("rb") as stream:
            data = stream.read(room + 1)
        room -= len(data)
        if room < 0:
            raise BadInput(f"{source} is over the limit of {MAX_BYTES >> 20} MiB. Import it in parts.")
        texts.append((file, saved_text(data), level))
    if sum(count_mails(text) for _, text, _ in texts) > MAX_PATCHES:
        raise BadInput(f"{source} is over the limit of {MAX_PATCHES} patches. Import it in parts.")
    return texts


def _queue(folder: Path) -> list[tuple[Path, int | None]]:
    """Its patch files in order, each with the level that the series file gives it."""
    if not (folder / "series").is_file():
        files = [file for file in folder.glob("[!.]*") if file.suffix in (".patch", ".diff") and file.is_file()]
        files.sort(key=lambda file: (re.sub("[0-9]+", lambda number: number[0].zfill(20), file.name), file.name))
        return [(file, None) for file in files]
    queue: list[tuple[Path, int | None]] = []
    with (folder / "series").open("rb") as stream:
        lines = saved_text(stream.read(MAX_BYTES)).splitlines()
    for number, line in enumerate(lines, 1):
        if not (words := re.split(r"(?:^|\s)#", line)[0].split()):
            continue
        option = re.fullmatch(r"(?:-p ?([0-9]{1,3}))?", " ".join(words[1:]))
        if not option or not (folder / words[0]).is_file():
            cause = f"there is no file {words[0]}" if option else "only -pN may follow a file's name"
            raise BadInput(f"line {number} of its series file: {cause}. Correct or remove the line.")
        queue.append((folder / words[0], int(option[1]) if option[1] else None))
    return queue


def _likeliest_levels(diff: Diff, tree: Tree) -> list[int]:
    found = {level: diff.files_found(tree, level) for level in diff.levels}
    return [level for level, count in found.items() if 0 < count == max(found.values())]


def _shared_prefix(patches: list[_Patch], tree: Tree) -> tuple[int, list[str]] | None:
    """The level of the first patch whose files are there, and what it takes off: a hint for those that only create."""
    for patch in patches:
        if levels := _likeliest_levels(patch.diff, tree):
            return levels[0], patch.diff.prefix(levels[0])
    return None


def _guess_level(diff: Diff, tree: Tree, hint: tuple[int, list[str]] | None) -> int:
    levels = _likeliest_levels(diff, tree)
    usual = diff.lowest_level == 1 or all(_USUAL_PREFIX.match(name) for name in diff.names)
    if usual and 1 in levels:
        return 1
    if levels:
        if rivals := [level for level in levels[1:] if not diff.apply(tree, level).complaint]:
            choices = " or ".join(f"`--strip {level}`" for level in (levels[0], *rivals))
            raise BadInput(f"{diff.names[0]} can mean more than one file of the checkout. Choose with {choices}.")
        return levels[0]
    if hint and hint[0] >= usual and hint[0] in diff.levels and diff.prefix(hint[0]) == hint[1]:
        return hint[0]
    if usual or len(diff.levels) == 1:
        return int(usual)
    if diff.only_creates:
        raise BadInput(
            f"it only creates files, so nothing shows where {diff.names[0]} belongs. "
            "Say with `--strip N` how many leading folders to take off its paths."
        )
    raise BadInput(
        f"the checkout has no {diff.names[0]}, whichever leading folders are taken off. "
        f"Check out the commit that the patch was made on.{_OF_ANOTHER_UPSTREAM}"
    )


def _apply(diff: Diff, tree: Tree, level: int, fuzz: bool) -> tuple[FileChanges, list[str]]:
    """The changes, and the places of the hunks that needed fuzz."""
    if level not in diff.levels:
        raise BadInput(
            f"its paths, such as {diff.names[0]}, do not allow `--strip {level}`. "
            f"Choose from {diff.levels[0]} to {diff.levels[-1]}."
        )
    exact = diff.apply(tree, level)
    if not exact.complaint and exact.has_offsets and diff.inserts_blindly:
        raise BadInput(
            "it inserts lines with no context, and the files have other line numbers than it expects, so their place "
            "is unknown. Check out the commit that it was made on, or make it again with context."
        )
    if not exact.complaint and exact.has_offsets and diff.lacks_context:
        if not fuzz:
            raise BadInput(
                "it has no context, and fits only at other lines than it names. Pass `--fuzz` to take the nearest "
                "that match, or check out the commit that it was made on."
            )
        return exact.files, [f"other lines of {path}" for path in exact.files]
    if not exact.complaint:
        return exact.files, []
    if not diff.apply(tree, level, "--reverse").complaint:
        raise BadInput("it is already applied. Check out the commit that it was made on, or leave it out.")
    fuzzed = diff.apply(tree, level, *FUZZ)
    if fuzzed.complaint:
        stripped = f" with `--strip {level}`" if level != 1 else ""
        advice = "Check out the commit that it was made on." + _OF_ANOTHER_UPSTREAM * (
            "No such file" in fuzzed.complaint
        )
        raise BadInput(f"it does not apply{stripped} ({fuzzed.complaint}). {advice}")
    places = diff.fuzzy_places(tree, level, fuzzed)
    if not fuzz:
        raise BadInput(
            f"it fits only if some of its context is ignored, at {', '.join(places)}. "
            "Pass `--fuzz` to take it there, or check out the commit that it was made on."
        )
    return fuzzed.files, places
