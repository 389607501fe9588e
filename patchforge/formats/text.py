"""Text as people really save it: any BOM, UTF-16 from PowerShell, CRLF, terminal colours."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO, cast

from patchforge.support.decoding import as_windows_1252, text_stream
from patchforge.support.errors import BadInput

MAX_BYTES = 64 << 20
_HEAD_BYTES = 1 << 16

_COLOUR = re.compile(r"(?:\x1b|←)\[[0-9;]*[A-Za-z]")
_TROUBLE = re.compile(r"error|fail|abort|terminate|exception|fault|killed|what\(\)|out of memory", re.IGNORECASE)


class Unreadable(BadInput):
    """The text is not what its reader expects. Whoever knows the file's name adds it."""

    def __init__(self, line: int | None, cause: str) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise BadInput(f"{path}: {error}") from error


def open_text(path: Path, limit: int = MAX_BYTES) -> TextIO:
    """Reads no more than the file's head before the caller does. `limit` is in bytes."""
    if path.stat().st_size > limit:
        raise _too_large(limit)
    with ExitStack() as on_failure:
        raw = on_failure.enter_context(cast(io.BufferedReader, path.open("rb", _HEAD_BYTES)))
        stream = text_stream(raw, as_windows_1252(str(path)))
        above, nul, _ = raw.peek().decode(stream.encoding, "ignore").partition("\0")
        if nul and stream.encoding != "utf-16":  # A UTF-16 mark has settled that it is text.
            cause = "a NUL byte, so this is a binary file, or text in two encodings"
            raise Unreadable(above.count("\n") + 1, f"{cause}. Save it as CSV or plain text, in UTF-8.")
        on_failure.pop_all()
    return stream


def _too_large(limit: int) -> Unreadable:
    return Unreadable(None, f"it is over the limit of {limit >> 20} MiB. Split it, or check that it is the right file.")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    with open_text(path, limit) as stream:
        text = stream.read() if path.is_file() else stream.read(limit + 1)  # A pipe has no size to check before.
    if len(text) > limit:
        raise _too_large(limit)
    if not text or text.isspace():
        raise Unreadable(1, "the file is empty. Check that the program's output was redirected into it.")
    return text


def clean_lines(text: str) -> list[str]:
    plain = _COLOUR.sub("", text).replace("\ufeff", "").replace("\xa0", " ")
    return re.split(r"\r\n|\r|\n", plain.replace("\x1a", ""))


def last_trouble(lines: list[str]) -> tuple[int, str] | None:
    """The line numbers and text of the errors with which a log ends."""
    found = [(number, line.strip()) for number, line in enumerate(lines, 1) if _TROUBLE.search(line)]
    found = [(number, line) for number, line in found if not line.startswith(("/", "|", "{", '"'))][-3:]
    return (found[0][0], " / ".join(line[:200] for _, line in found)) if found else None
