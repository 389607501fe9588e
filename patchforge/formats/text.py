"""Text as people really save it: any BOM, UTF-16 from PowerShell, CRLF, terminal colours."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from patchforge.support.errors import BadInput

MAX_BYTES = 64 << 20

_COLOUR = re.compile(r"(?:\x1b|←)\[[0-9;]*[A-Za-z]")
# How UTF-8's plus-minus sign comes out of the Windows consoles' code pages.
_PLUS_MINUS = re.compile("┬▒|Â±|\ufffd|\\+/-")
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
    if path.stat().st_size > limit:
        raise Unreadable(
            None, f"it is over the limit of {limit >> 20} MiB. Split it, or check that it is the right file."
        )
    with path.open("rb") as stream:
        head = stream.read(1 << 16)
    return path.open(encoding=_encoding(head), errors="replace")


def _encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head:
        for encoding, zeros in (("utf-16-le", head[1:200:2]), ("utf-16-be", head[0:200:2])):
            if zeros.count(0) > 0.9 * len(zeros):
                return encoding
        raise Unreadable(1, "this is a binary file, not text. Save it as CSV or plain text.")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    with open_text(path, limit) as stream:
        text = stream.read(limit)
    if not text.strip():
        raise Unreadable(1, "the file is empty. Check that the program's output was redirected into it.")
    return text


def clean_lines(text: str) -> list[str]:
    plain = _PLUS_MINUS.sub("±", _COLOUR.sub("", text)).replace("\ufeff", "").replace("\xa0", " ")
    return re.split(r"\r\n|\r|\n", plain.replace("\x1a", ""))


def last_trouble(lines: list[str]) -> tuple[int, str] | None:
    """The line numbers and text of the errors with which a log ends."""
    found = [(number, line.strip()) for number, line in enumerate(lines, 1) if _TROUBLE.search(line)]
    found = [(number, line) for number, line in found if not line.startswith(("/", "|", "{", '"'))][-3:]
    return (found[0][0], " / ".join(line[:200] for _, line in found)) if found else None
