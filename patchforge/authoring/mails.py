"""The text of a patch file, taken apart into diffs and what is said about each."""

import re
import tempfile
import textwrap
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path

from patchforge.authoring.changeset import Description
from patchforge.authoring.scratch import Scratch
from patchforge.formats.text import Unreadable
from patchforge.support.decoding import decoded, unicode_text
from patchforge.support.files import decode, encode

_DIFF = re.compile(r"^(?:diff --git |Binary files .* differ|--- .*\n\+\+\+ ).*", re.MULTILINE)
_PADDED = re.compile(r"^\+\+\+ [^\t\n]* \n@@ .* $", re.MULTILINE)
_SEPARATOR = r"From \S+ .*\d\d:\d\d:\d\d.* \d{4}"
_MAIL = re.compile(rf"^(?:{_SEPARATOR}.*\n[\w-]+:|(?:From|Date|Subject): )", re.MULTILINE)
_SHOWN_COMMIT = re.compile(r"^commit [0-9a-f]{7,}.*\nAuthor: +(.*)\nDate: +(.*)\n\n((?:(?: {4}.*)?\n)*)", re.MULTILINE)
_COVER_LETTER = re.compile(r"^Subject: .*\[[^]\n]*\b0+/\d+\]", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NOT_PROSE = re.compile(
    r"""diff\ |Index:\ |={10}|Only\ in\ |---\s*$|```|\ \S.*\|\ +\d|\ \d+\ files?\ changed  # From diff tools.
    |[$+>]\ |PS\ \S.*>|[A-Z]:\\|(?:\(\S+\)\ )?\[?[\w.-]+@[\w.-]+[: ].*[$#%]\             # Prompts.
    |\[?\d{4}-\d\d-\d\d|\[?\d\d:\d\d|\W?(?:INFO|WARN|WARNING|DEBUG|ERROR)\b|(?:warning|hint|error):  # Logs.""",
    re.VERBOSE,
)
# Lines of a message that git am or patch would take for the start of a diff, of a mail or of its headers.
_MISREAD = (
    r"(?:[ \tX]*(?:---(?:\s|$)|\+\+\+ |\*\*\* |\*{8}|@@ -|diff -|Index:|Prereq:|\d[\d,]*[acd][\d,]*\s*$)"
    r"|From .*\d:\d\d|(?i:From|Date|Subject):|\[PATCH\])"
)


@dataclass(frozen=True)
class Mail:
    """A plain diff is a mail that says little."""

    diff: str  # Empty if it has none.
    description: Description


def quote_message(message: str) -> str:
    """Puts `>` before each line that a tool would misread, as mailboxes do. `read_mails` takes it off."""
    return re.sub(rf"(?m)^(?=>*{_MISREAD})", ">", message)


def saved_text(data: bytes) -> str:
    """Without what an editor, a terminal or PowerShell added. Bytes that are not UTF-8 are kept."""
    try:
        text = unicode_text(data, "surrogateescape").removesuffix("\x1a")
    except UnicodeDecodeError as error:
        cause = f"it starts as {error.encoding.upper()} text, but does not go on so"
        raise Unreadable(None, f"{cause}. Make the patch again, and save it as UTF-8.") from error
    if re.search(r"(?m)^\x1b\[[0-9;]*m(?:diff|---) ", text):
        text = _COLOUR.sub("", text)
    return _with_own_line_ends(text if "\n" in text else text.replace("\r", "\n"))


def prose_of(text: str) -> str:
    """A diff keeps its bytes, but what is said about it goes into a manifest, which holds only Unicode."""
    return decoded(encode(text), "a patch's description").text


def _with_own_line_ends(text: str) -> str:
    """A diff of a CRLF file has no CR in its headers, so one there came from saving it."""
    header = _DIFF.search(text) or re.match(".*", text)
    return re.sub(r"\r(\n|\Z)", "\n", text) if header and header[0].endswith("\r") else text


def count_mails(text: str) -> int:
    return len(re.findall(f"(?m)^{_SEPARATOR}", text)) or 1


def read_mails(text: str, scratch: Scratch) -> list[Mail]:
    """All but cover letters."""
    above, diff = _split_at_diff(text)
    if _PADDED.search(diff):
        raise Unreadable(None, "spaces were added to the ends of its lines, as by a terminal. Use the file itself.")
    start = _MAIL.search(above)
    if not start or not re.search("(?m)^Subject:", above):
        if len(_SHOWN_COMMIT.findall(text)) > 1:
            raise Unreadable(None, "this is a log of several commits. Save them with `git format-patch --stdout`.")
        return [Mail(diff, _described(above))]
    with tempfile.TemporaryDirectory() as home:
        folder = Path(home)
        escaped = ["--mboxrd"] if start[0].startswith("From mboxrd@") else []
        # Git splits nothing unless the first line is a separator.
        separator = "" if start[0].startswith("From ") else "From - Mon Sep 17 00:00:00 2001\n"
        given = encode(separator + text[start.start() :])
        scratch.git.output("mailsplit", "-b", "--keep-cr", *escaped, f"-o{folder}", given=given)
        mails = [file.read_bytes() for file in sorted(folder.iterdir())]
        letters = [mail for mail in mails if not _COVER_LETTER.search(decode(mail).partition("\n\n")[0])]
        return [_read_mail(mail, scratch, folder) for mail in letters]


def _split_at_diff(text: str) -> tuple[str, str]:
    start = _DIFF.search(text)
    return (text[: start.start()], text[start.start() :]) if start else (text, "")


def _read_mail(mail: bytes, scratch: Scratch, folder: Path) -> Mail:
    read = scratch.git.run("mailinfo", "-b", folder / "message", folder / "diff", given=mail)
    if not read.ok:
        raise Unreadable(None, f"git cannot read this mail ({read.tail(1)}). Save it again as UTF-8 text.")
    headers = dict(re.findall(r"(?m)^(\w+): (.*)", prose_of(decode(read.stdout_bytes))))
    message = prose_of((folder / "message").read_text("utf-8", "surrogateescape")).lstrip("\n").rstrip()
    if headers.get("Email"):
        author = f"{headers.get('Author', '')} <{headers['Email']}>"
    else:  # Git drops a name that comes without an address.
        name = re.search(r"(?m)^From: +([^<>\n]*[^<>\s])", prose_of(decode(mail).partition("\n\n")[0]))
        author = f"{name[1]} <unknown@localhost>" if name else ""
    return Mail(
        _split_at_diff(_with_own_line_ends(decode((folder / "diff").read_bytes())))[1],
        Description(
            headers.get("Subject", ""),
            re.sub(rf"(?m)^>(?=>*{_MISREAD})", "", message),
            author,
            _iso_date(headers.get("Date", "")),
        ),
    )


def _described(above: str) -> Description:
    """From the head of `git show`, or else from the lines that a person wrote."""
    text = _COLOUR.sub("", prose_of(above)).replace("\0", "").replace("\xa0", " ")
    author = date = ""
    if shown := _SHOWN_COMMIT.search(text):
        author, date, text = shown[1], _iso_date(shown[2]), textwrap.dedent(shown[3])
    else:
        lines = [line for line in text.splitlines() if not _NOT_PROSE.match(line)]
        text = "\n".join(re.sub(r"^#+( |$)", "", line) for line in lines).strip().removeprefix("- ")
    summary, _, message = text.strip().partition("\n")
    return Description(summary.strip(), message.strip("\n"), author, date)


def _iso_date(date: str) -> str:
    try:
        when = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return ""
    return when.isoformat() + ("" if when.tzinfo else "+00:00")
