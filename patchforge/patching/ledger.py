"""Numbered one-line entries in a Markdown ledger, with one sequence across all sections."""

import re

from patchforge.cxx.source import split_lines
from patchforge.support.errors import DoesNotFit

_ENTRY = re.compile(r"(\d+)\. (\*\*.+?\*\*)?")
_HEADING = re.compile(r"#{2,} ")


def title_of(entry: str) -> str:
    match = _ENTRY.match(f"0. {entry.strip()}")
    return (match[2] if match else None) or entry.strip()


def number_of(ledger: str, entry: str) -> int | None:
    found = re.search(rf"^(\d+)\. {re.escape(title_of(entry))}", ledger, re.MULTILINE)
    return int(found[1]) if found else None


def _numbers(ledger: str) -> set[int]:
    return {int(match[1]) for line in split_lines(ledger) if (match := _ENTRY.match(line))}


def gaps(ledger: str) -> set[int]:
    """The numbers that come right after an entry and are missing, though higher ones exist."""
    numbers = _numbers(ledger)
    return {number + 1 for number in numbers} - numbers - {max(numbers, default=0) + 1}


def add_entry(path: str, ledger: str, section: str | None, entry: str) -> str:
    """Append to the section whose heading holds the word `section`. An entry may bring its number."""
    lines = split_lines(ledger)
    newline = "\r\n" if "\r\n" in ledger else "\n"
    headings = [index for index, line in enumerate(lines) if _HEADING.match(line)]
    start = next((index for index in headings if section and section.lower() in lines[index].lower()), None)
    if start is None and section and headings:
        nearest = "; ".join(f"line {index + 1}: {lines[index].strip()}" for index in headings)
        raise DoesNotFit(f"{path}: expected a heading with the word '{section}'. Nearest: {nearest}")
    end = next((index for index in headings if start is not None and index > start), len(lines))
    while end and not lines[end - 1].strip():
        end -= 1
    entries = [index for index in range(start or 0, end) if _ENTRY.match(lines[index])]
    entry = " ".join(entry.split())
    if not _ENTRY.match(entry):
        entry = f"{max(_numbers(ledger), default=0) + 1}. {entry}"
    # An entry that is written again goes back before those that came after it.
    while len(entries) > 1 and max(_numbers(lines[entries[-1]])) > max(_numbers(entry)):
        end = entries.pop()
    if entries:  # Prose may close the section; only indented lines continue an entry.
        end = next((index for index in range(entries[-1] + 1, end) if not lines[index].strip()), end)
    spaced = len(entries) > 1 and not lines[entries[-1] - 1].strip()
    gap = newline if spaced or not entries else ""
    head = "".join(lines[:end])
    added = gap + entry + newline if head.endswith("\n") else newline + gap + entry
    return head + added + "".join(lines[end:])


def remove_entry(ledger: str, entry: str, *, by_title: bool) -> str | None:
    body = re.escape(title_of(entry)) + r"[^\r\n]*" if by_title else re.escape(" ".join(entry.split()))
    without, count = re.subn(rf"(?:\r?\n){{1,2}}\d+\. {body}(?=\r?\n|\Z)", "", ledger, count=1)
    return without if count else None
