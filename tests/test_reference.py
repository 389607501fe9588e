"""docs/reference.md has every key of the schemas, and docs/patches.md has examples that load."""

import re
from collections.abc import Iterator

import msgspec.inspect as schema
import pytest

from patchforge.patching.catalog import load_patch
from patchforge.patching.manifest import Manifest, Place
from patchforge.support import tomlfile
from patchforge.workspace.config import Config
from patchforge.workspace.targets import Target
from tests.helpers import ROOT

_, *PARTS = re.split(r"(?m)^#+ (.*)\n", (ROOT / "docs/reference.md").read_text())
SECTIONS = {heading.lower(): text for heading, text in zip(PARTS[::2], PARTS[1::2], strict=True) if "\n- `" in text}
EXAMPLES = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/patches.md").read_text())


def tables_in(node) -> Iterator[schema.StructType]:
    if isinstance(node, schema.StructType):
        yield node
        inner = [field.type for field in node.fields]
    else:
        inner = [getattr(node, name, None) for name in ("item_type", "value_type")]
        inner += [*getattr(node, "types", ()), *getattr(node, "item_types", ())]
    for child in filter(None, inner):
        yield from tables_in(child)


def heading_of(table):
    """A table's section is headed with the words of its class's name."""
    return "configuration" if table.cls is Config else re.sub(r"\B(?=[A-Z])", " ", table.cls.__name__).lower()


TABLES = {heading_of(table): table for top in (Manifest, Target, Config) for table in tables_in(schema.type_info(top))}


def test_there_is_a_section_for_each_table_and_no_other():
    assert SECTIONS.keys() == TABLES.keys()


@pytest.mark.parametrize("heading", TABLES)
def test_a_section_has_its_tables_keys_and_says_which_are_required(heading):
    table, text = TABLES[heading], SECTIONS[heading]
    if issubclass(table.cls, Place) and table.cls is not Place:
        text += SECTIONS["place"]
    documented = sorted((key, bool(mark)) for key, mark in re.findall(r"(?m)^- `(\w+)`( \(required)?", text))
    assert documented == sorted((field.encode_name, field.required) for field in table.fields)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_load(example, tmp_path):
    (tmp_path / "patch.toml").write_text(example)
    if example.startswith("target"):
        assert all(edit.file.endswith("mmq.cuh") for edit in load_patch(tmp_path).manifest.edits)
    else:
        assert tomlfile.load(tmp_path / "patch.toml", Target).layouts
