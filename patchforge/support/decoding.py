"""The one place where the bytes of a file that someone saved become text."""

import json
from dataclasses import dataclass

from patchforge.support.progress import warn_once

_CODE_PAGES = ("cp1252", "latin-1")


@dataclass(frozen=True)
class Decoded:
    """A file's text, and the encoding that it was in."""

    text: str
    encoding: str


def unicode_text(data: bytes, errors: str) -> str:
    """For formats that are Unicode by definition: UTF-8 or UTF-16, with or without a byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


def decoded(data: bytes, source: str) -> Decoded:
    """For logs and tables, which a spreadsheet may also have saved in Windows' code page.

    The encodings are named, because libraries that guess freely take some valid UTF-8 for a code page.
    """
    if not data:  # The library takes an empty text for a failure.
        return Decoded("", "utf-8")
    from bs4.dammit import UnicodeDammit  # Importing it would be a quarter of `status`.

    found = UnicodeDammit(data, user_encodings=(json.detect_encoding(data), *_CODE_PAGES))
    if found.original_encoding in _CODE_PAGES and b"\0" not in data:
        warn_once(f"{source} is not UTF-8, so it was read as Windows-1252. If a name looks wrong, save it as UTF-8.")
    return Decoded(found.unicode_markup or "", found.original_encoding or "utf-8")
