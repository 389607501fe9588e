"""Spell literal text and values so that Jinja and TOML give them back as they are."""

import re

import tomli_w

from patchforge.support.errors import BadInput
from patchforge.support.files import decode


def as_template(text: str) -> str:
    """Jinja that renders to this text. It would otherwise read `{{` as its own, and unify line ends."""
    special = r"\{(?=[{%#\r\ufeff])|[\r\ufeff]"
    return re.sub(special, lambda found: '{{ "' + found[0].encode("unicode_escape").decode() + '" }}', text)


def as_toml(key: str, value: object) -> str:
    """One assignment, with its line end."""
    # A multi-line TOML string would lose its carriage returns.
    has_lines = "\n" in str(value).rstrip("\n") or key != "text"
    if isinstance(value, dict):
        text = _on_one_line(key, value) + "\n"
    else:
        text = tomli_w.dumps({key: value}, multiline_strings=has_lines and "\r" not in str(value))
    if text != decode(text.encode(errors="replace")):
        raise BadInput("the changed lines or their neighbours are not UTF-8. Convert that file first.")
    return text


def _on_one_line(key: str, value: object) -> str:
    return tomli_w.dumps({key: 0}).removesuffix("0\n") + _inline(value)


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_on_one_line(*pair) for pair in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")
