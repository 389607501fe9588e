"""A command's answer: text for people, or one JSON document."""

import json
from collections.abc import Callable

import click
import msgspec

from patchforge.support.progress import printable

_answered = False


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def has_answered() -> bool:
    return _answered


def print_json(document: object) -> None:
    global _answered
    _answered = True
    print(json.dumps(msgspec.to_builtins(document, enc_hook=str), indent=2))


def answer(document: object, text: str | Callable[[], None]) -> None:
    if wants_json():
        print_json(document)
    elif callable(text):
        text()
    elif text:
        print(printable(text))
