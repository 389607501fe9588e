"""Make a manifest name the files that upstream has renamed by their new paths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import tomlkit

from patchforge.authoring.drafts import MANIFEST, Draft
from patchforge.authoring.quoting import as_template
from patchforge.patching.expansion import Turn
from patchforge.patching.manifest import files_named
from patchforge.patching.render import Renderer

# From a file's old path in the checkout to its new one.
Renames = Mapping[str, str]

# The keys under which tables with a `file` stand, apart from the facts, whose names are the author's.
_HOLDERS = ("edits", "marks", "witness", "mutations", "measuring", "both_arms", "patched_arm", "harness", "lift")


def renamed(renderer: Renderer, renames: Renames) -> Renderer:
    """For the patch as it reads after the renames, or this very one if it names none of those files."""
    patch = renderer.patch
    if not any(renderer.path_of(file) in renames for file in files_named(patch.manifest)):
        return renderer
    with renamed_draft(renderer, renames).loaded() as moved:
        return replace(renderer, patch=replace(patch, manifest=moved.manifest))


def renamed_draft(renderer: Renderer, renames: Renames) -> Draft:
    draft = Draft.of(renderer.patch)
    if renames:
        document = tomlkit.parse(draft.files[MANIFEST])
        for table, turns in list(_tables(document, [{}])):
            if "file" in table and (file := _file_key(renderer, renames, str(table["file"]), turns)):
                table["file"] = file
        draft.files[MANIFEST] = document.as_string()
    return draft


def _tables(table: Any, turns: Sequence[Turn]) -> Iterator[tuple[Any, Sequence[Turn]]]:
    """This table and those in it, each with the turns of the loops that it is in."""
    for name, items in table.get("each", {}).items():
        turns = [{**turn, name: item} for turn in turns for item in items.unwrap()]
    yield table, turns
    for held in (*(table[key] for key in _HOLDERS if key in table), *table.get("facts", {}).values()):
        for inner in held if isinstance(held, list) else [held]:
            yield from _tables(inner, turns)


def _file_key(renderer: Renderer, renames: Renames, written: str, turns: Sequence[Turn]) -> str | None:
    """The new value of a `file`, if it needs one. Only in a loop is it Jinja."""
    if not turns[0]:
        return _new_name(renderer, renames, written)
    names = [_new_name(renderer, renames, renderer.patch.templates.text(written, turn)) for turn in turns]
    if len(set(names)) == 1:
        return names[0] and as_template(names[0])
    # The items stay as they are, since texts and the look-ups of facts use them too.
    branches = [
        "if " + " and ".join(f"{key} == {item!r}" for key, item in turn.items()) + " %}" + as_template(name)
        for turn, name in zip(turns, names, strict=True)
        if name
    ]
    return "{% " + "{% el".join(branches) + "{% else %}" + written + "{% endif %}"


def _new_name(renderer: Renderer, renames: Renames, file: str) -> str | None:
    path, root = renames.get(renderer.path_of(file)), renderer.layout.root
    is_under_root = path and file.startswith("{root}") and path.startswith(root)
    return "{root}" + path.removeprefix(root) if path and is_under_root else path and renderer.file_for(path)
