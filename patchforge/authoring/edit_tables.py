"""Work out the `[[edits]]` tables that spell a list of edits, as near as possible to those that a manifest has."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from patchforge.authoring.quoting import as_template
from patchforge.patching.manifest import PLACEHOLDER_KEYS, Edit, Fact

_DEFAULTS = {it.name: it.default for kind in (Edit, Fact) for it in msgspec.structs.fields(kind)}

# A table as TOML has it.
Keys = dict[str, Any]
# An edit for the manifest, with the number of the loaded one whose place it takes.
Entry = tuple[int | None, Edit]


def keys_of(place: Edit | Fact, default_file: str) -> Keys:
    implied = _DEFAULTS | {"file": default_file}
    return {key: value for key, value in msgspec.to_builtins(place).items() if key != "each" and value != implied[key]}


def commonest_file(edits: Sequence[Edit]) -> str:
    """Empty unless a default would save repeating it."""
    return next((file for file, count in Counter(edit.file for edit in edits).most_common(1) if count > 1), "")


def origins(tables: Sequence[Keys]) -> list[int]:
    """For each loaded edit, the number of its table."""
    return [number for number, table in enumerate(tables) for _ in next(iter(table.get("each", {}).values()), [0])]


def tables_for(
    tables: Sequence[Keys], old: Sequence[Edit], entries: Sequence[Entry], default_file: str
) -> list[tuple[int | None, Keys]]:
    """Each with the number of the table that it takes over. A loop is split where its turns no longer agree."""
    table_of = origins(tables)

    def spelling(entry: Entry) -> tuple[int | None, Keys]:
        number, edit = entry
        if number is None:
            return None, keys_of(edit, default_file)
        return table_of[number], _changed(tables[table_of[number]], old[number], edit, default_file)

    result: list[tuple[int | None, Keys]] = []
    taken = set()
    for (origin, keys), run in itertools.groupby(entries, spelling):
        numbers = [number for number, _ in run]
        if origin is None:
            result += [(None, keys)] * len(numbers)
            continue
        for name in keys.get("each", ()):
            keys = keys | {"each": {name: [old[number].turn[name] for number in numbers if number is not None]}}
        result.append((None if origin in taken else origin, keys))
        taken.add(origin)
    return result


def _changed(table: Mapping[str, Any], old: Edit, new: Edit, default_file: str) -> Keys:
    """Keys whose value stays keep their spelling, placeholders and all."""
    before, after = keys_of(old, default_file), keys_of(new, default_file)
    keys = {key: value for key, value in table.items() if key in after or key not in before}
    for key, value in after.items():
        if before.get(key) != value:
            keys[key] = as_template(value) if "each" in table and key in PLACEHOLDER_KEYS else value
    return keys
