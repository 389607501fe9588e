"""Read a TOML file into a typed value, with errors that name the file, the key and the likely fix."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect as schema

from patchforge.support.decoding import unicode_text
from patchforge.support.errors import BadInput, suggest

MAX_BYTES = 8 << 20

T = TypeVar("T")


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of everything that is read from TOML."""


def read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Is it the right file?")
        return unicode_text(path.read_bytes(), "strict")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "ignore").count("\n") + 1
        cause = f"line {line} is not {error.encoding.upper()}"
        raise BadInput(f"{path} is not valid TOML: {cause}. Save the file as UTF-8.") from error


def load(path: Path, kind: type[T]) -> T:
    try:
        document = tomllib.loads(read(path))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}. Correct it there.") from error
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}: {_with_the_key(_explain(str(error), kind), document, kind)}") from error


def _with_the_key(message: str, document: dict[str, Any], kind: type) -> str:
    """msgspec does not say which entry of a table of tables is wrong."""
    if found := re.search(r"`(\w+)\[\.\.\.\]", message):
        for key, value in document.get(found[1], {}).items():
            try:
                msgspec.convert(document | {found[1]: {key: value}}, kind)
            except msgspec.ValidationError:
                return message.replace(found[0], f"`{found[1]}.{key}", 1)
    return message


def _explain(message: str, kind: type) -> str:
    problem, _, where = message.partition(" - at `$")
    where = where.rstrip("`").lstrip(".")
    expected = _type_at(schema.type_info(kind), where)
    place = f"in `{where}`" if where else "at the top level"
    if (unknown := re.search(r"unknown field `(.*)`", problem)) and isinstance(expected, schema.StructType):
        if unknown[1][:1].isdigit():
            return f"unknown key `{unknown[1]}` {place}. If it is the end of a name with a dot, put the name in quotes."
        known = (field.encode_name for field in expected.fields)
        return f"unknown key `{unknown[1]}` {place}. {suggest(unknown[1], known)}"
    if missing := re.search(r"missing required field `(.*)`", problem):
        return f"the key `{missing[1]}` is missing {place}. Add it."
    if (bad := re.search(r"enum value '(.*)'", problem)) and isinstance(expected, schema.LiteralType):
        return f"`{where}` cannot be '{bad[1]}'. {suggest(bad[1], map(str, expected.values))}"
    if problem.startswith("Expected"):
        return f"{place}: {problem}. Give it a value of that type."
    return f"{place}: {problem}"


def _type_at(node: schema.Type, where: str) -> schema.Type:
    for step in re.findall(r"\w+|\[[^]]*\]", where):
        if isinstance(node, schema.StructType):
            node = next((field.type for field in node.fields if field.encode_name == step), node)
        elif isinstance(node, schema.DictType):
            node = node.value_type
        elif isinstance(node, schema.CollectionType):
            node = node.item_type
        if isinstance(node, schema.UnionType):
            node = node.types[0]
    return node
