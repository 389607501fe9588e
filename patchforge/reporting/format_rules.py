"""Check a diff's added lines against git's whitespace rules and the checkout's own format files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from patchforge.cxx.source import CXX_ENDINGS, split_lines
from patchforge.patching.diffs import hunks
from patchforge.workspace.trees import Tree, differences

# A limit that more of a file's lines break than this is not in force for that file.
_IGNORED_LIMIT_SHARE = 0.002


@dataclass(frozen=True)
class Finding:
    kind: str  # ascii, whitespace or format
    text: str


def findings(before: Tree, after: Tree) -> Iterator[Finding]:
    for path, text in differences(before, after).items():
        old, new = split_lines(before.read(path) or ""), split_lines(text or "")
        rules = _editorconfig(after, path)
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
            yield folder, text


def _editorconfig(tree: Tree, path: str) -> dict[str, str]:
    rules: dict[str, str] = {}
    for folder, text in reversed(list(_nearest_first(tree, path, ".editorconfig"))):
        relative = str(PurePosixPath(path).relative_to(folder))
        for glob, body in re.findall(r"^\[(.+)\]\s*$((?:\n(?!\[).*)*)", text, re.MULTILINE):
            pattern = re.escape(glob.lstrip("/")).replace(r"\*\*", "\0").replace(r"\*", "[^/]*").replace("\0", ".*")
            pattern = re.sub(r"\\\{(.*?)\\\}", lambda found: f"(?:{found[1].replace(',', '|')})", pattern)
            if re.fullmatch(pattern if "/" in glob else f"(?:.*/)?{pattern}", relative):
                rules |= dict(re.findall(r"^(\w+)\s*=\s*(\S+)", body.lower(), re.MULTILINE))
    return rules


def _column_limit(tree: Tree, path: str, rules: dict[str, str]) -> int | None:
    for _, text in _nearest_first(tree, path, ".clang-format") if path.endswith(CXX_ENDINGS) else ():
        found = re.search(r"^ColumnLimit:\s*(\d+)", text, re.MULTILINE)
        return (int(found[1]) if found else 80) or None
    length = rules.get("max_line_length", "")
    return int(length) if length.isdigit() else None
