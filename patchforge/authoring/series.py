"""A folder of numbered patches and a `series` file, for git am, patch and quilt."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from patchforge.authoring.changeset import Changeset, require_text
from patchforge.authoring.mails import quote_message
from patchforge.authoring.scratch import commit_command, scratch_repository
from patchforge.support.errors import BadInput
from patchforge.support.files import decode, encode, file_sha256, write_atomically
from patchforge.workspace.trees import FileChange, Mode, with_changes, without_changes

# What an export wrote, in sha256sum's form. Comments in `series` would break `git am $(cat series)`.
STAMP_NAME = ".series.sha256"
_RECORD_LINE = re.compile(r"([0-9a-f]{64})  (series|[0-9]{4,}-[^/\0]+\.patch)")


class _Nothing:
    def read(self, path: str) -> None:
        return None

    def mode(self, path: str) -> Mode:
        return Mode.PLAIN


def write_series(folder: Path, changesets: Mapping[str, Changeset]) -> list[Path]:
    """Replaces an earlier export, and returns the patch files in order. One that changes nothing gets no file."""
    changing = {
        name: changeset
        for name, changeset in changesets.items()
        if any(change != change.reversed() for change in changeset.files.values())
    }
    if not changing:
        raise BadInput("none of the patches changes a file, so there is nothing to export. Name one that does.")
    names = [f"{number:04}-{re.sub(r'[^A-Za-z0-9._+-]', '-', name)}.patch" for number, name in enumerate(changing, 1)]
    files = dict(zip(names, _mails(changing), strict=True))
    try:
        _replace_export(folder, files | {"series": encode("".join(f"{name}\n" for name in names))})
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}. Name a folder that you can write to.") from error
    return [folder / name for name in names]


def _mails(changesets: Mapping[str, Changeset]) -> list[bytes]:
    first: dict[str, FileChange] = {}
    commits = []
    for name, changeset in changesets.items():
        require_text(changeset.files)
        for path, change in changeset.files.items():
            first.setdefault(path, change)
        about = changeset.description
        about = replace(about, summary=" ".join(about.summary.split()) or name, message=quote_message(about.message))
        after = with_changes(_Nothing(), changeset.files)
        commits.append(commit_command("series", after, changeset.files, description=about))
    base = without_changes(_Nothing(), first)
    with scratch_repository() as scratch:
        scratch.add_commits([commit_command("series", base, first), *commits])
        options = ["--no-renames", "--zero-commit", "--no-signature", "--no-numbered", "--numbered-files"]
        scratch.git.output("format-patch", *options, f"-{len(commits)}", "refs/heads/series")
        mails = [(scratch.folder / str(number)).read_bytes() for number in range(1, len(commits) + 1)]
    # Git leaves a path with spaces bare here, where patch cannot tell its end.
    return [re.sub(rb"(?m)^diff --git a/(?=.* .* )(.+) b/\1$", rb'diff --git "a/\1" "b/\1"', mail) for mail in mails]


def _replace_export(folder: Path, files: Mapping[str, bytes]) -> None:
    earlier = _read_record(folder)
    wanted = {(hashlib.sha256(data).hexdigest(), name) for name, data in files.items()}
    ours, earlier_names = earlier | wanted, {name for _, name in earlier}
    for name in sorted(earlier_names | files.keys()):
        file = folder / name
        if file.is_symlink() or (file.exists() and not (file.is_file() and (file_sha256(file), name) in ours)):
            cause = "was edited after it was exported" if name in earlier_names else "is not from an earlier export"
            raise BadInput(f"{file} {cause}, so nothing was written. Move it away, or export to another folder.")
    _write_record(folder, ours)  # So that an interrupted export can be run again.
    for name, data in files.items():
        write_atomically(folder / name, data)
    for name in earlier_names - files.keys():
        (folder / name).unlink(missing_ok=True)
    _write_record(folder, wanted)


def _read_record(folder: Path) -> set[tuple[str, str]]:
    file = folder / STAMP_NAME
    lines = [_RECORD_LINE.fullmatch(line) for line in decode(file.read_bytes()).splitlines()] if file.exists() else []
    if not all(lines):
        raise BadInput(f"{file} is not as an export wrote it, so nothing was written. Export to another folder.")
    return {(line[1], line[2]) for line in lines if line}


def _write_record(folder: Path, entries: set[tuple[str, str]]) -> None:
    lines = [f"{sha}  {name}\n" for sha, name in sorted(entries, key=lambda entry: entry[::-1])]
    write_atomically(folder / STAMP_NAME, encode("".join(lines)))
