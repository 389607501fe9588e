"""Apply records: what each patch wrote into a checkout, kept outside its work tree.

A record is a hint about the bytes that it saw. `presence` decides what the files hold now.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from patchforge.cxx.source import split_lines
from patchforge.patching.catalog import Values
from patchforge.patching.manifest import Value
from patchforge.patching.tracing import changed_hunks
from patchforge.support.errors import BadInput
from patchforge.workspace.trees import FileChange, FileChanges, Mode

FORMAT = 2
FILE_NAME = "applied.json"
# Records without files, of patches that were taken out, so that `rebase` can bring them back as they were.
SHELF_FILE_NAME = "reverted.json"
# While this file exists, only `rebase` writes to the checkout.
REBASE_FILE_NAME = "rebase.json"
REBASE_UNDER_WAY = "a rebase is under way. End it with `patchforge rebase --continue` or `--abort`."


@dataclass(frozen=True)
class Record:
    """One patch as it was written."""

    parameters: Values
    files: FileChanges
    # Applied only because another patch requires it, so reverted along with that one.
    implied: bool = False
    # The commit that was checked out then.
    head: str | None = None


def load_records(state_dir: Path, name: str = FILE_NAME) -> dict[str, Record]:
    path = state_dir / name
    return parse_records(path.read_bytes(), path) if path.exists() else {}


def parse_records(stored: bytes | str, path: Path) -> dict[str, Record]:
    try:
        document = json.loads(stored)
        if document["format"] > FORMAT:
            raise BadInput(f"{path} was written by a newer patchforge. Upgrade patchforge to use it.")
        versions = {file: _unpacked(chain) for file, chain in document.get("versions", {}).items()}
        return {name: _record(entry, versions) for name, entry in document["patches"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise BadInput(
            f"{path} is damaged ({error}). Move it aside: patches are then recognised from the code itself."
        ) from error


def dump_records(records: Mapping[str, Record]) -> str | None:
    """The standard library's JSON, because it alone carries bytes that are not UTF-8."""
    versions: dict[str, dict[str, int]] = {}

    def number(path: str, text: str | None) -> int | None:
        known = versions.setdefault(path, {})
        return None if text is None else known.setdefault(text, len(known))

    patches = {
        name: {
            "parameters": dict(record.parameters),
            "files": {
                path: {
                    "before": number(path, change.before),
                    "after": number(path, change.after),
                    "modes": [change.mode_before, change.mode_after],
                }
                for path, change in record.files.items()
            },
            "implied": record.implied,
            "head": record.head,
        }
        for name, record in records.items()
    }
    packed = {path: _packed(list(known)) for path, known in versions.items()}
    return json.dumps({"format": FORMAT, "patches": patches, "versions": packed}) if records else None


def _record(entry: Any, versions: Mapping[str, list[str]]) -> Record:
    def text(path: str, stored: Any) -> str | None:
        """Format 1 holds each text itself, and format 2 its number."""
        found: str | None = stored if stored is None or isinstance(stored, str) else versions[path][stored]
        return found

    files = {
        path: FileChange(text(path, item["before"]), text(path, item["after"]), *map(Mode, item.get("modes", ())))
        for path, item in entry["files"].items()
    }
    parameters = msgspec.convert(entry["parameters"], dict[str, Value])
    return Record(parameters, files, bool(entry.get("implied")), msgspec.convert(entry.get("head"), str | None))


def _packed(texts: list[str]) -> list[list[tuple[int, int, str]]]:
    """Each version of a file as the runs of lines that it replaces in the one before."""
    chain = []
    for previous, text in zip(["", *texts], texts, strict=False):
        lines = split_lines(text)
        chain.append([(a, b, "".join(lines[c:d])) for a, b, c, d in changed_hunks(previous, text)])
    return chain


def _unpacked(chain: Any) -> list[str]:
    texts: list[str] = []
    lines: list[str] = []
    for replacements in chain:
        for start, end, text in reversed(replacements):
            lines[start:end] = split_lines(text)
        texts.append("".join(lines))
    return texts
