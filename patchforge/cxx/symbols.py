"""C++ kernel names: demangling, and taking one apart."""

import ctypes
import re
from collections.abc import Mapping
from functools import cache

from patchforge.support import process


@cache
def _demangler() -> "ctypes.CDLL | None":
    for name in ("libstdc++.so.6", "libc++abi.dylib"):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        return library
    return None


@cache
def demangle(name: str) -> str:
    name = re.sub(r"(?:\.kd| ?\[clone [^]]*\])+$", "", name.strip())
    if not name.startswith("_Z"):
        return name
    if library := _demangler():
        function = library["__cxa_demangle"]
        function.restype = ctypes.c_char_p  # The few bytes that it allocates are cached for good.
        if plain := function(name.encode(errors="replace"), None, None, None):
            return str(plain.decode())
    return process.output_of(["c++filt", name]) or name


@cache
def split_name(name: str) -> tuple[str, tuple[str, ...]]:
    """The bare function name and its template arguments, each in one spelling."""
    text = re.sub(r"\(anonymous namespace\)|<unnamed>", "", demangle(name))
    head = re.match(r"[^<(]*", text)
    assert head
    bare = (head[0].replace("::", " ").split() or [text])[-1]
    return bare, tuple(map(spelling, template_list(text[head.end() :])))


def template_list(text: str) -> list[str]:
    """The items in the angle brackets that the text starts with, if it does."""
    items, depth, start = [], 0, 1
    for index, character in enumerate(text if text.startswith("<") else ""):
        depth += (character in "<(") - (character in ">)")
        if depth == 0 or (depth == 1 and character == ","):
            items.append(text[start:index])
            start = index + 1
        if depth == 0:
            break
    return items


def spelling(argument: str) -> str:
    """Profilers differ: `false`, `(bool)0` and `0` are one value, as are `uint8_t` and `unsigned char`."""
    plain = re.sub(r"^\([^)]*\)\s*", "", " ".join(argument.split()))
    plain = re.sub(r"^(-?\d+)[uUlL]+$", r"\1", plain)
    return {"false": "0", "true": "1", "uint8_t": "unsigned char"}.get(plain, plain)


def short_name(name: str) -> str:
    """Without return type, namespaces and call arguments."""
    text = re.sub(r"\(anonymous namespace\)::", "", demangle(name)).removeprefix("void ")
    depth = 0
    for index, character in enumerate(text):
        depth += (character == "<") - (character == ">")
        if character == "(" and depth == 0:
            text = text[:index]
            break
    return re.sub(r"^(?:\w+::)+", "", text)


def enumerators(text: str) -> dict[str, str]:
    """By how a symbol spells each, such as `(color)2`. After a value that is no plain number, the rest are unknown."""
    found: dict[str, str] = {}
    for name, body in re.findall(r"\benum\s+(?:class\s+)?(\w+)\s*(?::[\w: ]+)?\s*\{([^}]*)\}", text):
        value: int | None = -1
        for item in filter(None, map(str.strip, re.sub(r"//.*|(?s:/\*.*?\*/)", "", body).split(","))):
            word, _, given = map(str.strip, item.partition("="))
            following = None if value is None or given else value + 1
            value = (int(given) if re.fullmatch(r"0|[1-9]\d*", given) else following) if word.isidentifier() else None
            if value is not None:
                found.setdefault(f"({name}){value}", word)
    return found


def with_enumerators(name: str, known: Mapping[str, str]) -> str:
    return re.sub(r"\((?:\w+::)*(\w+)\)(\d+)", lambda it: known.get(f"({it[1]}){it[2]}", it[0]), name)
