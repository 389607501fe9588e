"""A patch folder while it is being written or rewritten. Comments and layout in `patch.toml` stay as they are."""

import re
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from patchforge.authoring.edit_tables import Entry, Keys, commonest_file, keys_of, origins, tables_for
from patchforge.authoring.quoting import as_template, as_toml
from patchforge.patching.catalog import Patch, load_patch
from patchforge.patching.manifest import Edit
from patchforge.support import tomlfile
from patchforge.support.files import decode, encode

MANIFEST = "patch.toml"
# Stands for a table's header while tables are added and dropped around it. TOML cannot hold a NUL.
_HEADER_MARK = re.compile(r"((?:^[ \t]*#.*\n)*)\0(\d+)\0([ \t]*\[\[.*?\]\])", re.MULTILINE)
_STRING_OR_COMMENT = re.compile(r"""(?s)"{3}(?:\\.|.)*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"])*"|'[^']*'|(#[^\n]*)""")


class Draft:
    """The files of a patch folder, by their paths in it."""

    def __init__(self, name: str, files: Mapping[str, str]) -> None:
        self.name = name
        self.files = dict(files)
        self._has_crlf = "\r\n" in files[MANIFEST]
        self.files[MANIFEST] = files[MANIFEST].replace("\r\n", "\n").rstrip("\n") + "\n"

    @classmethod
    def of(cls, patch: Patch) -> "Draft":
        return cls(patch.name, {**_files_in(patch.folder), MANIFEST: tomlfile.read(patch.folder / MANIFEST)})

    @classmethod
    def new(cls, name: str, keys: Mapping[str, object], edits: Sequence[Edit]) -> "Draft":
        """The edits' texts are literal."""
        file = commonest_file(edits)
        keys = {**keys, "file": file} if file else keys
        draft = cls(name, {MANIFEST: "".join(as_toml(key, value) for key, value in keys.items())})
        draft.add("edits", edits, file)
        return draft

    def add(self, kind: str, edits: Sequence[Edit], default_file: str = "") -> None:
        """Edits with literal text, as tables of that name at the end."""
        for number, edit in enumerate(edits, 1):
            self.add_table(f"[[{kind}]]", keys_of(self.stored(edit, number), default_file))

    @contextmanager
    def loaded(self) -> Iterator[Patch]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, self.name).resolve()
            for path, text in self.writes(folder).items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(encode(text or ""))
            yield load_patch(folder)

    def writes(self, folder: Path, *, dropping: Sequence[str] = ()) -> dict[Path, str | None]:
        """What turns `folder` into this draft. The manifest comes after the templates that it names."""
        manifest = self.files[MANIFEST].replace("\n", "\r\n" if self._has_crlf else "\n")
        texts = {folder / name: text for name, text in self.files.items() if name != MANIFEST}
        return {**texts, folder / MANIFEST: manifest, **{folder / name: None for name in dropping}}

    def set(self, key: str, value: object) -> None:
        """An empty value removes the key."""
        document = tomlkit.parse(self.files[MANIFEST])
        if value:
            _assign(document, {key: value}, beside="target")
        else:
            document.pop(key, None)
        self.files[MANIFEST] = document.as_string()

    def add_table(self, header: str, keys: Keys) -> None:
        self.files[MANIFEST] += f"\n{_table(keys, header)}"

    def stored(self, edit: Edit, number: int, template: str | None = None) -> Edit:
        """An edit with literal text as a manifest holds it: one line in place, and more in a template file."""
        text = edit.text and as_template(edit.text)
        if text is None or (text.count("\n") <= 1 and not template and text == decode(text.encode(errors="replace"))):
            return msgspec.structs.replace(edit, text=text)
        stem = re.sub(r"[^\w.-]", "_", f"{edit.function or Path(edit.file).stem}"[:60] + Path(edit.file).suffix)
        while not template:
            template = None if (name := f"{number:02}-{stem}.j2") in self.files else name
            number += 1
        self.files[template] = text
        return msgspec.structs.replace(edit, text=None, template=template)

    def table_numbers(self) -> list[int]:
        """For each loaded edit, the number of the table that it comes from."""
        return origins(tomllib.loads(self.files[MANIFEST])["edits"])

    def set_edits(self, old: Sequence[Edit], entries: Sequence[Entry]) -> None:
        """Entries that take the place of old edits come in the order of those."""
        written = tomllib.loads(self.files[MANIFEST])
        file = written.get("file", "")
        self._set_tables(written["edits"], tables_for(written["edits"], old, entries, file))

    def _set_tables(self, old: Sequence[Keys], wanted: Sequence[tuple[int | None, Keys]]) -> None:
        document = tomlkit.parse(self.files[MANIFEST])
        if not isinstance(document["edits"], tomlkit.items.AoT):
            del document["edits"]
            self.files[MANIFEST] = document.as_string() + "".join(f"\n{_table(keys)}" for _, keys in wanted)
            return
        kept = {number: keys for number, keys in wanted if number is not None}
        added: dict[int, str] = {}  # By the number of the table that they go above.
        following = len(old)
        for number, keys in reversed(wanted):
            if number is None:
                added[following] = f"{_table(keys)}\n{added.get(following, '')}"
            following = following if number is None else number
        remarks = {}
        tables: Any = document["edits"]
        for number, table in enumerate(tables):
            table.trivia.indent = f"\0{number}\0{table.trivia.indent}"
            remarks[number] = _rewrite(table, old[number], kept.get(number, {}))

        def header(found: re.Match[str]) -> str:
            number = int(found[2])
            return added.get(number, "") + found[1] + remarks[number] + (found[3] if number in kept else "")

        text = _HEADER_MARK.sub(header, document.as_string()).rstrip("\n") + "\n"
        text = f"{text}\n{added[len(old)][:-1]}" if len(old) in added else text
        tidied = re.sub(r"\n{3,}(?=\[\[|#)", "\n\n", text)
        self.files[MANIFEST] = tidied if tomllib.loads(tidied) == tomllib.loads(text) else text

    def keep_as_earlier(self, patch: Patch) -> None:
        """Add a copy of the patch as it was, which other patches' bases and other checkouts may need."""
        number = next(n for n in range(1, len(self.files) + 2) if f"earlier/{n}/{MANIFEST}" not in self.files)
        old = Draft.of(patch)
        if patch.manifest.earlier:
            old.set("earlier", [])
        for name, text in old.files.items():
            if not name.startswith(tuple(f"{folder}/" for folder in patch.manifest.earlier)):
                self.files[f"earlier/{number}/{name}"] = text
        self.set("earlier", [*patch.manifest.earlier, f"earlier/{number}"])


def _files_in(folder: Path) -> dict[str, str]:
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.as_posix(): decode((folder / path).read_bytes()) for path in paths if ".git" not in path.parts}


def _table(keys: Keys, header: str = "[[edits]]") -> str:
    return f"{header}\n" + "".join(as_toml(key, value) for key, value in keys.items())


def _rewrite(table: Any, before: Keys, after: Keys) -> str:
    """Returns the comments that lost their place, as lines."""
    changed = {key: value for key, value in after.items() if before.get(key) != value}
    comments = Counter(_comments(table.as_string()))
    is_loop_inline = isinstance(table.get("each"), tomlkit.items.InlineTable)
    for key in before:
        if key not in after or (key == "each" and key in changed and not is_loop_inline):
            del table[key]
    _assign(table, changed, beside=["", *(key for key in table if key != "each")][-1])
    return "".join(f"{text}\n" for text in (comments - Counter(_comments(table.as_string()))).elements())


def _comments(toml: str) -> list[str]:
    return [comment for comment in _STRING_OR_COMMENT.findall(toml) if comment]


def _assign(table: Any, values: Mapping[str, object], *, beside: str) -> None:
    """A new key goes right below `beside`: at the table's end it would come after the next table's comments."""
    for key, value in values.items():
        if key in table:
            table[key] = tomlkit.parse(as_toml(key, value)).item(key)
    for key, value in values.items():
        if key not in table:
            table.item(beside).trivia.trail += as_toml(key, value)
