"""Text as people really save it: any BOM, UTF-16 from PowerShell, CRLF, terminal colours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from patchforge.support.decoding import Decoded, decoded
from patchforge.support.errors import BadInput

MAX_BYTES = 64 << 20
_HEAD_BYTES = 1 << 16

_COLOUR = re.compile(r"(?:\x1b|←)\[[0-9;]*[A-Za-z]")
_TROUBLE = re.compile(
    r"error|fail|abort|terminate|exception|(?<!de)fault|killed|what\(\)|out of memory|core dumped|GPU Hang|GGML_ASSERT",
    re.IGNORECASE,
)
# What ggml says as it aborts.
ABORT = re.compile(r"(?=\S{0,300}(?:ggml|llama))\S{1,300}\.(?:c|cpp|cuh?|m):\d+: (?!\d|error|warning|note)")
_FATAL = re.compile(
    r"terminate called|what\(\):|core dumped|Segmentation fault|GPU Hang|GGML_ASSERT|Memory access fault|"
    r"(?:ROCm|CUDA|HIP) error|: error: failed|\bfailed \(exit \d+\)|^(?:Aborted|Killed)\b|"
    r"double free|\(SEGFAULT\)|ERROR: \w+Sanitizer|ERROR SUMMARY: [1-9]|"
    rf"llama_decode\(\) failed|^{ABORT.pattern}"
)
# Not even UTF-32 has so many in a row.
_HOLE = re.compile(rb"\0{8,}")
# A hunk in the unified, the context or the plain form, and a post's block of such lines.
_DIFF = re.compile(
    r"^@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@.*(?:\n+[-+ \\].*)+|^\*{15}\s*?(?:\n+[-+ !*\\].*)+"
    r"|^\d+(?:,\d+)?[acd]\d+(?:,\d+)? *(?:\n+[-<>\\].*)+|^```diff(?:\n(?!```).*)*",
    re.MULTILINE,
)


class Unreadable(BadInput):
    """The text is not what its reader expects. Whoever knows the file's name adds it."""

    def __init__(self, line: int | None, cause: str) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)


class NoResult(Unreadable):
    """A benchmark's log without a figure. `crash` says how it ended, if it shows that the run went wrong."""

    UNEXPLAINED = "it ended before its first result, with no message"

    def __init__(self, line: int | None, cause: str, crash: str = "") -> None:
        super().__init__(line, cause)
        self.crash = crash
        self.has_message = crash not in ("", self.UNEXPLAINED)


class Holed(Unreadable):
    """A crash or a second writer has left NUL bytes in the place of some lines. `text` is the rest."""

    def __init__(self, line: int, size: int, text: str) -> None:
        super().__init__(line, f"a hole of {size:,} NUL bytes stands in the place of some lines. Get a whole log.")
        self.text, self.hole = text, f"at line {line} it has a hole of {size:,} NUL bytes"


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise BadInput(f"{path}: {error}") from error


def open_text(path: Path, limit: int = MAX_BYTES) -> TextIO:
    """For a file that may not fit in memory. Its first lines settle the encoding."""
    head = _bytes_of(path, limit, _HEAD_BYTES)
    end = head.rfind(b"\n")
    # Cut beside a line end and at an even length, so that no character is split in any encoding.
    whole_lines = head[: end + end % 2] if len(head) == _HEAD_BYTES and end > 0 else head
    return path.open(encoding=_as_text(whole_lines, path).encoding, errors="replace")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    data = _bytes_of(path, limit, limit + 1)
    text = _as_text(_HOLE.sub(b"\n", data), path).text
    if hole := _HOLE.search(data):
        raise Holed(data.count(b"\n", 0, hole.start()) + 1, len(hole[0]), text)
    if not text or text.isspace():
        raise NoResult(1, "the file is empty. Check that the program's output was redirected into it.")
    return text


def _bytes_of(path: Path, limit: int, count: int) -> bytes:
    """A pipe has no size to check before it is read."""
    with path.open("rb") as stream:
        if path.stat().st_size <= limit and len(data := stream.read(count)) <= limit:
            return data
    raise Unreadable(None, f"it is over the limit of {limit >> 20} MiB. Split it, or check that it is the right file.")


def _as_text(data: bytes, path: Path) -> Decoded:
    found = decoded(data, str(path))
    if (nul := found.text.find("\0")) >= 0:
        cause = "a NUL byte, so this is a binary file, or text in two encodings"
        raise Unreadable(found.text.count("\n", 0, nul) + 1, f"{cause}. Save it as CSV or plain text, in UTF-8.")
    return found


def clean_lines(text: str) -> list[str]:
    plain = _COLOUR.sub("", text).replace("\ufeff", "").replace("\xa0", " ")
    return re.split(r"\r\n|\r|\n", plain.replace("\x1a", ""))


def without_diffs(text: str) -> str:
    """The two sides of a diff are no log. The other lines keep their numbers."""
    return _DIFF.sub(lambda found: "\n" * found[0].count("\n"), "\n".join(clean_lines(text)))


def speaker_of(line: str) -> str:
    """llama-server's router puts the port of each model's server before its lines."""
    return found[0] if (found := re.match(r"\[ *\d{2,5}\]", line)) else ""


def is_fatal(line: str) -> bool:
    """Whether a program says so only as it dies."""
    return bool(_FATAL.search(line))


def last_trouble(lines: list[str]) -> tuple[int, str] | None:
    """The line numbers and text of the errors with which a log ends."""
    found = [(at, line.strip()) for at, line in enumerate(lines, 1) if _TROUBLE.search(line) or ABORT.match(line)]
    # The frames of a backtrace would push out its cause.
    found = [it for it in found if ABORT.match(it[1]) or not re.match(r'[/|{"]|#\d+ ', it[1])]
    causes = [it for it in found[:-3] if ABORT.match(it[1])][-1:]
    found = [*causes, *found[len(causes) - 3 :]]
    return (found[0][0], " / ".join(line[:200] for _, line in found)) if found else None
