"""Check a diff's added lines against git's whitespace rules and the checkout's own format files."""

import io
import re
from codecs import StreamReaderWriter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import cast

from editorconfig.exceptions import ParsingError
from editorconfig.ini import EditorConfigParser

from patchforge.cxx.source import CXX_ENDINGS, split_lines
from patchforge.patching.diffs import hunks
from patchforge.workspace.trees import Tree, differences

# A limit that more of a file's lines break than this is not in force for that file.
_IGNORED_LIMIT_SHARE = 0.002


@dataclass(frozen=True)
class Finding:
    """One thing that a reviewer would object to, with its file and line."""

    kind: str  # ascii, whitespace or format
    text: str


class _BrokenConfig(Exception):
    def __init__(self, where: str, cause: str) -> None:
        super().__init__(f"{where}: {cause}, so its rules were not checked. Correct it there")


def findings(before: Tree, after: Tree) -> Iterator[Finding]:
    """A broken .editorconfig is itself a finding, since rules that were not checked have not passed."""
    broken: set[str] = set()
    for path, text in differences(before, after).items():
        if text is None:
            continue
        old, new = split_lines(before.read(path) or ""), split_lines(text)
        try:
            rules = _editorconfig(after, path)
        except _BrokenConfig as error:
            rules = {}
            if str(error) not in broken:
                broken.add(str(error))
                yield Finding("format", str(error))
        limit = _column_limit(after, path, rules)
        if limit and sum(len(line.rstrip()) > limit for line in old) > _IGNORED_LIMIT_SHARE * len(old):
            limit = None
        for index in (index for hunk in hunks(old, new) for index in range(hunk.new_start, hunk.new_end)):
            line, where = new[index].rstrip("\r\n"), f"{path}:{index + 1}"
            indentation = line[: len(line) - len(line.lstrip())]
            problems = (
                ("ascii", "text that is not ASCII", not line.isascii()),
                ("whitespace", "trailing whitespace", line != line.rstrip()),
                ("whitespace", "a space before a tab", " \t" in indentation),
                ("whitespace", "a blank line at the end", not line.strip() and index == len(new) - 1),
                ("whitespace", "a conflict marker", bool(re.match(r"([<>])\1{6}( |$)", line))),
                ("whitespace", "no line end", not new[index].endswith("\n")),
                (
                    "format",
                    "a tab, against .editorconfig",
                    rules.get("indent_style") == "space" and "\t" in indentation,
                ),
                ("format", f"over {limit} columns", limit is not None and len(line) > limit),
            )
            yield from (Finding(kind, f"{where}: {what}") for kind, what, found in problems if found)


def _nearest_first(tree: Tree, path: str, name: str) -> Iterator[tuple[PurePosixPath, str]]:
    for folder in PurePosixPath(path).parents:
        if (text := tree.read(str(folder / name))) is not None:
            yield folder / name, text


def _editorconfig(tree: Tree, path: str) -> dict[str, str]:
    """The library's own search reads the disk, up to its root. So its parser is given the tree's files."""
    rules: dict[str, str] = {}
    for config, text in _nearest_first(tree, path, ".editorconfig"):
        # Named from the config's folder, whose own name the library would take for a pattern.
        parser = EditorConfigParser(f"/{PurePosixPath(path).relative_to(config.parent)}")
        # It takes an indented comment for an error, which the specification does not.
        lines = io.StringIO(re.sub(r"(?m)^[ \t]+", "", text), newline=None)
        try:
            parser._read(cast(StreamReaderWriter, lines), "/.editorconfig")
        except ParsingError as error:
            raise _BrokenConfig(f"{config}:{error.errors[0][0]}", "neither a [section] nor `key = value`") from error
        except (re.error, RecursionError) as error:
            raise _BrokenConfig(str(config), "a section's name is not a valid pattern") from error
        rules = {key: value.lower() for key, value in parser.options.items()} | rules
        if parser.root_file:
            break
    return rules


def _column_limit(tree: Tree, path: str, rules: dict[str, str]) -> int | None:
    for _, text in _nearest_first(tree, path, ".clang-format") if path.endswith(CXX_ENDINGS) else ():
        found = re.search(r"^ColumnLimit:\s*(\d+)", text, re.MULTILINE)
        return (int(found[1]) if found else 80) or None
    length = rules.get("max_line_length", "")
    return int(length) if length.isdecimal() else None
