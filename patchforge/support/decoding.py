"""The one place where the bytes of a file that someone saved become text."""

import codecs
import io
import json
from functools import cache
from typing import TextIO

from patchforge.support.progress import warn_once


def text_stream(stream: io.BufferedReader, errors: str, *, newline: str | None = None) -> TextIO:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. `errors` and `newline` are as for `open`.

    The library goes by the first four bytes, which works for any text that starts in ASCII. Libraries that guess
    from the content take some valid UTF-8 for a code page, and coloured logs for binary files.
    """
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors, newline)


def text_of(data: bytes, errors: str) -> str:
    """As `text_stream`, with the line ends kept."""
    return text_stream(io.BufferedReader(io.BytesIO(data)), errors, newline="").read()


@cache
def as_windows_1252(source: str) -> str:
    """A value for `errors`: bytes that are not Unicode mean what they do to a spreadsheet, with one warning."""
    name = f"patchforge.windows-1252.{source!a}"

    def read_stray_bytes(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeDecodeError)
        warn_once(
            f"{source} has bytes that are not {error.encoding.upper()}, which were read as Windows-1252. "
            "If a name looks wrong, save it as UTF-8."
        )
        return error.object[error.start : error.end].decode("cp1252", "replace"), error.end

    codecs.register_error(name, read_stray_bytes)
    return name
