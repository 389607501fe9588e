"""Resolve a manifest's place (file, scope, anchor) in a tree, and say exactly why when that fails."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from patchforge.cxx.anchors import Anchor, Match, literal, parse_anchor
from patchforge.cxx.source import CODE_ENDINGS, SHADER_ENDINGS, Source, Span, parse
from patchforge.patching.manifest import Place
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.sharing import counterpart, inverted
from patchforge.workspace.targets import Layout
from patchforge.workspace.trees import Tree


def path_of(place_file: str, layout: Layout, written_for: str = "") -> str:
    """`written_for` is the manifest's target, which may hold the file under another path than this layout."""
    if written_for in layout.shares:
        # The same path here may be quite another file.
        return counterpart(place_file, inverted(layout.shares[written_for])) or f"{written_for}:{place_file}"
    return place_file.replace("{root}", layout.root)


def rooted_in(tree: Tree, layout: Layout, place_files: Sequence[str]) -> Layout:
    """The layout with the root under which another commit's tree has these files."""
    moving = [file for file in place_files if "{root}" in file and layout.earlier_roots]
    holders = (item for item in layout.at_each_root() for file in moving if tree.read(path_of(file, item)) is not None)
    return next(holders, layout)


@dataclass(frozen=True)
class Located:
    """A place in one text."""

    place: Place
    path: str
    source: Source

    @property
    def scope_name(self) -> str | None:
        place = self.place
        return place.function or place.parameters or place.macro or place.above or place.below

    def scopes(self) -> list[Span]:
        place, source = self.place, self.source
        if place.macro:
            return list(source.macros(place.macro))
        if self.scope_name is None:
            return [Span(0, len(source.text))]
        functions = source.functions(self.scope_name)
        if place.above:
            return [Span(0, function.whole.start) for function in functions[:1]]
        if place.below:
            return [Span(function.whole.end, len(source.text)) for function in functions[-1:]]
        return [function.parameters if place.parameters else function.whole for function in functions]

    def matches(self, anchor: Anchor | None = None) -> list[Match]:
        """Without an anchor, each scope is a match."""
        anchor = anchor or (parse_anchor(self.place.find) if self.place.find else None)
        if anchor is None:
            return [Match(scope, scope, {}) for scope in self.scopes()]
        return [match for scope in self.scopes() for match in anchor.find(self.source, scope)]

    def misfit(self, expected: int, found: list[Span]) -> DoesNotFit:
        return _Misfit(lambda: self._explain(expected, found))

    def _explain(self, expected: int, found: list[Span]) -> str:
        scopes = self.scopes()
        whole_file = Span(0, len(self.source.text))
        removed = getattr(self.place, "remove", "").strip()
        if not scopes:
            kind = "macro" if self.place.macro else "function"
            wanted = parse_anchor(literal(str(self.scope_name)))
            line, text = wanted.nearest_line(self.source, whole_file)
            return (
                f"{self.path}: expected a definition of the {kind} {self.scope_name}, found none. "
                f"Nearest is line {line}: {text}"
            )
        wanted = parse_anchor(self.place.find or literal(self.scope_name or "the file"))
        beside = ""
        if removed and self.matches():
            wanted, beside = parse_anchor(literal(removed)), f" right beside `{str(wanted)[:160]}`"
        where = f"{self.path}, in {self.scope_name}" if self.scope_name else self.path
        summary = f"{where}: expected `{str(wanted)[:160]}` {_times(expected)}{beside}, found it {_times(len(found))}"
        if found:
            lines = ", ".join(str(self.source.line_number(span.start)) for span in found[:8])
            first = self.source.text[self.source.line_start(found[0].start) :].partition("\n")[0].strip()
            return f"{summary}, at line {lines}. Nearest: {first[:200]}"
        line, text = wanted.nearest_line(self.source, Span(scopes[0].start, scopes[-1].end))
        return f"{summary}. Nearest is line {line}: {text}"


class _Misfit(DoesNotFit):
    """Finding the nearest line is slow, and most misfits are never shown."""

    def __init__(self, explain: Callable[[], str]) -> None:
        self._explain = explain

    def __str__(self) -> str:
        return self._explain()


def _times(count: int) -> str:
    return {0: "nowhere", 1: "once", 2: "twice"}.get(count, f"{count} times")


def locate(place: Place, path: str, text: str) -> Located:
    return Located(place, path, parse(text, is_read_as_code(place, path)))


def is_read_as_code(place: Place, path: str) -> bool:
    is_from_then = may_be_for_plain_text(path, place.find or "")
    return path.endswith(CODE_ENDINGS) and not place.match_comments and not is_from_then


def may_be_for_plain_text(path: str, text: str) -> bool:
    """Shaders were once plain text, so older patches match their comments and backslashes with no `match_comments`."""
    return path.endswith(SHADER_ENDINGS) and re.search(r"//|/\*|\*/|\\", text) is not None


def included_paths(includer: str | None, header: str, layout: Layout) -> list[str]:
    """Where in the tree `#include "header"` may lead, in the compiler's order. `<header>` has no includer."""
    beside = [] if includer is None else [posixpath.dirname(includer)]
    folders = (*beside, *(path_of(name, layout) for name in layout.include_folders))
    paths = (posixpath.normpath(posixpath.join(folder, header)) for folder in folders)
    return [path for path in paths if not path.startswith(("..", "/"))]


def with_includes(tree: Tree, path: str, layout: Layout) -> Iterator[tuple[str, str]]:
    """The files of the tree that `path` includes, directly or not, and then `path` itself."""
    seen: set[str] = set()

    def visit(current: str) -> Iterator[tuple[str, str]]:
        if current in seen or (text := tree.read(current)) is None:
            return
        seen.add(current)
        for name in re.findall(r'#[ \t]*include[ \t]*"([^"\n]+)"', parse(text).code):
            for header in included_paths(current, name, layout):
                yield from visit(header)
        yield current, text

    return visit(path)
